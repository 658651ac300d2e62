"""A call of a retriever, tool or chain, as the engine sees it."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from tiered_cache.adapter import (
    Binding,
    Delivery,
    Flat,
    PipelineCall,
    Reader,
    Receipt,
    current_options,
    tagged,
)

from ._batches import current_batch
from ._messages import canonical_messages
from ._repeated_input import mapped
from ._run_options import under_config
from ._run_results import RunResult
from ._run_settings import run_settings, tool_runtime
from ._runs import log_of, parent_in


class RunCall(PipelineCall[Any], RunResult):
    def __init__(
        self, binding: Binding, kind: str, runnable: object, input: object, config: Any
    ) -> None:
        options = binding.over_defaults(under_config(current_options(), config))
        super().__init__(binding, kind, runnable, input, options)
        RunResult.__init__(self, config)
        self.log, self.batch = log_of(parent_in(config)), current_batch.get()
        self._had_id: dict[int, bool] = {}

    def observing(self) -> AbstractContextManager[None]:
        return self.hearing(self.input)

    def cited(self, reply: Any) -> Collection[str | None]:
        found = self.observer.documents + (reply if self._kind == "retriever" else [])
        return [getattr(document, "id", None) for document in found]

    def canonical_input(self, reader: Reader) -> object:
        words, is_first = reader.words, self.survey is None

        def canonical(leaf: Any) -> object:
            if type(leaf).__name__ == "ToolRuntime":
                return "runtime", mapped(tool_runtime(leaf, words), canonical)
            if is_first:
                self.repeated.note(leaf)
            if not isinstance(leaf, BaseMessage):
                return leaf
            [sent] = canonical_messages([leaf], reader, reader.policy)
            # The application's code may read any field, and a model only those that it is sent.
            if reader.sees_input or self._kind != "runnable":
                return Flat([sent, reader.given("message", leaf)])
            had_id = self._had_id.setdefault(id(leaf), bool(leaf.id))  # a graph gives it one
            return Flat(tagged("tuple", "message", had_id, sent))

        return mapped([self.input, run_settings(self.config, words)], canonical)

    def delivered(self, receipt: Receipt, reply: Any) -> None:
        if self.log and isinstance(reply, str | AIMessage) and self._kind == "runnable":
            text, id = (reply, None) if isinstance(reply, str) else (reply.text, reply.id)
            self.log.deliveries.append(Delivery(receipt, text, id, parent_in(self.config)))
