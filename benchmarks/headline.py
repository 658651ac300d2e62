"""The main table: the paths that have a goal."""

from functools import partial

from llama_index.core.llms import MockLLM

from langchain_tiered_cache import cached
from support.models import embedder

from . import workloads
from .contenders import (
    CACHED,
    GLOBAL,
    PEERS,
    cache_backed,
    langchain_ours,
    langchain_peer,
    llamaindex_llm,
    peer_cache,
)
from .report import Case, size
from .timing import Side, medians
from .workloads import chat, rag

MOCK = "uncached `MockLLM`"


def langchain_case(
    entry, tier, what, request, *, goal=None, peer=None, method="invoke", tools=None, **timing
):
    peer = peer or PEERS[tier]

    def measure(rig):
        theirs = langchain_peer(rig, peer_cache(rig, peer), request, method, tools)
        ours = langchain_ours(rig, entry, rig.cache(tier), request, method, tools)
        return medians(rig, [theirs, ours], **timing)

    return Case(f"{entry}, {tier}, {what}", peer, measure, goal)


def llamaindex_case(tier, what, request, *, goal=None, method="chat", **timing):
    """LlamaIndex has no LLM cache, so the peer is a model that does no work."""

    def measure(rig):
        models = MockLLM(), llamaindex_llm(rig, tier)
        return medians(rig, [Side(getattr(llm, method), request) for llm in models], **timing)

    return Case(f"LlamaIndex `{method}`, {tier}, {what}", MOCK, measure, goal)


def _embedding_sides(rig, count):
    model = embedder(rig.provider.url, "langchain")
    pair = cache_backed(model, rig.redis.url), cached(model, rig.cache("Redis"))
    return [Side(each.embed_documents, lambda _: workloads.texts(count)) for each in pair]


def _vector_times(rig):
    return medians(rig, _embedding_sides(rig, 500), turns=9, calls=1, distinct=1)


def _bytes_each(rig, side, calls, items):
    before = rig.redis_bytes()
    with side.setting():
        for number in range(calls):
            side.call(side.request(number))
    return (rig.redis_bytes() - before) / items


def _answer_bytes(rig, count=100):
    theirs = langchain_peer(rig, peer_cache(rig, "RedisCache"), rag)
    ours = langchain_ours(rig, CACHED, rig.cache("Redis"), rag)
    return [_bytes_each(rig, side, count, count) for side in (theirs, ours)]


def _vector_bytes(rig, count=100):
    return [_bytes_each(rig, side, 1, count) for side in _embedding_sides(rig, count)]


def _hits(entry):
    case = partial(langchain_case, entry)
    return [
        case("memory", "RAG", rag, goal=2),
        case("memory", "chat", chat, goal=6),
        case("memory", "one callback", rag, goal=1.1, method="callback"),
        case("memory", "in a chain", workloads.rag_fields, goal=1.1, method="chain"),
        case("disk", "RAG", rag, goal=5),
        case("Redis", "RAG", rag, goal=2),
    ]


def cases():
    in_bytes = partial(Case, show=size)
    return [
        *(case for entry in (GLOBAL, CACHED) for case in _hits(entry)),
        Case("500 vectors of 1,536 from Redis", "CacheBackedEmbeddings", _vector_times, 6),
        in_bytes("Redis bytes per answer", "RedisCache", _answer_bytes, 3),
        in_bytes("Redis bytes per vector", "CacheBackedEmbeddings", _vector_bytes, 4),
        llamaindex_case("memory", "RAG", workloads.for_llamaindex(rag), goal=2),
    ]
