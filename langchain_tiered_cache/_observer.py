"""Passes on to the observers what LangChain's callbacks report."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from tiered_cache.adapter import Observer, Uncacheable

_current: ContextVar[Any] = ContextVar("tiered_cache_relay", default=None)


@cache
def _register() -> None:
    register_configure_hook(_current, inheritable=True)


class _HeardWriter:
    """A graph's stream writer, which fires no callback by itself."""

    def __init__(self, write: Callable[..., object]) -> None:
        self._write = write
        self.relays: list[weakref.ref[Relay]] = []

    def __call__(self, *args: Any, **kwargs: Any) -> object:
        for reference in self.relays:
            if relay := reference():
                relay.spoil("unstorable", "it wrote to a graph's stream, which a hit would not")
        return self._write(*args, **kwargs)


class Relay(BaseCallbackHandler):
    """A callback may fire in another thread, so this holds its observers itself."""

    run_inline = True

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._observers = [observer]
        self._parsers: set[object] = set()
        self._streamed: set[object] = set()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Hear every run that starts in the block, whatever callbacks it is given."""
        _register()
        outer = _current.get()
        self._observers = [self._observer, *(outer._observers if outer else ())]
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def hear_writes(self, runtime: object) -> None:
        """Hear what is written to a graph's stream through its runtime, or a tool's."""
        if write := getattr(runtime, "stream_writer", None):
            if type(write) is not _HeardWriter:
                object.__setattr__(runtime, "stream_writer", write := _HeardWriter(write))
            write.relays.append(weakref.ref(self))

    def spoil(self, reason: str, detail: str) -> None:
        for observer in self._observers:
            observer.flaw = Uncacheable(reason, detail)

    def on_chain_start(self, serialized: Any, inputs: Any, **kwargs: Any) -> None:
        is_parser = kwargs.get("run_type") == "parser" and kwargs.get("name") != "StrOutputParser"
        self._parsers.update([kwargs["run_id"]] if is_parser else [])
        for observer in self._observers:
            observer.ran_parser |= is_parser
            observer.ran_graph |= any(t.startswith("graph:step:") for t in kwargs.get("tags") or ())

    def on_chain_end(self, outputs: Any, *, run_id: object, **kwargs: Any) -> None:
        for observer in self._observers if run_id in self._parsers else ():
            observer.parsed_objects += outputs if type(outputs) is list else [outputs]

    def on_custom_event(self, name: str, data: Any, **kwargs: Any) -> None:
        self.spoil("unstorable", "it sent a custom event, which a hit would not")

    def on_tool_end(self, output: Any, **kwargs: Any) -> None:
        if isinstance(output, ToolMessage) and output.status == "error":
            self.spoil("unfinished", "a tool within it reported an error")

    def on_retriever_end(self, documents: Any, **kwargs: Any) -> None:
        for observer in self._observers:
            observer.documents += documents

    def on_llm_new_token(self, token: Any, *, run_id: object, **kwargs: Any) -> None:
        self._streamed.add(run_id)

    def on_llm_end(self, response: LLMResult, *, run_id: object, **kwargs: Any) -> None:
        for generation in (one for several in response.generations for one in several):
            message = getattr(generation, "message", None)
            is_remote = "model_provider" in getattr(message, "response_metadata", {})
            for observer in self._observers:
                if message is not None and "parsed" in message.additional_kwargs:
                    observer.parsed_objects.append(message.additional_kwargs["parsed"])
                observer.hear_reply(generation, needs_ending=is_remote and run_id in self._streamed)

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        # A fallback answered, and its answer must not stand in for the first choice's.
        self.spoil("unfinished", "a step within it failed")

    on_retriever_error = on_tool_error = on_llm_error
