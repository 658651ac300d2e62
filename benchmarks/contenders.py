"""Our adapters and their peers, each set up as its own documentation says."""

from contextlib import contextmanager
from functools import partial

import redis
import redis.asyncio
from langchain_classic.embeddings import CacheBackedEmbeddings
from langchain_community.cache import AsyncRedisCache, RedisCache, SQLiteCache
from langchain_community.storage import RedisStore
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.globals import set_llm_cache
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate

import langchain_tiered_cache
import llamaindex_tiered_cache
from support.models import chat_model, index_llm

from .timing import Side

CACHED, GLOBAL = "`cached(model)`", "`set_llm_cache`"
PEERS = {"memory": "InMemoryCache", "disk": "SQLiteCache", "Redis": "RedisCache"}


@contextmanager
def _as_global(cache):
    set_llm_cache(cache)
    try:
        yield
    finally:
        set_llm_cache(None)


def peer_cache(rig, name, file="peer.db"):
    match name:
        case "InMemoryCache":
            return InMemoryCache()
        case "SQLiteCache":
            cache = SQLiteCache(str(rig.folder / file))
            rig.callback(cache.engine.dispose)
            return cache
        case "RedisCache":
            return RedisCache(rig.enter_context(redis.Redis.from_url(rig.redis.url)))
        case "AsyncRedisCache":
            client = redis.asyncio.Redis.from_url(rig.redis.url)
            rig.callback(lambda: rig.run(client.aclose()))
            return AsyncRedisCache(client)
    raise ValueError(name)


def _method(model, name, tools):
    model = model.bind_tools(tools) if tools else model
    if name == "callback":
        return partial(model.invoke, config={"callbacks": [BaseCallbackHandler()]})
    if name == "chain":
        prompt = ChatPromptTemplate([("system", "{rule}"), ("human", "{question}")])
        return (prompt | model | StrOutputParser()).invoke
    call = getattr(model, name)
    return partial(drain, call) if name == "stream" else call


def drain(stream, request):
    for _ in stream(request):
        pass


def langchain_peer(rig, cache, request, method="invoke", tools=None):
    call = _method(chat_model(rig.provider.url), method, tools)
    return Side(call, request, partial(_as_global, cache))


def langchain_ours(rig, entry, cache, request, method="invoke", tools=None):
    model = chat_model(rig.provider.url)
    if entry == CACHED:
        return Side(_method(langchain_tiered_cache.cached(model, cache), method, tools), request)
    hook = langchain_tiered_cache.TieredCache(cache)
    return Side(_method(model, method, tools), request, partial(_as_global, hook))


def llamaindex_llm(rig, tier):
    return llamaindex_tiered_cache.cached(index_llm(rig.provider.url), rig.cache(tier))


def cache_backed(embedder, redis_url):
    return CacheBackedEmbeddings.from_bytes_store(
        embedder, RedisStore(redis_url=redis_url), namespace="model", key_encoder="blake2b"
    )
