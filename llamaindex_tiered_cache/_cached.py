"""`cached` and `explain`."""

from typing import Any, TypeVar, cast

from llama_index.core.base.base_query_engine import BaseQueryEngine
from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.llms import LLM
from llama_index.core.llms.structured_llm import StructuredLLM
from llama_index.core.tools import AsyncBaseTool

from tiered_cache import ConfigurationError, Explanation
from tiered_cache.adapter import Binding, Call, binding_of, recast

from ._calls import ChatCall, CompletionCall
from ._models import CachedEmbedding, CachedLLM
from ._pipelines import (
    CachedQueryEngine,
    CachedRetriever,
    CachedTool,
    QueryCall,
    RetrieverCall,
)

T = TypeVar("T")

_PIPELINES: list[tuple[type, Any, str]] = [
    (BaseQueryEngine, CachedQueryEngine, "query engine"),
    (BaseRetriever, CachedRetriever, "retriever"),
    (AsyncBaseTool, CachedTool, "tool"),
]


def cached(
    thing: T, cache: Any, *, name: str | None = None, depends_on: object = None, **options: Any
) -> T:
    """Return a cached equivalent of an LLM, embedder, retriever, query engine or tool.

    Args:
        cache: A `Cache` or a `TieredCache`.
        name: Needed, with `ttl`, for a retriever, query engine or tool, where it stands for
            the data that it fetches. For a model it stands for attributes that cannot be read.
        depends_on: Plain data, or a function that returns it. It stands for all that your own
            code within reads besides its input, and for whatever cannot be read.
        options: Defaults for `tiered_cache.options`, such as `ttl` and `tags`.
    """
    return cast(T, _cached(thing, Binding(cache, name, depends_on, **options)))


def _cached(thing: Any, binding: Binding) -> Any:
    if isinstance(thing, StructuredLLM):
        return thing.model_copy(update={"llm": _cached(thing.llm, binding)})
    if isinstance(thing, LLM):
        return recast(thing, CachedLLM, binding)
    if isinstance(thing, BaseEmbedding):
        embedder = recast(thing, CachedEmbedding, binding)
        embedder.embeddings_cache = None  # it would answer with another model's vectors
        return embedder
    for kind, mixin, what in _PIPELINES:
        if isinstance(thing, kind):
            binding.require_name_and_ttl(what)
            return recast(thing, mixin, binding)
    raise ConfigurationError(
        "cached takes a LlamaIndex LLM, embedder, retriever, query engine or tool; got a "
        f"{type(thing).__name__}. For a plain function, use cache.memoize."
    )


def explain(thing: Any, input: Any, *, cache: Any = None, **kwargs: Any) -> Explanation:
    """Say how a call would be cached, without making it.

    For an LLM, a string stands for `complete` and messages for `chat`. A cached retriever or
    query engine takes its query. `cache` is needed only if `thing` is not cached.
    """
    if cache is not None:
        thing = cached(thing, cache)
    call: Call[Any]
    if isinstance(thing, CachedLLM) and isinstance(input, str):
        call = CompletionCall(thing, (input, kwargs.pop("formatted", False)), kwargs)
    elif isinstance(thing, CachedLLM):
        call = ChatCall(thing, input, kwargs)
    elif isinstance(thing, CachedRetriever):
        call = RetrieverCall("retriever", thing, input)
    elif isinstance(thing, CachedQueryEngine):
        call = QueryCall(thing, input)
    else:
        raise ConfigurationError(
            "explain takes a cached LLM, retriever or query engine, or an LLM and cache=; got a "
            f"{type(thing).__name__}."
        )
    return binding_of(thing).explain(call)
