"""A call that may have lost its options shares nothing."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from fastapi import BackgroundTasks, Depends, FastAPI
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient
from langchain_core.runnables import RunnableLambda
from langchain_core.vectorstores import InMemoryVectorStore
from llama_index.core import Document, MockEmbedding, VectorStoreIndex

import llamaindex_tiered_cache
from langchain_tiered_cache import cached
from support.doubles import entries_in
from support.models import chat_model, embedder, index_llm
from tiered_cache import SHARED, Cache, options


@pytest.fixture
def ask(cache, model):
    return lambda *_, **given: cache.get_or_compute("q", model, **given)


def in_pool(work):
    with ThreadPoolExecutor() as pool:
        return pool.submit(work).result()


def in_executor(work):
    async def main():
        return await asyncio.get_running_loop().run_in_executor(None, work)

    return asyncio.run(main())


@pytest.mark.parametrize("hand_over", [in_pool, in_executor])
def test_a_lost_tenant_shares_nothing_and_leaves_nothing(hand_over, ask, cache, caplog):
    answers = set()
    for tenant in "ab":
        with options(tenant=tenant):
            answers.add(hand_over(ask))
    assert (len(answers), cache.stats().bypasses) == (2, {"no_tenant": 2})
    assert entries_in(cache.tiers[0]) == {}
    assert "tenant=SHARED" in caplog.text


def test_a_cache_that_is_made_in_the_thread(model):
    with options(tenant="a"):
        cache = in_pool(Cache)
    assert cache.get_or_compute("q", model) != cache.get_or_compute("q", model)


@pytest.mark.parametrize(("required", "calls"), [(None, 4), (True, 5), (False, 2)])
def test_require_tenant(required, calls, model):
    cache = Cache(require_tenant=required)
    for tenant in (None, None, "a", None, None):
        cache.get_or_compute("q", model, tenant=tenant)
    assert model.calls == calls


def test_shared_has_the_key_of_no_tenant_and_wins_over_a_block(ask, cache, provider):
    public = ask()
    inner = cached(chat_model(provider.url), cache)
    summary = cache.memoize(lambda: inner.invoke("q").content, tenant=SHARED)
    for tenant in "ab":
        with options(tenant=tenant):
            assert ask(tenant=SHARED) == public != ask()
            summary()
            with options(tenant=SHARED):
                assert ask() == public
    assert (provider.calls, cache.stats().not_stored) == (1, {})


def test_a_web_applications_generators(ask):
    app, later = FastAPI(), []

    def tenant_of(tenant: str):
        with options(tenant=tenant):
            yield

    async def async_tenant_of(tenant: str):
        with options(tenant=tenant):
            yield

    @app.get("/blocking")
    def blocking(_: Annotated[None, Depends(tenant_of)], tasks: BackgroundTasks):
        tasks.add_task(lambda: later.append(ask()))
        return ask()

    @app.get("/async")
    async def awaiting(_: Annotated[None, Depends(async_tenant_of)]):
        return ask()

    @app.get("/stream")
    def stream(tenant: str):
        def chunks():
            with options(tenant=tenant):
                yield ""
                yield ask()

        return StreamingResponse(chunks())

    with TestClient(app) as client:
        for path in ("/blocking", "/stream", "/async"):
            answers = [client.get(path, params={"tenant": tenant}).text for tenant in "aba"]
            assert answers[0] != answers[1] != answers[2]
    assert (answers[0], len(set(later))) == (answers[2], 3)


def test_generators_that_take_turns(ask):
    def conversation(tenant):
        with options(tenant=tenant):
            while True:
                yield ask()

    ours, theirs = conversation("a"), conversation("b")
    turns = [(next(ours), next(theirs)) for _ in range(3)]
    ours.close(), theirs.close()
    of_a, of_b = map(set, zip(*turns, strict=True))
    assert of_a.isdisjoint(of_b)
    assert ask() not in of_a | of_b


def test_a_context_manager_may_open_a_block(ask):
    @contextlib.contextmanager
    def acting_as(tenant):
        with options(tenant=tenant):
            yield

    with acting_as("a"), acting_as("b"):
        assert ask() == ask() == ask(tenant="b")


def test_samples_around_a_pool(cache, model):
    answers = set()
    for sample in range(5):
        with options(sample=sample), ThreadPoolExecutor() as pool:
            answers.update(pool.map(lambda q: cache.get_or_compute(q, model), "abcd"))
    assert (len(answers), cache.stats().bypasses) == (20, {"lost_options": 20})


@pytest.mark.parametrize("given", [{"mode": "bypass"}, {"mode": "refresh"}, {"ttl": 1}])
def test_other_options_around_a_pool(given, ask):
    before = ask()
    with options(**given):
        assert in_pool(ask) != before
    assert in_pool(ask) == before


def test_tags_around_a_pool(ask, cache):
    with options(tags="t"):
        before = in_pool(ask)
    assert ask() == before
    cache.invalidate(tag="t")
    assert ask() != before


def test_a_block_that_says_use_wins_over_a_default(cache, provider):
    model = cached(chat_model(provider.url), cache, mode="bypass")
    with options(mode="use"):
        assert model.invoke("q").text == model.invoke("q").text


@pytest.mark.parametrize("method", ["invoke", "ainvoke"])
async def test_metadata_reaches_a_helper_and_an_embedder(method, ask, provider, cache):
    store = InMemoryVectorStore.from_texts(
        ["text"], cached(embedder(provider.url, "langchain"), cache)
    )
    answers = []
    for tenant in "aba":
        for runnable in (store.as_retriever(), RunnableLambda(ask)):
            result = getattr(runnable, method)("q", {"metadata": {"cache_tenant": tenant}})
            result = await result if method == "ainvoke" else result
        answers.append(result)
    assert (answers, provider.embedded) == (
        ["answer 1", "answer 2", "answer 1"],
        ["text", "q", "q"],
    )


@pytest.mark.parametrize("method", ["query", "aquery"])
async def test_a_llamaindex_stream_that_is_read_later(method, provider, cache):
    index = VectorStoreIndex.from_documents([Document(text="Text.")], embed_model=MockEmbedding(4))
    llm = llamaindex_tiered_cache.cached(index_llm(provider.url), cache)
    engine = index.as_query_engine(llm=llm, streaming=True)

    async def answer(tenant):
        with options(tenant=tenant):
            response = engine.query("q") if method == "query" else await engine.aquery("q")
        return str(response if method == "query" else await response.get_response())

    first = await answer("a")
    assert await answer("a") == first != await answer("b")
    cache.invalidate(tenant="a")
    assert await answer("a") != first
