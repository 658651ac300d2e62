"""A cached LangChain embedder."""

from functools import partial
from typing import Any

from tiered_cache.adapter import Embedding, Recast, Vector, binding_of, plain


class CachedEmbeddings(Recast):
    __slots__ = ()

    def embed_documents(self, texts: list[str], *args: Any, **kwargs: Any) -> list[Vector]:
        embed = plain(self).embed_documents
        return _call(self, "document", args, kwargs).run(
            texts, lambda new: embed(new, *args, **kwargs)
        )

    async def aembed_documents(self, texts: list[str], *args: Any, **kwargs: Any) -> list[Vector]:
        embed = plain(self).aembed_documents
        call = _call(self, "document", args, kwargs)
        return await call.arun(texts, lambda new: embed(new, *args, **kwargs))

    def embed_query(self, text: str, *args: Any, **kwargs: Any) -> Vector:
        embed = partial(plain(self).embed_query, text, *args, **kwargs)
        return _call(self, "query", args, kwargs).run_one(text, embed)

    async def aembed_query(self, text: str, *args: Any, **kwargs: Any) -> Vector:
        embed = partial(plain(self).aembed_query, text, *args, **kwargs)
        return await _call(self, "query", args, kwargs).arun_one(text, embed)


def _call(model: Recast, role: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Embedding:
    arguments = {name: value for name, value in kwargs.items() if name != "chunk_size"}
    arguments |= {"*": list(args)} if args else {}
    return Embedding(binding_of(model), model, role, arguments)
