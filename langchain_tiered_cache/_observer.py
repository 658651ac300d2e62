"""Sees the documents and the replies that a pipeline's result is made of."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from tiered_cache.adapter import Uncacheable, check_reply

_current: ContextVar[Any] = ContextVar("tiered_cache_observer", default=None)


@cache
def _register() -> None:
    register_configure_hook(_current, inheritable=True)


class _HeardWriter:
    """A graph's stream writer, which fires no callback by itself."""

    def __init__(self, write: Callable[..., object]) -> None:
        self._write = write
        self.observers: list[weakref.ref[Observer]] = []

    def __call__(self, *args: Any, **kwargs: Any) -> object:
        why = Uncacheable("unstorable", "it wrote to a graph's stream, which a hit would not")
        for reference in self.observers:
            if observer := reference():
                observer.spoil(why)
        return self._write(*args, **kwargs)


class Observer(BaseCallbackHandler):
    run_inline = True

    def __init__(self) -> None:
        self.documents: list[Document] = []
        self.flaw: Uncacheable | None = None
        self.parsed = False
        """A parser ran that may stream what it would reject when given the whole text."""
        self.objects: list[object] = []
        """What was built from a model's reply."""
        self.ran_graph = False
        self._parsers: set[object] = set()
        self._streamed: set[object] = set()
        self._self_and_outer: list[Observer] = [self]

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Hear every run that starts in the block, whatever callbacks it is given."""
        _register()
        outer = _current.get()
        self._self_and_outer = [self, *(outer._self_and_outer if outer else ())]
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
            write.observers.append(weakref.ref(self))

    def on_chain_start(self, serialized: Any, inputs: Any, **kwargs: Any) -> None:
        if kwargs.get("run_type") == "parser" and kwargs.get("name") != "StrOutputParser":
            self._parsers.add(kwargs["run_id"])
            for observer in self._self_and_outer:
                observer.parsed = True
        if any(tag.startswith("graph:step:") for tag in kwargs.get("tags") or ()):
            for observer in self._self_and_outer:
                observer.ran_graph = True

    def on_chain_end(self, outputs: Any, *, run_id: object, **kwargs: Any) -> None:
        if run_id in self._parsers:
            self._note_objects(outputs if type(outputs) is list else [outputs])

    def on_custom_event(self, name: str, data: Any, **kwargs: Any) -> None:
        self.spoil(Uncacheable("unstorable", "it sent a custom event, which a hit would not"))

    def on_tool_end(self, output: Any, **kwargs: Any) -> None:
        if isinstance(output, ToolMessage) and output.status == "error":
            self.spoil(Uncacheable("unfinished", "a tool within it reported an error"))

    def on_retriever_end(self, documents: Any, **kwargs: Any) -> None:
        for observer in self._self_and_outer:
            observer.documents += documents

    def on_llm_new_token(self, token: Any, *, run_id: object, **kwargs: Any) -> None:
        self._streamed.add(run_id)

    def on_llm_end(self, response: LLMResult, *, run_id: object, **kwargs: Any) -> None:
        for generation in (one for several in response.generations for one in several):
            message = getattr(generation, "message", None)
            is_remote = "model_provider" in getattr(message, "response_metadata", {})
            if message is not None and "parsed" in message.additional_kwargs:
                self._note_objects([message.additional_kwargs["parsed"]])
            try:
                check_reply(generation, needs_ending=is_remote and run_id in self._streamed)
            except Uncacheable as why:
                self.spoil(why)

    def _note_objects(self, objects: list[object]) -> None:
        for observer in self._self_and_outer:
            observer.objects += objects

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        # A fallback answered, and its answer must not stand in for the first choice's.
        self.spoil(Uncacheable("unfinished", "a step within it failed"))

    on_retriever_error = on_tool_error = on_llm_error

    def spoil(self, why: Uncacheable) -> None:
        for observer in self._self_and_outer:
            observer.flaw = why
