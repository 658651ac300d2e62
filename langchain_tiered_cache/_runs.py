"""Follows LangChain's runs, to tell a retry from a first try and to hear of a rejected reply.

A callback handler would slow down every chain in the process. This only notes each run's manager.
"""

from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakValueDictionary

from langchain_core.callbacks import (
    AsyncCallbackManager,
    AsyncCallbackManagerForChainRun,
    CallbackManager,
    CallbackManagerForChainRun,
)
from langchain_core.exceptions import OutputParserException
from langchain_core.runnables.config import var_child_runnable_config

from tiered_cache.adapter import ASYNCIO, BLOCKING, Delivery, RunLog, Tenants, drive, wrap

_LOG, _INPUT, _SEEN = "_tiered_cache_log", "_tiered_cache_input", "_tiered_cache_seen"
_STARTS = ("on_chain_start", "on_tool_start", "on_retriever_start")
_DEEPEST = 1000

_running: WeakValueDictionary[object, Any] = WeakValueDictionary()


def log_of(run_id: object) -> RunLog | None:
    """Return the log of the outermost run around a step."""
    # A tracer may put a run of its own in between, which the config does not show.
    root = _root(run_id) or _root(parent_in(var_child_runnable_config.get() or {}))
    if root is None:
        return None
    state = vars(root)
    return state.get(_LOG) or state.setdefault(_LOG, RunLog())  # type: ignore[no-any-return]


def parent_in(config: Mapping[str, Any]) -> object:
    return getattr(config.get("callbacks"), "parent_run_id", None)


def _root(run_id: object) -> Any:
    root = None
    for _ in range(_DEEPEST):  # a caller may give two runs one id
        if run_id is None or (manager := _running.get(run_id)) is None:
            break
        root, run_id = manager, manager.parent_run_id
    return root


def follow_runs() -> None:
    for name in _STARTS:
        wrap(CallbackManager, name, _starting)
        wrap(AsyncCallbackManager, name, _astarting)
    wrap(CallbackManagerForChainRun, "on_chain_error", _failing)
    wrap(AsyncCallbackManagerForChainRun, "on_chain_error", _afailing)


def _started(manager: Any, arguments: tuple[Any, ...]) -> Any:
    _running[manager.run_id] = manager
    vars(manager)[_INPUT] = arguments
    if "cache_tenant" in manager.metadata:  # its work may lose it before any cache sees it
        Tenants.note()
    return manager


def _starting(original: Any) -> Callable[..., Any]:
    def start(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _started(original(self, *args, **kwargs), args)

    return start


def _astarting(original: Any) -> Callable[..., Any]:
    async def start(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _started(await original(self, *args, **kwargs), args)

    return start


def _failing(original: Any) -> Callable[..., Any]:
    def on_chain_error(self: Any, error: BaseException, **kwargs: Any) -> Any:
        if log := _hear_failure(self, error, kwargs.get("inputs")):
            drive(log.fail(BLOCKING))
        return original(self, error, **kwargs)

    return on_chain_error


def _afailing(original: Any) -> Callable[..., Any]:
    async def on_chain_error(self: Any, error: BaseException, **kwargs: Any) -> Any:
        if log := _hear_failure(self, error, kwargs.get("inputs")):
            await log.fail(ASYNCIO)
        return await original(self, error, **kwargs)

    return on_chain_error


def _hear_failure(step: Any, error: BaseException, streamed_input: object) -> RunLog | None:
    """Blame the reply that a step consumed. Return the log if the whole run has failed."""
    root = _root(step.run_id)
    log: RunLog | None = root and vars(root).get(_LOG)
    if log is None or not isinstance(error, Exception):
        return None
    if _SEEN not in vars(error):  # each run around the step reports it again
        vars(error)[_SEEN] = True
        given = streamed_input or (*vars(step).get(_INPUT, ())[1:2], None)[0]
        if delivery := _consumed(list(log.deliveries), given, step.run_id, error):
            log.blame(delivery, error)
    return log if root.run_id == step.run_id else None


def _consumed(
    deliveries: list[Delivery], given: object, step: object, error: Exception
) -> Delivery | None:
    """A step consumes the reply that it is given, or the one that it asks for and parses."""
    given = given.get("raw") if type(given) is dict else given  # structured output, with its reply
    id, text = getattr(given, "id", None), getattr(given, "text", given)
    for delivery in reversed(deliveries):
        if (id and id == delivery.id) or (isinstance(text, str) and text == delivery.text):
            return delivery
    parsed = any(
        isinstance(cause, OutputParserException)
        or type(cause).__name__.endswith(("ValidationError", "JSONDecodeError"))
        for cause in (error, error.__cause__)
    )
    return next((d for d in reversed(deliveries) if d.step == step), None) if parsed else None
