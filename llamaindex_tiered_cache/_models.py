"""The methods of a cached LLM, and of a cached embedder."""

from functools import partial
from typing import Any

from tiered_cache.adapter import (
    Embedding,
    Recast,
    Vector,
    binding_of,
    keeping_options,
    plain,
)

from ._calls import DETECTED_WINDOW, ChatCall, CompletionCall, StructuredCall
from ._runs import hand_on_reply


def _chat(llm: Recast, method: str, messages: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    messages = list(messages)  # a stream starts later, and an agent goes on appending
    call = ChatCall(llm, messages, kwargs)
    return call, partial(call.live, method, messages, **kwargs)


def _completion(
    llm: Recast, method: str, prompt: str, formatted: bool, kwargs: Any
) -> tuple[Any, Any]:
    call = CompletionCall(llm, (prompt, formatted), kwargs)
    return call, partial(call.live, method, prompt, formatted=formatted, **kwargs)


def _structured(
    llm: Recast, method: str, output_cls: Any, prompt: Any, llm_kwargs: Any, values: Any
) -> tuple[Any, Any]:
    call = StructuredCall(llm, (output_cls, prompt, values), llm_kwargs or {})
    # A copy: providers add to it, which would change the caller's next request.
    return call, partial(call.live, method, output_cls, prompt, dict(llm_kwargs or {}), **values)


class CachedLLM(Recast):
    __slots__ = ()

    @classmethod
    def extend(cls, kind: Any) -> None:
        if detect := getattr(kind, "get_context_window", None):

            def get_context_window(llm: Any) -> Any:
                unknown = llm.context_window == -1
                window = detect(llm)
                if unknown:
                    vars(llm)[DETECTED_WINDOW] = [llm.model, window]
                return window

            kind.get_context_window = get_context_window

    def chat(self, messages: Any, **kwargs: Any) -> Any:
        return binding_of(self).run(*_chat(self, "chat", messages, kwargs))

    async def achat(self, messages: Any, **kwargs: Any) -> Any:
        return await binding_of(self).arun(*_chat(self, "achat", messages, kwargs))

    def stream_chat(self, messages: Any, **kwargs: Any) -> Any:
        return binding_of(self).stream(*_chat(self, "stream_chat", messages, kwargs))

    async def astream_chat(self, messages: Any, **kwargs: Any) -> Any:
        return binding_of(self).astream(*_chat(self, "astream_chat", messages, kwargs))

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return binding_of(self).run(*_completion(self, "complete", prompt, formatted, kwargs))

    async def acomplete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return await binding_of(self).arun(
            *_completion(self, "acomplete", prompt, formatted, kwargs)
        )

    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        call, live = _completion(self, "stream_complete", prompt, formatted, kwargs)
        return binding_of(self).stream(call, live)

    async def astream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        call, live = _completion(self, "astream_complete", prompt, formatted, kwargs)
        return binding_of(self).astream(call, live)

    def structured_predict(
        self, output_cls: Any, prompt: Any, llm_kwargs: Any = None, **values: Any
    ) -> Any:
        call, live = _structured(self, "structured_predict", output_cls, prompt, llm_kwargs, values)
        return binding_of(self).run(call, live)

    async def astructured_predict(
        self, output_cls: Any, prompt: Any, llm_kwargs: Any = None, **values: Any
    ) -> Any:
        call, live = _structured(
            self, "astructured_predict", output_cls, prompt, llm_kwargs, values
        )
        return await binding_of(self).arun(call, live)

    def stream_structured_predict(self, *args: Any, **kwargs: Any) -> Any:
        return keeping_options(super().stream_structured_predict(*args, **kwargs))  # type: ignore[misc]

    async def astream_structured_predict(self, *args: Any, **kwargs: Any) -> Any:
        return keeping_options(await super().astream_structured_predict(*args, **kwargs))  # type: ignore[misc]

    def predict(self, prompt: Any, **values: Any) -> str:
        text: str = super().predict(prompt, **values)  # type: ignore[misc]
        hand_on_reply()
        return text

    async def apredict(self, prompt: Any, **values: Any) -> str:
        text: str = await super().apredict(prompt, **values)  # type: ignore[misc]
        hand_on_reply()
        return text


class CachedEmbedding(Recast):
    __slots__ = ()

    def get_query_embedding(self, query: str) -> Vector:
        return _embedding(self, "query").run_one(
            query, partial(plain(self).get_query_embedding, query)
        )

    async def aget_query_embedding(self, query: str) -> Vector:
        embed = partial(plain(self).aget_query_embedding, query)
        return await _embedding(self, "query").arun_one(query, embed)

    def get_text_embedding(self, text: str) -> Vector:
        return _embedding(self, "document").run_one(
            text, partial(plain(self).get_text_embedding, text)
        )

    async def aget_text_embedding(self, text: str) -> Vector:
        embed = partial(plain(self).aget_text_embedding, text)
        return await _embedding(self, "document").arun_one(text, embed)

    def get_text_embedding_batch(
        self, texts: list[str], show_progress: bool = False, **kwargs: Any
    ) -> list[Vector]:
        embed = partial(plain(self).get_text_embedding_batch, show_progress=show_progress, **kwargs)
        return _embedding(self, "document", kwargs).run(texts, embed)

    async def aget_text_embedding_batch(
        self, texts: list[str], show_progress: bool = False, **kwargs: Any
    ) -> list[Vector]:
        embed = partial(
            plain(self).aget_text_embedding_batch, show_progress=show_progress, **kwargs
        )
        return await _embedding(self, "document", kwargs).arun(texts, embed)


def _embedding(model: Recast, role: Any, kwargs: Any = None) -> Embedding:
    # The base class ignores these, and a pipeline hands all of its own arguments down.
    used = kwargs and not plain(model).get_text_embedding_batch.__qualname__.startswith("BaseEmbed")
    return Embedding(binding_of(model), model, role, kwargs if used else {})
