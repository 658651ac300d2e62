"""A call of a retriever, tool or chain, as the engine sees it."""

from contextlib import AbstractContextManager
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
)

from tiered_cache.adapter import (
    Binding,
    Keyer,
    PipelineCall,
    Receipt,
)

from . import _rejections
from ._echoes import mapped
from ._messages import canonical_messages
from ._run_options import apply_config, apply_metadata
from ._run_results import RunResult
from ._run_settings import run_settings, tool_runtime


class RunCall(PipelineCall[Any], RunResult):
    def __init__(
        self,
        binding: Binding,
        kind: str,
        runnable: object,
        input: object,
        config: Any,
        run: Any = None,
    ) -> None:
        super().__init__(binding, kind, runnable, input, binding.options())
        if run:
            apply_metadata(self, run.metadata, run.parent_run_id)
        else:
            apply_config(self, config)
        RunResult.__init__(self, config)

    def watching(self) -> AbstractContextManager[None]:
        return self.observing(self.input)

    def canonical_input(self, keyer: Keyer, policy: Any, input: object) -> object:
        def canonical(leaf: Any) -> object:
            if type(leaf).__name__ == "ToolRuntime":
                return "runtime", mapped(tool_runtime(leaf, self.uses), canonical)
            self.echoes.note(leaf)
            if isinstance(leaf, BaseMessage):
                return "message", bool(leaf.id), *canonical_messages([leaf], keyer, policy)
            return leaf

        return keyer.flatten(mapped([input, run_settings(self.config, self.uses)], canonical))

    def delivered(self, receipt: Receipt, reply: Any) -> None:
        if isinstance(reply, str | AIMessage) and self._kind == "runnable":
            run_id = getattr(self.config["callbacks"], "parent_run_id", None)
            _rejections.note(run_id, receipt, reply if isinstance(reply, str) else reply.text)
