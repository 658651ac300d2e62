"""The wrappers on LangChain's base classes act for our cache alone, and fail closed."""

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import CallbackManager
from langchain_core.globals import set_llm_cache
from langchain_core.output_parsers import StrOutputParser
from langchain_core.rate_limiters import InMemoryRateLimiter

from langchain_tiered_cache import TieredCache, cached
from support.models import chat_model, legacy_llm
from support.processes import in_new_process
from support.provider import Reply
from tiered_cache import CacheMiss


@pytest.mark.parametrize("build", [chat_model, legacy_llm])
def test_a_chains_stream(build, provider, attach, ask, cache):
    chain = attach(build(provider.url)) | StrOutputParser()
    with pytest.raises(CacheMiss):
        ask.chunks(chain, "q", {"metadata": {"cache_mode": "only"}})
    assert len({ask.streamed(chain, "q") for _ in range(3)}) == provider.calls == 1
    assert cache.stats().hits == 2


def test_reasoning_is_replayed_before_the_answer(provider, attach, ask):
    def think(response):
        response["message"]["thinking"] = "Let me think about this for a while."

    provider.script.append(Reply(edit=think))
    model = attach(chat_model(provider.url, "ollama", reasoning=True))
    paid = model.invoke("q")
    chunks = ask.chunks(model, "q")
    order = ["text" if c.text else "thought" for c in chunks if c.text or c.additional_kwargs]
    assert order == sorted(order, reverse=True) and order.count("thought") > 1
    assert ask.streamed(model, "q").additional_kwargs == paid.additional_kwargs


@pytest.mark.parametrize("build", [chat_model, legacy_llm])
def test_other_models_and_caches_are_left_alone(build, provider, ask):
    set_llm_cache(ours := TieredCache())
    for own, calls in [(False, 2), (InMemoryCache(), 3)]:
        model = build(provider.url, cache=own)
        ask(model, "q"), ask(model, "q")
        assert provider.calls == calls
    assert (ours.core.stats().misses, CallbackManager.configure().handlers) == (0, [])


def test_a_cached_model_is_a_plain_copy(provider, cache):
    original = chat_model(provider.url, rate_limiter=InMemoryRateLimiter())
    model = cached(original, cache)
    assert type(model) is type(original)
    assert model.model_copy(update={"cache": False}).rate_limiter is original.rate_limiter


def beside_a_tracer(url, order, style):
    import functools

    import wrapt
    from langchain_core.globals import set_llm_cache
    from langchain_core.language_models import BaseChatModel

    from langchain_tiered_cache import TieredCache
    from support.models import chat_model

    seen = []

    def trace(name):
        def heard(wrapped, model, args, kwargs):
            seen.append([name, model.__class__.__name__, model.model_name])
            return wrapped(*args, **kwargs)

        if style == "wrapt":
            return wrapt.wrap_function_wrapper(BaseChatModel, name, heard)
        original = getattr(BaseChatModel, name)

        @functools.wraps(original)
        def traced(self, *args, **kwargs):
            return heard(functools.partial(original, self), self, args, kwargs)

        return setattr(BaseChatModel, name, traced)

    for step in order:
        if step == "cache":
            set_llm_cache(TieredCache())
        else:
            for name in ("invoke", "generate", "_generate_with_cache", "stream"):
                trace(name)
    model = chat_model(url)
    texts = [model.invoke("q").text for _ in range(2)]
    texts.append("".join(chunk.text for chunk in model.stream("q")))
    return texts, seen


@pytest.mark.parametrize("style", ["wrapt", "function"])
@pytest.mark.parametrize("order", [["cache", "tracer"], ["tracer", "cache"]])
def test_beside_another_library_that_wraps_the_same_methods(order, style, provider):
    texts, seen = in_new_process(beside_a_tracer, provider.url, order, style)
    assert len(set(texts)) == provider.calls == 1
    for name, times in [("invoke", 2), ("generate", 2), ("stream", 1)]:
        assert seen.count([name, "ChatOpenAI", "gpt-4o-mini"]) == times


def with_a_name_moved(url):
    import logging

    from langchain_core.language_models import _utils, chat_models  # noqa: F401

    del _utils._normalize_messages
    from langchain_core.globals import set_llm_cache

    from langchain_tiered_cache import TieredCache, cached
    from support.models import chat_model

    lines = []
    logging.getLogger("tiered_cache").addFilter(lambda record: lines.append(record.getMessage()))
    set_llm_cache(cache := TieredCache())
    for model in (chat_model(url), cached(chat_model(url), cache)):
        model.invoke("q"), model.invoke("q")
    return lines, cache.core.stats().bypasses


def test_a_name_that_has_moved(provider):
    [warning], bypasses = in_new_process(with_a_name_moved, provider.url)
    assert "`_normalize_messages`" in warning
    assert (provider.calls, bypasses) == (4, {"unidentified": 4})
