import pytest
from llama_index.core import Document, MockEmbedding, Settings, VectorStoreIndex
from llama_index.core.base.response.schema import AsyncStreamingResponse, StreamingResponse
from llama_index.core.llms import MockLLM
from llama_index.core.postprocessor import SimilarityPostprocessor
from llama_index.core.query_engine import RetrieverQueryEngine, RouterQueryEngine
from llama_index.core.selectors import LLMSingleSelector
from llama_index.core.tools import FunctionTool, QueryEngineTool, RetrieverTool
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from pydantic import BaseModel

from llamaindex_tiered_cache import cached, explain
from support.models import embedder, index_llm
from support.provider import Reply
from tiered_cache import ConfigurationError

DOCS = {"name": "docs", "ttl": 60}


@pytest.fixture
def index(provider, monkeypatch):
    monkeypatch.setattr(Settings, "_llm", index_llm(provider.url))
    monkeypatch.setattr(Settings, "_embed_model", MockEmbedding(4))
    documents = [Document(text=f"text {n}", id_=f"doc-{n}", metadata={"n": n}) for n in range(6)]
    return VectorStoreIndex.from_documents(
        documents, embed_model=embedder(provider.url, "llamaindex")
    )


def only(n):
    return MetadataFilters(filters=[MetadataFilter(key="n", value=n)])


def test_a_name_and_a_lifetime_are_required(index, cache):
    with pytest.raises(ConfigurationError, match="a name and a lifetime"):
        cached(index.as_query_engine(), cache, name="docs")


async def test_nodes_and_scores_survive_and_settings_are_kept_apart(index, cache):
    settings = [
        {"similarity_top_k": 1},
        {"similarity_top_k": 3},
        {"filters": only(1)},
        {"filters": only(2)},
    ]
    for given in settings:
        expected = index.as_retriever(**given).retrieve("q")
        assert cached(index.as_retriever(**given), cache, **DOCS).retrieve("q") == expected
        assert await cached(index.as_retriever(**given), cache, **DOCS).aretrieve("q") == expected
    assert (cache.stats().hits, cache.stats().misses) == (4, 4)


def test_query_engines_set_up_differently_never_share(index, cache, provider):
    settings = [
        {},
        {"similarity_top_k": 3},
        {"filters": only(1)},
        {"response_mode": "tree_summarize"},
        {"llm": index_llm(provider.url, model="gpt-4o")},
        {"node_postprocessors": [SimilarityPostprocessor(similarity_cutoff=-1)]},
    ]
    for given in settings * 2:
        cached(index.as_query_engine(**given), cache, **DOCS).query("q")
    assert provider.calls == cache.stats().hits == len(settings)


def test_a_hit_skips_retrieval_and_a_document_drops_exactly_its_answers(index, cache, provider):
    engines = [cached(index.as_query_engine(filters=only(n)), cache, **DOCS) for n in (1, 2)]
    paid = [engine.query("q") for engine in engines]
    provider.embedded.clear()
    free = engines[0].query("q")
    assert isinstance(engines[0], RetrieverQueryEngine)
    assert (free.response, free.source_nodes) == (paid[0].response, paid[0].source_nodes)
    assert (free.metadata["tiered_cache"]["tier"], provider.embedded) == ("memory", [])
    cache.invalidate(tag="doc-1")
    assert [explain(engine, "q").tiers["memory"] for engine in engines] == ["invalidated", "held"]


async def test_streaming_answers(index, cache, provider):
    engine = cached(index.as_query_engine(streaming=True), cache, **DOCS)
    provider.script.append(Reply("Cut off in", ending=None))
    assert str(engine.query("q")) == "Cut off in"
    paid, free = engine.query("q").get_response(), engine.query("q")
    assert type(free) is StreamingResponse
    assert (str(free), free.source_nodes) == (paid.response, paid.source_nodes)
    for question in ("q", "r", "r"):
        response = await engine.aquery(question)
        assert type(response) is AsyncStreamingResponse
        assert len([token async for token in response.async_response_gen()]) > 2
    assert provider.calls == 3


def test_a_structured_answer(index, cache, provider):
    class City(BaseModel):
        name: str

    provider.rule = lambda body: Reply('{"name": "Oslo"}')
    for _ in range(2):
        engine = cached(index.as_query_engine(output_cls=City), cache, **DOCS)
        assert engine.query("q").response == City(name="Oslo")
    assert provider.calls == 1


async def test_a_tool(cache):
    calls = []

    def price(plan: str) -> str:
        """Look up a price."""
        calls.append(plan)
        return f"{plan} costs 5"

    lookup = cached(
        FunctionTool.from_defaults(price), cache, name="prices", ttl=60, depends_on="the price list"
    )
    assert lookup(plan="pro") == await lookup.acall(plan="pro") == lookup.call(plan="pro")
    assert (lookup(plan="free").content, calls) == ("free costs 5", ["pro", "free"])


def test_streaming_and_plain_engines_each_keep_their_type(index, cache):
    for streaming in (True, False, True, False):
        response = cached(index.as_query_engine(streaming=streaming), cache, **DOCS).query("q")
        assert isinstance(response, StreamingResponse) is streaming
        assert "answer" in str(response)
    assert cache.stats().hits == 2


@pytest.mark.parametrize("kind", ["engine", "retriever", "function"])
def test_a_tools_hit_is_its_output_until_its_document_changes(kind, index, cache):
    retriever = index.as_retriever(filters=only(1))

    def search(input: str, limit: int = 1) -> str:
        """Search."""
        return retriever.retrieve(input)[limit - 1].text

    lookup = cached(
        {
            "engine": QueryEngineTool.from_defaults(index.as_query_engine(filters=only(1))),
            "retriever": RetrieverTool.from_defaults(retriever),
            "function": FunctionTool.from_defaults(search, partial_params={"limit": 1}),
        }[kind],
        cache,
        **DOCS,
    )
    paid, free = lookup(input="q"), lookup(input="q")
    assert (free.content, free.raw_input) == (paid.content, paid.raw_input)
    cache.invalidate(tag="doc-1")
    lookup(input="q")
    assert (cache.stats().hits, cache.stats().misses) == (1, 2)


def test_a_tool_does_not_store_a_filtered_or_empty_answer(index, cache, provider):
    provider.rule = lambda body: Reply("Filtered", ending="filter")
    for number in (1, 1, 99, 99):
        engine = index.as_query_engine(filters=only(number))
        cached(QueryEngineTool.from_defaults(engine), cache, **DOCS)("q")
    assert (cache.stats().hits, cache.stats().misses) == (0, 4)


def test_a_router(index, cache, provider):
    tools = [QueryEngineTool.from_defaults(index.as_query_engine(filters=only(n))) for n in (1, 2)]
    provider.script.append(Reply('[{"choice": 2, "reason": "It fits."}]'))
    router = RouterQueryEngine(LLMSingleSelector.from_defaults(), tools)
    paid, free = (cached(router, cache, **DOCS).query("q") for _ in range(2))
    assert free.metadata["selector_result"] == paid.metadata["selector_result"]
    assert provider.calls == 2


def test_a_private_name_that_has_moved_is_an_explained_miss(index, cache, monkeypatch):
    @cache.memoize
    def ask(question):
        return str(index.as_query_engine().query(question))

    monkeypatch.delattr(Settings, "_llm")
    monkeypatch.delattr(type(Settings), "_llm")
    monkeypatch.setattr(type(Settings), "llm", MockLLM())
    assert ask("q") == ask("q")
    assert cache.stats().bypasses == {"unidentified": 2}
