"""The methods of a cached chat model, and of a cached legacy LLM."""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any

from langchain_core.caches import BaseCache
from langchain_core.callbacks import CallbackManager
from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.outputs import ChatResult
from langchain_core.runnables import ensure_config

from tiered_cache.adapter import (
    BINDING,
    Binding,
    Recast,
    assemble,
    astream,
    plain,
    stream,
    streams_keep_options,
)

from ._calls import ChatCall, CompletionCall
from ._generations import Generations
from ._internals import normalize_messages, streaming_run
from ._rejections import is_observed

_ENTRY_POINTS = (
    "invoke",
    "ainvoke",
    "generate",
    "agenerate",
    "generate_prompt",
    "agenerate_prompt",
)


class Carrier(BaseCache):
    """Sits in a cached chat model's `cache` field, which every way of copying it keeps.

    It also hides the global cache from that model. The rate limiter moves here, because
    `stream` would take a slot before it knows of a hit.
    """

    def __init__(self, binding: Binding, rate_limiter: Any) -> None:
        self.binding = binding
        setattr(self, BINDING, binding)
        self.rate_limiter = rate_limiter

    def lookup(self, prompt: str, llm_string: str) -> None:
        return None

    def update(self, prompt: str, llm_string: str, return_val: Any) -> None:
        pass

    def clear(self, **kwargs: Any) -> None:
        self.binding.cache.clear(**kwargs)

    async def alookup(self, prompt: str, llm_string: str) -> None:
        return None

    async def aupdate(self, prompt: str, llm_string: str, return_val: Any) -> None:
        pass


class _CachedModel(Recast):
    __slots__ = ()

    @classmethod
    def extend(cls, kind: Any) -> None:
        """LangChain decides whether a model can stream by whether these are overridden."""
        for name in ("stream", "astream"):
            setattr(kind, name, streams_keep_options(getattr(kind, name)))
        original = kind.__bases__[1]
        base = BaseChatModel if issubclass(kind, BaseChatModel) else BaseLLM
        if original._stream is base._stream:
            kind._stream = base._stream
            if original._astream is base._astream:
                kind._astream = base._astream


class CachedChatModel(_CachedModel):
    __slots__ = ()

    @classmethod
    def extend(cls, kind: Any) -> None:
        super().extend(kind)
        original = kind.__bases__[1]
        if any(
            getattr(original, name) is not getattr(BaseChatModel, name) for name in _ENTRY_POINTS
        ):
            kind.invoke, kind.ainvoke = original.invoke, original.ainvoke

    # Half of a hit goes on describing the run to callbacks. With none to hear it, that waits
    # until there is a miss.

    def invoke(self, input: Any, config: Any = None, *, stop: Any = None, **kwargs: Any) -> Any:
        config = ensure_config(config)
        if not (call := _unobserved_call(self, input, config, stop, kwargs)):
            return super().invoke(input, config, stop=stop, **kwargs)  # type: ignore[misc]

        def generate() -> Any:
            _take_slot(self.cache)
            return (
                plain(self).generate([call.input], stop, **_run_of(config), **kwargs).generations[0]
            )

        return self.cache.binding.run(call, generate)[0].message

    async def ainvoke(
        self, input: Any, config: Any = None, *, stop: Any = None, **kwargs: Any
    ) -> Any:
        config = ensure_config(config)
        if not (call := _unobserved_call(self, input, config, stop, kwargs)):
            return await super().ainvoke(input, config, stop=stop, **kwargs)  # type: ignore[misc]

        async def generate() -> Any:
            await _atake_slot(self.cache)
            result = await plain(self).agenerate([call.input], stop, **_run_of(config), **kwargs)
            return result.generations[0]

        return (await self.cache.binding.arun(call, generate))[0].message

    def _generate_with_cache(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Any:
        carrier, live = self.cache, []

        def generate() -> Any:
            _take_slot(carrier)
            live.append(plain(self)._generate_with_cache(messages, stop, run_manager, **kwargs))
            return live[0].generations

        if type(carrier) is not Carrier:  # the user has set `cache` since
            return plain(self)._generate_with_cache(messages, stop, run_manager, **kwargs)
        call = ChatCall(carrier.binding, self, messages, stop, kwargs, run_manager)
        generations = carrier.binding.run(call, generate)
        if live:
            return live[0]
        for announce in _announcements(call, generations, async_api=False):
            announce()
        return assemble(ChatResult, {"generations": generations})

    async def _agenerate_with_cache(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Any:
        carrier, live = self.cache, []

        async def generate() -> Any:
            await _atake_slot(carrier)
            live.append(
                await plain(self)._agenerate_with_cache(messages, stop, run_manager, **kwargs)
            )
            return live[0].generations

        if type(carrier) is not Carrier:
            return await plain(self)._agenerate_with_cache(messages, stop, run_manager, **kwargs)
        call = ChatCall(carrier.binding, self, messages, stop, kwargs, run_manager)
        generations = await carrier.binding.arun(call, generate)
        if live:
            return live[0]
        for announce in _announcements(call, generations, async_api=True):
            await announce()
        return assemble(ChatResult, {"generations": generations})

    def _stream(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Any:
        def live() -> Any:
            _take_slot(self.cache)
            return plain(self)._stream(messages, stop, **_manager(run_manager), **kwargs)

        if type(self.cache) is not Carrier:
            return live()
        call = ChatCall(self.cache.binding, self, messages, stop, kwargs, streaming_run())
        return stream(self.cache.binding.engine, call, live)

    def _astream(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Any:
        def live() -> Any:
            return plain(self)._astream(messages, stop, **_manager(run_manager), **kwargs)

        async def limited() -> Any:
            await _atake_slot(self.cache)
            return live()

        if type(self.cache) is not Carrier:
            return live()
        call = ChatCall(self.cache.binding, self, messages, stop, kwargs, streaming_run())
        return astream(self.cache.binding.engine, call, limited)


class CachedLLM(_CachedModel):
    """Its `cache` field is a `TieredCache`, which serves all but streams."""

    __slots__ = ()

    def _stream(self, prompt: str, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> Any:
        live = partial(plain(self)._stream, prompt, stop, run_manager=run_manager, **kwargs)
        # Without a streaming run, `_generate` is asking, and has been through the cache.
        if not (streaming_run() and hasattr(self.cache, "binding")):
            return live()
        call = CompletionCall(self.cache.binding, self, prompt, stop, kwargs, run_manager)
        return _with_token_callbacks(call, stream(self.cache.binding.engine, call, live))

    def _astream(
        self, prompt: str, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Any:
        live = partial(plain(self)._astream, prompt, stop, run_manager=run_manager, **kwargs)
        if not (streaming_run() and hasattr(self.cache, "binding")):
            return live()
        call = CompletionCall(self.cache.binding, self, prompt, stop, kwargs, run_manager)
        return _awith_token_callbacks(call, astream(self.cache.binding.engine, call, live))


def _with_token_callbacks(call: CompletionCall, chunks: Iterator[Any]) -> Iterator[Any]:
    """A legacy LLM fires its own token callbacks, so a replay has to as well."""
    for chunk in chunks:
        if call.replaying:
            call.run.on_llm_new_token(chunk.text, chunk=chunk)
        yield chunk


async def _awith_token_callbacks(
    call: CompletionCall, chunks: AsyncIterator[Any]
) -> AsyncIterator[Any]:
    async for chunk in chunks:
        if call.replaying:
            await call.run.on_llm_new_token(chunk.text, chunk=chunk)
        yield chunk


def _unobserved_call(
    model: Any, input: Any, config: Any, stop: Any, kwargs: Any
) -> ChatCall | None:
    if type(model.cache) is not Carrier or model.callbacks:
        return None
    manager = CallbackManager.configure(
        config["callbacks"], None, model.verbose, None, None, config["metadata"], model.metadata
    )
    if is_observed(manager):
        return None
    messages = normalize_messages(model._convert_input(input).to_messages())
    return ChatCall(model.cache.binding, model, messages, stop, kwargs, manager)


def _run_of(config: Any) -> dict[str, Any]:
    return {
        name: config.get(name) for name in ("callbacks", "tags", "metadata", "run_name", "run_id")
    }


def _announcements(call: ChatCall, generations: Generations, async_api: bool) -> Iterator[Any]:
    """Yield the callbacks that the model would have fired while it streamed this reply."""
    model, run = call.model, call.run
    if not is_observed(run):
        return
    replay = "_areplay_v2_events_for_cache_hit" if async_api else "_replay_v2_events_for_cache_hit"
    if call.streams_events(async_api):
        yield partial(getattr(model, replay), generations, run_manager=run, **call.arguments)
    elif model._should_stream(async_api=async_api, run_manager=run, **call.arguments):
        for chunk in call.replay(generations):
            yield partial(run.on_llm_new_token, chunk.message.content, chunk=chunk)


def _manager(run_manager: object) -> dict[str, object]:
    return {} if run_manager is None else {"run_manager": run_manager}


def _take_slot(carrier: object) -> None:
    if limiter := getattr(carrier, "rate_limiter", None):
        limiter.acquire(blocking=True)


async def _atake_slot(carrier: object) -> None:
    if limiter := getattr(carrier, "rate_limiter", None):
        await limiter.aacquire(blocking=True)
