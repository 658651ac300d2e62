import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.messages import SystemMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import ConfigurableField, RunnableLambda, RunnablePassthrough
from langchain_core.tools import tool
from langchain_core.vectorstores import InMemoryVectorStore, VectorStoreRetriever

from langchain_tiered_cache import cached, explain
from support.models import chat_model, embedder
from support.provider import Provider, Reply
from support.redis_server import free_port
from tiered_cache import Cache, ConfigurationError, options

DOCS = {"name": "docs", "ttl": 60}


@pytest.fixture
def store():
    documents = [Document(f"text {n}", id=f"doc-{n}", metadata={"n": n}) for n in range(6)]
    return InMemoryVectorStore.from_documents(documents, DeterministicFakeEmbedding(size=8))


def rag(retriever, model):
    context = retriever | (lambda documents: documents[0].page_content)
    prompt = ChatPromptTemplate.from_template("{context} {question}")
    return (
        {"context": context, "question": RunnablePassthrough()} | prompt | model | StrOutputParser()
    )


@pytest.mark.parametrize("given", [{}, {"name": "docs"}, {"ttl": 60}])
def test_a_name_and_a_lifetime_are_required(given, store, cache):
    for thing in (store.as_retriever(), RunnableLambda(len)):
        with pytest.raises(ConfigurationError, match="a name and a lifetime"):
            cached(thing, cache, **given)


def test_a_retrievers_documents_survive_until_one_is_invalidated(store, clock):
    cache = Cache(clock=clock)
    retriever = cached(store.as_retriever(search_kwargs={"k": 2}), cache, **DOCS)
    found = retriever.invoke("text 1")
    assert isinstance(retriever, VectorStoreRetriever)
    assert asyncio.run(retriever.ainvoke("text 1")) == found
    cache.invalidate(tag="doc-that-was-not-found")
    assert retriever.invoke("text 1") == found
    cache.invalidate(tag="doc-1")
    assert explain(retriever, "text 1").tiers == {"memory": "invalidated"}
    assert retriever.invoke("text 1") == found
    clock.advance(61)
    assert explain(retriever, "text 1").tiers == {"memory": "expired"}


def test_retrievers_set_up_differently_never_share(store, cache):
    def only(n):
        return lambda document: document.metadata["n"] == n

    settings = [{"k": 1}, {"k": 2}, {"filter": only(3)}, {"filter": only(4)}]
    for _ in range(2):
        for search in settings:
            retriever = store.as_retriever(search_kwargs=search)
            assert cached(retriever, cache, **DOCS).invoke("q") == retriever.invoke("q")
            chain = retriever | (lambda documents: [d.id for d in documents])
            assert cached(chain, cache, **DOCS).invoke("q") == chain.invoke("q")
    assert cache.stats().hits == 8
    retriever = cached(store.as_retriever(), cache, **DOCS)
    assert [len(retriever.invoke("q", k=k)) for k in (1, 3)] == [1, 3]
    retriever.search_kwargs["k"] = 5
    assert len(retriever.invoke("q")) == 5


def test_a_filter_that_a_closure_holds_is_seen_when_it_changes(store, cache):
    allowed = {1}
    search = {"filter": lambda document: document.metadata["n"] in allowed}
    retriever = cached(store.as_retriever(search_kwargs=search), cache, **DOCS)
    assert [d.id for d in retriever.invoke("q")] == ["doc-1"]
    allowed.symmetric_difference_update({1, 2})
    assert [d.id for d in retriever.invoke("q")] == ["doc-2"]


def test_configurable_fields_and_tenants(store, cache):
    retriever = store.as_retriever().configurable_fields(search_kwargs=ConfigurableField("search"))
    chain = cached(retriever, cache, **DOCS)
    assert [len(chain.invoke("q", {"configurable": {"search": {"k": k}}})) for k in (1, 2, 1)] == [
        1,
        2,
        1,
    ]
    chain.invoke("q", {"metadata": {"cache_tenant": "a"}})
    with options(tenant="b"):
        chain.invoke("q")
    assert (cache.stats().hits, cache.stats().misses) == (1, 4)


async def test_a_whole_chain_streamed_or_not(store, provider, cache):
    chain = cached(
        rag(store.as_retriever(search_kwargs={"k": 1}), chat_model(provider.url)), cache, **DOCS
    )
    streamed = "".join(chain.stream("text 1"))
    plain = await chain.ainvoke("text 2")
    replayed = [chunk async for chunk in chain.astream("text 2")]
    assert (chain.invoke("text 1"), "".join(replayed), provider.calls) == (streamed, plain, 2)
    assert len(replayed) > 2
    cache.invalidate(tag="doc-1")
    assert (chain.invoke("text 1") != streamed, chain.invoke("text 2")) == (True, plain)


def test_a_chain_does_not_store_what_its_model_broke_off(store, provider, cache):
    chain = cached(rag(store.as_retriever(), chat_model(provider.url)), cache, **DOCS)
    provider.script += [Reply("Cut off in", ending=None), Reply("Filtered", ending="filter")]
    assert ["".join(chain.stream("q")), chain.invoke("q")] == ["Cut off in", "Filtered"]
    assert "number 3" in chain.invoke("q")


def test_a_function_ends_with_the_documents_it_was_built_on(store, cache, model):
    retriever = cached(store.as_retriever(search_kwargs={"k": 1}), cache, **DOCS)

    def answer():
        return cache.get_or_compute("q", lambda: retriever.invoke("text 1") and model())

    assert answer() == answer() == "answer 1"
    cache.invalidate(tag="doc-1")
    assert answer() == "answer 2"


def test_a_tool(provider, cache):
    calls = []

    @tool(response_format="content_and_artifact")
    def price(plan: str) -> tuple[str, dict]:
        """Look up a price."""
        calls.append(plan)
        return f"{plan} costs 5", {"plan": plan}

    lookup = cached(price, cache, name="prices", ttl=60, depends_on="the price list")
    assert lookup.tool_call_schema.model_json_schema() == price.tool_call_schema.model_json_schema()
    assert (
        lookup.invoke({"plan": "pro"})
        == asyncio.run(lookup.ainvoke({"plan": "pro"}))
        == "pro costs 5"
    )
    provider.script.append(Reply(tool=("price", {"plan": "pro"})))
    message = create_agent(chat_model(provider.url), [lookup]).invoke({"messages": "q"})[
        "messages"
    ][2]
    assert (message.tool_call_id, message.artifact, calls) == ("call_1", {"plan": "pro"}, ["pro"])


def test_cache_then_own_hardware_then_cloud(provider, cache):
    with Provider() as node:
        local = chat_model(node.url, model="llama")
        chain = cached(local.with_fallbacks([chat_model(provider.url)]), cache)
        at_home = chain.invoke("one").text
        assert (chain.invoke("one").text, node.calls, provider.calls) == (at_home, 1, 0)
        node.rule = lambda body: Reply(status=503)
        burst = [chain.invoke("two") for _ in range(2)]
        assert (chain.invoke("one").text, provider.calls) == (at_home, 1)
        assert burst[1].response_metadata["model_name"] == "gpt-4o-mini"
        node.rule = lambda body: Reply("Back again")
        assert chain.invoke("two").text == "Back again"
    dead = chat_model(f"http://127.0.0.1:{free_port()}").with_fallbacks([chat_model(provider.url)])
    assert cached(dead, cache).invoke("two").text == burst[0].text


def test_prompt_caching_markers_pass_through(provider, cache):
    block = {"type": "text", "text": "long context", "cache_control": {"type": "ephemeral"}}
    cached(chat_model(provider.url, "anthropic"), cache).invoke(
        [SystemMessage([block]), ("user", "q")]
    )
    assert provider.requests[0]["system"] == [block]


@pytest.mark.parametrize("within", ["a chain", "a cached retriever"])
def test_an_embedder_has_the_tenant_of_the_runs_metadata(within, provider, cache):
    store = InMemoryVectorStore.from_texts(
        ["text"], cached(embedder(provider.url, "langchain"), cache)
    )
    retriever = store.as_retriever()
    runnable = retriever | len if within == "a chain" else cached(retriever, cache, **DOCS)
    for tenant in "aba":
        runnable.invoke("q", {"metadata": {"cache_tenant": tenant}})
    assert provider.embedded == ["text", "q", "q"]
