"""Sees the documents and the replies that a pipeline's result is made of."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from tiered_cache.adapter import Uncacheable

from ._generations import check_generation

_current: ContextVar[Any] = ContextVar("tiered_cache_observer", default=None)


@cache
def _register() -> None:
    register_configure_hook(_current, inheritable=True)


class Observer(BaseCallbackHandler):
    run_inline = True

    def __init__(self) -> None:
        self.documents: list[Document] = []
        self.flaw: Uncacheable | None = None
        self.parsed = False
        """A parser ran that may stream what it would reject when given the whole text."""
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

    def on_chain_start(self, serialized: Any, inputs: Any, **kwargs: Any) -> None:
        if kwargs.get("run_type") == "parser" and kwargs.get("name") != "StrOutputParser":
            for observer in self._self_and_outer:
                observer.parsed = True

    def on_retriever_end(self, documents: Any, **kwargs: Any) -> None:
        for observer in self._self_and_outer:
            observer.documents += documents

    def on_llm_new_token(self, token: Any, *, run_id: object, **kwargs: Any) -> None:
        self._streamed.add(run_id)

    def on_llm_end(self, response: LLMResult, *, run_id: object, **kwargs: Any) -> None:
        generation = response.generations[0][0]
        metadata = getattr(getattr(generation, "message", None), "response_metadata", {})
        silently = run_id in self._streamed and "model_provider" in metadata
        try:
            check_generation(generation, cut_off_silently=silently)
        except Uncacheable as why:
            self._spoil(why)

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        # A fallback answered, and its answer must not stand in for the first choice's.
        self._spoil(Uncacheable("unfinished", "a step within it failed"))

    on_retriever_error = on_tool_error = on_llm_error

    def _spoil(self, why: Uncacheable) -> None:
        for observer in self._self_and_outer:
            observer.flaw = why
