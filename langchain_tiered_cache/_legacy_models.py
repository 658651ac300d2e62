"""The wrappers around `BaseLLM`'s methods."""

from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from langchain_core.language_models import BaseLLM
from langchain_core.outputs import LLMResult

from tiered_cache.adapter import (
    ASYNCIO,
    BLOCKING,
    Binding,
    Runtime,
    drive,
    keeping_options,
)

from ._batches import as_batch
from ._calls import CompletionCall
from ._views import View, binding_for


class _Cached(View):
    """LangChain starts a run for each prompt, and then asks this for the replies."""

    def __init__(self, model: Any, binding: Binding) -> None:
        super().__init__(model)
        self._binding = binding

    def _generate_helper(self, prompts: Any, stop: Any, runs: Any, **kwargs: Any) -> Any:
        view = self._answering(BLOCKING, runs)
        return type(self._viewed)._generate_helper(view, prompts, stop, runs, **kwargs)

    async def _agenerate_helper(self, prompts: Any, stop: Any, runs: Any, **kwargs: Any) -> Any:
        view = self._answering(ASYNCIO, runs)
        return await type(self._viewed)._agenerate_helper(view, prompts, stop, runs, **kwargs)

    def _answering(self, rt: Runtime, runs: Any) -> Any:
        view: Any = View(self._viewed)
        answer = partial(_answer, rt, self._binding, self._viewed, runs)
        view._agenerate = answer
        view._generate = lambda *args, **kwargs: drive(answer(*args, **kwargs))
        return view

    def _stream(self, prompt: str, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> Any:
        live = partial(self._viewed._stream, prompt, stop=stop, run_manager=run_manager, **kwargs)
        call = CompletionCall(self._binding, self._viewed, prompt, stop, kwargs, run_manager)
        return _with_token_callbacks(call, self._binding.stream(call, live))

    def _astream(
        self, prompt: str, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Any:
        live = partial(self._viewed._astream, prompt, stop=stop, run_manager=run_manager, **kwargs)
        call = CompletionCall(self._binding, self._viewed, prompt, stop, kwargs, run_manager)
        return _awith_token_callbacks(call, self._binding.astream(call, live))


async def _answer(
    rt: Runtime, binding: Binding, model: Any, runs: Any, prompts: Any, stop: Any, **kwargs: Any
) -> LLMResult:
    takes_run = kwargs.pop("run_manager", None) is not None
    live: list[LLMResult] = []
    asked: list[int] = []

    async def generate(missing: list[int]) -> Any:
        asked.extend(missing)
        given = kwargs | {"run_manager": runs[missing[0]]} if takes_run else kwargs
        method = model._generate if rt.blocking else model._agenerate
        result = method([prompts[index] for index in missing], stop=stop, **given)
        live.append(result if rt.blocking else await result)
        return live[0].generations

    with as_batch():
        calls = [
            CompletionCall(binding, model, prompt, stop, kwargs, run)
            for prompt, run in zip(prompts, runs, strict=True)
        ]
    generations = await binding.engine.run_many(rt, calls, generate)
    for index in set(range(len(calls))).difference(asked):
        for chunk in calls[index].replay(generations[index]) if calls[index].streamed() else ():
            announced = runs[index].on_llm_new_token(chunk.text, chunk=chunk)
            if not rt.blocking:
                await announced
    return LLMResult(generations=generations, llm_output=live[0].llm_output if live else {})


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


def _viewed(model: Any) -> Any:
    binding = binding_for(model)
    return _Cached(model, binding) if binding else model


def _generate(original: Any) -> Callable[..., Any]:
    def generate(self: Any, *args: Any, **kwargs: Any) -> Any:
        return original(_viewed(self), *args, **kwargs)

    return generate


def _agenerate(original: Any) -> Callable[..., Any]:
    async def agenerate(self: Any, *args: Any, **kwargs: Any) -> Any:
        return await original(_viewed(self), *args, **kwargs)

    return agenerate


def _streaming(*methods: str) -> Callable[[Any], Callable[..., Any]]:
    def wrapper(original: Any) -> Callable[..., Any]:
        def stream(self: Any, *args: Any, **kwargs: Any) -> Any:
            # A model that cannot stream is invoked instead.
            streams = any(getattr(type(self), n) is not getattr(BaseLLM, n) for n in methods)
            return keeping_options(original(_viewed(self) if streams else self, *args, **kwargs))

        return stream

    return wrapper


WRAPPERS = {
    "generate": _generate,
    "agenerate": _agenerate,
    "stream": _streaming("_stream"),
    "astream": _streaming("_stream", "_astream"),
}
