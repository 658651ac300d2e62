"""A replaced answer ends on every instance, with all that was built from it."""

import pytest

import langchain_tiered_cache
import llamaindex_tiered_cache
from support.doubles import patient
from support.models import chat_model, embedder, index_llm
from support.provider import Reply
from tiered_cache import Cache, Policy, options


@pytest.fixture
def instance(redis, tmp_path, clock):
    return lambda name, **keywords: Cache(
        **patient(disk=tmp_path / f"{name}.db", redis=redis.url), clock=clock, **keywords
    )


def from_model(name):
    return Reply(edit=lambda response: response.update(model=name))


def test_refresh(instance, model, clock):
    def inner(cache):
        return cache.get_or_compute("inner", model)

    def outer(cache):
        return cache.get_or_compute("outer", lambda: inner(cache).upper())

    ours, theirs = instance("ours"), instance("theirs")
    assert (outer(ours), outer(theirs), inner(theirs)) == ("ANSWER 1", "ANSWER 1", "answer 1")
    with options(mode="refresh"):
        inner(ours)
    clock.advance(1)
    for cache in (instance("theirs"), theirs, ours):
        assert (inner(cache), outer(cache)) == ("answer 2", "ANSWER 2")
    with options(mode="refresh"):
        outer(ours)
    clock.advance(1)
    with options(mode="only"):
        assert (inner(theirs), outer(theirs)) == ("answer 3", "ANSWER 3")


def test_a_refresh_that_fails_keeps_the_answer(cache, model):
    cache.get_or_compute("q", model)
    with pytest.raises(ZeroDivisionError):
        cache.get_or_compute("q", lambda: 1 / 0, mode="refresh")
    assert cache.get_or_compute("q", model) == "answer 1"


def test_an_invalidation_during_a_refresh_still_counts(cache, model):
    cache.get_or_compute("q", lambda: cache.invalidate(tag="t") or "old", mode="refresh", tags="t")
    assert cache.get_or_compute("q", model) == "answer 1"


def test_refreshing_vectors(instance, provider, clock):
    ours, theirs = instance("ours"), instance("theirs")

    def embed(cache):
        model = langchain_tiered_cache.cached(embedder(provider.url, "langchain"), cache)
        return model.embed_documents(["a", "b"])

    embed(ours), embed(theirs)
    with options(mode="refresh"):
        embed(ours)
    clock.advance(1)
    embed(theirs)
    assert (theirs.stats().tiers["redis"].hits, len(provider.embedded)) == (4, 4)


@pytest.mark.parametrize("framework", ["langchain", "llamaindex"])
def test_a_server_that_is_restarted_with_another_model(framework, instance, provider, clock):
    def ask(name, question):
        clock.advance(1)
        if framework == "langchain":
            model = langchain_tiered_cache.cached(chat_model(provider.url), instance(name))
            return model.invoke(question).text
        llm = llamaindex_tiered_cache.cached(index_llm(provider.url), instance(name))
        return llm.complete(question).text

    answers = []
    for loaded in ("llama", "qwen", "llama"):
        provider.rule = lambda body, loaded=loaded: from_model(loaded)
        fresh = ask("one", f"question {len(answers)}")
        answers.append(ask("two", "q"))
        assert (ask("two", f"question {len(answers) - 1}"), ask("one", "q")) == (fresh, answers[-1])
    assert len(set(answers)) == 3


@pytest.mark.parametrize(("ignored", "stored"), [([], 5), (["reported_model"], 9)])
def test_a_router_cannot_keep_rewriting_the_ledger(ignored, stored, provider):
    cache = Cache(policy=Policy(ignore_settings=ignored))
    model = langchain_tiered_cache.cached(chat_model(provider.url), cache)
    provider.rule = lambda body: from_model(f"choice {provider.calls}")
    for question in range(9):
        model.invoke(str(question))
    assert 9 - cache.stats().not_stored.total() == stored
