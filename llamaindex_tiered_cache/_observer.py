"""Sees the nodes and the replies that a pipeline's result is made of."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any

from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index_instrumentation import get_dispatcher

from tiered_cache.adapter import check_reply

from ._endings import StreamEnding

_observers: ContextVar[tuple["Observer", ...]] = ContextVar("tiered_cache_observers", default=())


class Observer:
    """A result's text does not say how the LLM's reply ended. LlamaIndex's events do."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self._streams: defaultdict[object, StreamEnding] = defaultdict(StreamEnding)
        self._replies: dict[object, Any] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        _register()
        token = _observers.set((*_observers.get(), self))
        try:
            yield
        finally:
            _observers.reset(token)

    def hear(self, event: Any) -> None:
        name = type(event).__name__
        if name == "RetrievalEndEvent":
            self.nodes += event.nodes
        elif name.startswith(("LLMChat", "LLMCompletion")):
            if (response := getattr(event, "response", None)) is None:
                return
            self._replies[event.span_id] = response
            if "InProgress" in name and response.raw is not None:
                self._streams[event.span_id].add(response)

    def check_endings(self) -> None:
        """Refuse a result that was made from a reply which would not be stored by itself."""
        for span, reply in self._replies.items():
            stream = self._streams.get(span)
            check_reply(reply, needs_ending=bool(stream), seen=stream.reasons() if stream else ())


class _Relay(BaseEventHandler):
    def handle(self, event: Any, **kwargs: Any) -> None:
        for observer in _observers.get():
            observer.hear(event)


@cache
def _register() -> None:
    get_dispatcher().add_event_handler(_Relay())
