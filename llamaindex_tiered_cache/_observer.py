"""Passes on to the observers what LlamaIndex's events report."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any

from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index_instrumentation import get_dispatcher

from tiered_cache.adapter import Observer

from ._endings import StreamEnding

_relays: ContextVar[tuple["Relay", ...]] = ContextVar("tiered_cache_relays", default=())


class Relay:
    def __init__(self) -> None:
        self._observer = Observer()
        self._streams: defaultdict[object, StreamEnding] = defaultdict(StreamEnding)
        self._replies: dict[object, Any] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        _register()
        token = _relays.set((*_relays.get(), self))
        try:
            yield
        finally:
            _relays.reset(token)

    def hear(self, event: Any) -> None:
        name = type(event).__name__
        if name == "RetrievalEndEvent":
            self._observer.documents += event.nodes
        elif name.startswith(("LLMChat", "LLMCompletion")):
            if (response := getattr(event, "response", None)) is None:
                return
            self._replies[event.span_id] = response
            if "InProgress" in name and response.raw is not None:
                self._streams[event.span_id].add(response)

    def observer(self) -> Observer:
        """Return what was heard. A stream's last chunk is known only now."""
        for span, reply in self._replies.items():
            stream = self._streams.get(span)
            seen = stream.reasons() if stream else ()
            self._observer.hear_reply(reply, needs_ending=bool(stream), seen=seen)
        self._replies = {}
        return self._observer


class _Handler(BaseEventHandler):
    def handle(self, event: Any, **kwargs: Any) -> None:
        for relay in _relays.get():
            relay.hear(event)


@cache
def _register() -> None:
    get_dispatcher().add_event_handler(_Handler())
