"""One way to call the models and embedders of both frameworks."""

from langchain_core.embeddings import Embeddings
from langchain_core.globals import set_llm_cache
from langchain_core.runnables import Runnable
from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.llms import ChatMessage

import langchain_tiered_cache
import llamaindex_tiered_cache


def ways_in(cases):
    """Pair each case with `cached`, and a LangChain model with `set_llm_cache` too."""
    hooked = [case for case in cases if case.framework == "LangChain" and not case.embeds]
    return [(case, "cached") for case in cases] + [(case, "hook") for case in hooked]


def adapter_for(model):
    is_langchains = isinstance(model, Runnable | Embeddings)
    return langchain_tiered_cache if is_langchains else llamaindex_tiered_cache


def attach(model, cache, way="cached"):
    if way == "cached":
        return adapter_for(model).cached(model, cache)
    set_llm_cache(langchain_tiered_cache.TieredCache(cache))
    return model


def _text(reply):
    return reply if isinstance(reply, str) else reply.text


def ask(model, text="q"):
    if isinstance(model, Embeddings):
        return model.embed_query(text)
    if isinstance(model, BaseEmbedding):
        return model.get_query_embedding(text)
    if isinstance(model, Runnable):
        return _text(model.invoke(text))
    return model.chat([ChatMessage(content=text)]).message.content


async def ask_async(model, text="q"):
    if isinstance(model, Embeddings):
        return await model.aembed_query(text)
    if isinstance(model, BaseEmbedding):
        return await model.aget_query_embedding(text)
    if isinstance(model, Runnable):
        return _text(await model.ainvoke(text))
    return (await model.achat([ChatMessage(content=text)])).message.content


def streamed(model, text="q"):
    if isinstance(model, Runnable):
        return "".join(map(_text, model.stream(text)))
    return "".join(chunk.delta or "" for chunk in model.stream_chat([ChatMessage(content=text)]))


def paid(provider):
    return provider.calls + len(provider.embedded)
