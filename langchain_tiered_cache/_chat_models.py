"""The wrappers around `BaseChatModel`'s methods."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from langchain_core.callbacks import AsyncCallbackManager, CallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatResult
from langchain_core.runnables import ensure_config

from tiered_cache.adapter import (
    ASYNCIO,
    BLOCKING,
    Binding,
    Runtime,
    assemble,
    current_options,
    drive,
    is_stock,
    keeping_options,
)

from . import _compat
from ._batches import as_batch
from ._calls import FOR_TRACING, ChatCall, Step
from ._compat import EVENT_STREAMS, NATIVE_EVENTS, REPLAY_EVENTS
from ._generations import Generations
from ._messages import PLAIN_MESSAGES
from ._views import View, binding_for

_SKIPPED = ("generate_prompt", "generate", "_generate_with_cache")
_ASKIPPED = ("agenerate_prompt", "agenerate", "_agenerate_with_cache")
_originals: dict[bool, Any] = {}
"""LangChain's own way to generate one reply, by whether it blocks."""


def _invoke(original: Any) -> Callable[..., Any]:
    is_plain = is_stock(original)

    def invoke(
        self: Any, input: Any, config: Any = None, *, stop: Any = None, **kwargs: Any
    ) -> Any:
        binding = is_plain and binding_for(self)
        if binding and (step := _unobserved(self, config, _SKIPPED)):
            return drive(_unheard(BLOCKING, binding, self, input, config, stop, kwargs, step))
        return original(self, input, config, stop=stop, **kwargs)

    return invoke


def _ainvoke(original: Any) -> Callable[..., Any]:
    is_plain = is_stock(original)

    async def ainvoke(
        self: Any, input: Any, config: Any = None, *, stop: Any = None, **kwargs: Any
    ) -> Any:
        binding = is_plain and binding_for(self)
        if binding and (step := _unobserved(self, config, _ASKIPPED)):
            return await _unheard(ASYNCIO, binding, self, input, config, stop, kwargs, step)
        return await original(self, input, config, stop=stop, **kwargs)

    return ainvoke


def _unobserved(model: Any, config: Any, skipped: tuple[str, ...]) -> Step | None:
    """Return the call's place in its run, unless a callback or a wrapper would hear of it.

    Half of a hit's time would go on describing the run to nobody.
    """
    state, own, step = vars(model), type(model), Step.of(model, config)
    if step.is_heard or state["callbacks"] or state["verbose"] or _compat.may_have_listeners():
        return None
    for name in skipped:
        if name in state or not is_stock(getattr(own, name)):
            return None
    return step


def _messages_in(model: Any, input: Any) -> Any:
    """Messages of plain text are what LangChain would make of them already."""
    if type(input) is list and is_stock(type(model)._convert_input):
        for message in input:
            if type(message) not in PLAIN_MESSAGES or type(message.content) is not str:
                break
        else:
            return input.copy()
    return _compat.normalize_messages(model._convert_input(input).to_messages())


async def _unheard(
    rt: Runtime,
    binding: Binding,
    model: Any,
    input: Any,
    config: Any,
    stop: Any,
    kwargs: Any,
    step: Step,
) -> Any:
    messages = _messages_in(model, input)
    for name in FOR_TRACING if kwargs else ():
        kwargs.pop(name, None)

    async def generate() -> Generations:
        given, kind = (
            ensure_config(config),
            CallbackManager if rt.blocking else AsyncCallbackManager,
        )
        manager: Any = kind.configure(
            given["callbacks"], None, False, given["tags"], model.tags, step.metadata
        )
        started = manager.on_chat_model_start({}, [messages])
        [run] = started if rt.blocking else await started
        result = _originals[rt.blocking](View(model), messages, stop, run, **kwargs)
        return (result if rt.blocking else await result).generations  # type: ignore[no-any-return]

    call = ChatCall(binding, model, messages, stop, kwargs, step)
    return (await binding.engine.run(rt, call, generate))[0].message


def _generate_with_cache(original: Any) -> Callable[..., Any]:
    _originals[True] = original

    def generate(
        self: Any, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Any:
        if not (binding := binding_for(self)):
            return original(self, messages, stop, run_manager, **kwargs)
        return drive(_heard(BLOCKING, binding, self, messages, stop, kwargs, run_manager))

    return generate


def _agenerate_with_cache(original: Any) -> Callable[..., Any]:
    _originals[False] = original

    async def agenerate(
        self: Any, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Any:
        if not (binding := binding_for(self)):
            return await original(self, messages, stop, run_manager, **kwargs)
        return await _heard(ASYNCIO, binding, self, messages, stop, kwargs, run_manager)

    return agenerate


async def _heard(
    rt: Runtime, binding: Binding, model: Any, messages: Any, stop: Any, kwargs: Any, run: Any
) -> Any:
    call = ChatCall(binding, model, messages, stop, kwargs, run or Step.of(model, None))
    live: list[ChatResult] = []

    async def generate() -> Generations:
        result = _originals[rt.blocking](View(model), messages, stop, run, **kwargs)
        live.append(result if rt.blocking else await result)
        return live[0].generations

    generations = await binding.engine.run(rt, call, generate)
    if live:
        return live[0]
    for announce in _announcements(call, generations, not rt.blocking) if run else ():
        announced = announce()
        if not rt.blocking:
            await announced
    return assemble(ChatResult, {"generations": generations})


def _announcements(call: ChatCall, generations: Generations, async_api: bool) -> Iterator[Any]:
    """Yield the callbacks that the model would have fired while it streamed this reply."""
    model, run = call.model, call.run
    replay = REPLAY_EVENTS[async_api]
    if call.streams_events(async_api) and hasattr(model, replay):
        yield partial(getattr(model, replay), generations, run_manager=run, **call.arguments)
    elif _may_stream(call) and model._should_stream(
        async_api=async_api, run_manager=run, **call.arguments
    ):
        for chunk in call.replay(generations):
            yield partial(run.on_llm_new_token, chunk.message.content, chunk=chunk)


def _may_stream(call: ChatCall) -> bool:
    """LangChain's own test checks each handler against a protocol, which is slow."""
    asked = "stream" in call.arguments or vars(call.model).get("streaming")
    tapped = any(hasattr(handler, "tap_output_iter") for handler in call.run.handlers)
    return bool(asked or tapped or not is_stock(type(call.model)._should_stream))


def _generate(original: Any) -> Callable[..., Any]:
    def generate(self: Any, messages: Any, *args: Any, **kwargs: Any) -> Any:
        if len(messages) < 2:
            return original(self, messages, *args, **kwargs)
        with as_batch():
            return original(self, messages, *args, **kwargs)

    return generate


def _agenerate(original: Any) -> Callable[..., Any]:
    async def agenerate(self: Any, messages: Any, *args: Any, **kwargs: Any) -> Any:
        with as_batch():
            return await original(self, messages, *args, **kwargs)

    return agenerate


class _Streaming(View):
    """LangChain streams from this as from the model, and fires every callback itself."""

    rate_limiter = None  # a hit takes no slot

    def __init__(self, model: Any, binding: Binding, config: Any) -> None:
        super().__init__(model)
        self._call = partial(ChatCall, binding, model, block=current_options())
        self._config = config

    def _stream(self, messages: Any, stop: Any = None, **kwargs: Any) -> Any:
        model = self._viewed

        def live() -> Any:
            if model.rate_limiter:
                model.rate_limiter.acquire(blocking=True)
            return model._stream(messages, stop=stop, **kwargs)

        call = self._call_of(messages, stop, kwargs)
        return call.binding.stream(call, live)

    def _astream(self, messages: Any, stop: Any = None, **kwargs: Any) -> Any:
        model = self._viewed

        async def live() -> Any:
            if model.rate_limiter:
                await model.rate_limiter.aacquire(blocking=True)
            return model._astream(messages, stop=stop, **kwargs)

        call = self._call_of(messages, stop, kwargs)
        return call.binding.astream(call, live)

    def _call_of(self, messages: Any, stop: Any, kwargs: dict[str, Any]) -> ChatCall:
        run = kwargs.pop("run_manager", None)
        call = self._call(messages, stop, kwargs, run or Step.of(self._viewed, self._config))
        kwargs |= {"run_manager": run} if run else {}
        return call

    def _iter_v2_events(self, *args: Any, **kwargs: Any) -> Any:
        return BaseChatModel._iter_v2_events(self, *args, **kwargs)  # type: ignore[arg-type]

    def _aiter_v2_events(self, *args: Any, **kwargs: Any) -> Any:
        return BaseChatModel._aiter_v2_events(self, *args, **kwargs)  # type: ignore[arg-type]


def _streaming(original: Any) -> Callable[..., Any]:
    def stream(self: Any, input: Any, config: Any = None, **kwargs: Any) -> Any:
        if not (binding := binding_for(self)):
            return original(self, input, config, **kwargs)
        return keeping_options(original(_Streaming(self, binding, config), input, config, **kwargs))

    return stream


def _streaming_events(original: Any) -> Callable[..., Any]:
    through_chunks = _streaming(original)

    def stream(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (binding := binding_for(self)) and any(
            getattr(self, name, None) for name in NATIVE_EVENTS
        ):
            detail = "the model streams content-block events of its own"
            binding.engine.emit("bypass", None, reason="unstorable", detail=detail)
            return original(self, *args, **kwargs)
        return through_chunks(self, *args, **kwargs)

    return stream


WRAPPERS = {
    "invoke": _invoke,
    "ainvoke": _ainvoke,
    "generate": _generate,
    "agenerate": _agenerate,
    "_generate_with_cache": _generate_with_cache,
    "_agenerate_with_cache": _agenerate_with_cache,
    "stream": _streaming,
    "astream": _streaming,
    **dict.fromkeys(EVENT_STREAMS, _streaming_events),
}
