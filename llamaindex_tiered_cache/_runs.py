"""Follows LlamaIndex's spans, to tell a retry from a first try and to hear of a rejected reply."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from llama_index.core.program import FunctionCallingProgram, LLMTextCompletionProgram
from llama_index_instrumentation.dispatcher import Dispatcher
from llama_index_instrumentation.span import active_span_id

from tiered_cache.adapter import (
    ASYNCIO,
    BLOCKING,
    Delivery,
    Receipt,
    RunLog,
    collecting,
    drive,
    wrap,
)

# The outermost span, and then its log once it needs one. It stays until the next one starts.
_run: ContextVar[list[Any]] = ContextVar("tiered_cache_run")

current_step = active_span_id.get


def current_log() -> RunLog | None:
    if current_step() is None or (run := _run.get(None)) is None:
        return None
    if len(run) == 1:
        run.append(RunLog())
    return run[1]  # type: ignore[no-any-return]


def hand_on_reply() -> None:
    """Make the caller's step the consumer of the last reply, which a step has only passed on."""
    if (log := current_log()) and log.deliveries:
        log.deliveries.append(log.deliveries[-1]._replace(step=current_step()))


def follow_runs() -> None:
    wrap(Dispatcher, "span_enter", _entering)
    wrap(Dispatcher, "span_drop", _dropping)
    for kind in (LLMTextCompletionProgram, FunctionCallingProgram):
        wrap(kind, "acall", _parsing)


def _parsing(original: Any) -> Callable[..., Any]:
    """A program's async call has no span of its own."""

    async def acall(*args: Any, **kwargs: Any) -> Any:
        receipts: list[Receipt] = []
        try:
            with collecting(receipts):
                return await original(*args, **kwargs)
        except Exception as error:
            log = (outer := current_log()) or RunLog()
            for receipt in receipts[-1:]:
                log.blame(Delivery(receipt, "", None, None), error)
            if outer is None:
                await log.fail(ASYNCIO)
            raise

    return acall


def _entering(original: Any) -> Callable[..., None]:
    def span_enter(self: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("parent_id") is None:
            _run.set([kwargs.get("id_")])
        original(self, *args, **kwargs)

    return span_enter


def _dropping(original: Any) -> Callable[..., None]:
    def span_drop(self: Any, *args: Any, **kwargs: Any) -> None:
        root, *logs = _run.get([None])
        step, error = kwargs.get("id_"), kwargs.get("err")
        for log in logs[:1] if isinstance(error, Exception) else ():
            for delivery in [d for d in list(log.deliveries) if d.step == step][-1:]:
                log.blame(delivery, error)
            if step == root:
                drive(log.fail(BLOCKING))
        original(self, *args, **kwargs)

    return span_drop
