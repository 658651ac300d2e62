"""A result never holds a document that its store does not."""

import sqlite3

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_core.vectorstores import InMemoryVectorStore
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from llama_index.core import Document as Page
from llama_index.core import MockEmbedding, SummaryIndex, VectorStoreIndex

import llamaindex_tiered_cache
from langchain_tiered_cache import cached

DOCS = {"name": "docs", "ttl": 60}


def store_of(*texts, ids=True):
    documents = [Document(t, id=f"doc-{n}" if ids else None) for n, t in enumerate(texts)]
    return InMemoryVectorStore.from_documents(documents, DeterministicFakeEmbedding(size=8))


def index_of(*texts, kind=VectorStoreIndex):
    pages = [Page(text=text, id_=f"doc-{n}") for n, text in enumerate(texts)]
    return kind.from_documents(pages, embed_model=MockEmbedding(4))


def texts(found):
    return sorted(getattr(one, "page_content", None) or one.text for one in found)


@pytest.mark.parametrize("chained", [False, True])
def test_two_uploads_under_one_name(chained, cache):
    for upload in ("mine", "mine", "yours"):
        retriever = store_of(upload).as_retriever()
        runnable = retriever | texts if chained else retriever
        found = cached(runnable, cache, **DOCS).invoke("q")
        assert (found if chained else texts(found)) == [upload]
    assert cache.stats().hits == 1


@pytest.mark.parametrize("kind", [VectorStoreIndex, SummaryIndex])
def test_two_indexes_and_a_deleted_document(kind, cache):
    for upload in ("mine", "yours"):
        index = index_of(upload, "other", kind=kind)
        retriever = llamaindex_tiered_cache.cached(index.as_retriever(), cache, **DOCS)
        assert texts(retriever.retrieve("q")) == texts(retriever.retrieve("q"))
        assert upload in texts(retriever.retrieve("q"))
    index.delete_ref_doc("doc-0")
    assert texts(retriever.retrieve("q")) == ["other"]
    assert cache.stats().hits == 4


def test_a_document_is_deleted_changed_or_added(cache):
    store = store_of("one", "two")
    retriever = cached(store.as_retriever(), cache, **DOCS)
    for change in (
        lambda: None,
        lambda: store.delete(["doc-0"]),
        lambda: store.add_texts(["changed"], ids=["doc-1"]),
        lambda: store.add_texts(["new"]),
    ):
        change()
        assert retriever.invoke("q") == retriever.invoke("q") == store.similarity_search("q")
    assert cache.stats().hits == 4


def test_the_same_text_indexed_again_hits_with_its_new_ids(cache):
    for _ in range(2):
        store, index = store_of("one", "two", ids=False), index_of("one")
        assert cached(store.as_retriever(), cache, **DOCS).invoke("q") == store.similarity_search(
            "q"
        )
        retriever = index.as_retriever()
        found = llamaindex_tiered_cache.cached(retriever, cache, **DOCS).retrieve("q")
        assert found == retriever.retrieve("q")
    assert cache.stats().hits == 2


def test_a_hit_looks_up_only_the_documents_that_it_cites(cache):
    class Watched(dict):
        def __getitem__(self, id):
            looked_up.append(id)
            return super().__getitem__(id)

    looked_up, store = [], store_of(*map(str, range(500)))
    store.store = Watched(store.store)
    retriever = cached(store.as_retriever(search_kwargs={"k": 2}), cache, **DOCS)
    found = retriever.invoke("q")
    looked_up.clear()
    assert retriever.invoke("q") == found
    assert (looked_up, cache.stats().hits) == ([document.id for document in found], 1)


def test_a_retriever_that_holds_its_documents(cache):
    class Listed(BaseRetriever):
        documents: list

        def _get_relevant_documents(self, query):
            return self.documents

    for upload in ("mine", "yours"):
        found = cached(Listed(documents=[Document(upload)]), cache, **DOCS).invoke("q")
        assert texts(found) == [upload]


@pytest.mark.parametrize("way", ["function", "tool"])
def test_code_that_searches_a_store_itself(way, cache):
    store = store_of("old")

    def search(query: str) -> str:
        """Search."""
        return store.similarity_search(query)[0].page_content

    ask = cache.memoize(search) if way == "function" else cached(tool(search), cache, **DOCS).invoke
    assert [ask("q"), ask("q")] == ["old", "old"]
    store.add_texts(["new"], ids=["doc-0"])
    assert ask("q") == "new"
    cache.invalidate(tag="doc-0")
    ask("q")
    assert (cache.stats().hits, cache.stats().misses) == (1, 3)


def test_two_connections_under_one_name(cache):
    def lookup_in(owner):
        connection = sqlite3.connect(":memory:")
        connection.execute("CREATE TABLE t AS SELECT ? AS owner", [owner])

        @tool
        def lookup(topic: str) -> str:
            """Look something up."""
            return connection.execute("SELECT owner FROM t").fetchone()[0]

        return cached(lookup, cache, **DOCS)

    assert [lookup_in(owner).invoke("q") for owner in "ab"] == ["a", "b"]


def test_code_is_keyed_by_every_field_of_a_message(cache):
    @tool
    def total(runtime: ToolRuntime) -> int:
        """Add up the last result."""
        return sum(runtime.state["messages"][0].artifact)

    node = ToolNode([cached(total, cache, **DOCS)])
    graph = StateGraph(MessagesState).add_node("n", node).add_edge(START, "n").compile()
    direct = cached(RunnableLambda(lambda message: sum(message.artifact)), cache, **DOCS)
    for numbers in ([1, 2], [100, 200], [1, 2]):
        result = ToolMessage("done", tool_call_id="0", artifact=numbers, id="r")
        call = AIMessage("", tool_calls=[{"name": "total", "args": {}, "id": "1"}], id="c")
        last = graph.invoke({"messages": [result, call]})["messages"][-1]
        assert int(last.content) == direct.invoke(result) == sum(numbers)
    assert cache.stats().hits == 2


def test_two_stores_that_share_the_cited_document(cache):
    for own in ("mine", "q"):
        retriever = store_of("welcome", own).as_retriever(search_kwargs={"k": 1})
        for question in ("welcome", "q"):
            found = cached(retriever, cache, **DOCS).invoke(question)
            assert found == retriever.invoke(question)
    assert cache.stats().hits == 0


def test_a_store_that_gains_one_document_and_loses_another(cache):
    store = store_of("first", "second")
    retriever = store.as_retriever(search_kwargs={"k": 1})
    ours = cached(retriever, cache, **DOCS)
    [cited] = ours.invoke("q")
    store.delete([id for id in store.store if id != cited.id])
    store.add_texts(["q"], ids=["better"])
    assert texts(ours.invoke("q")) == texts(retriever.invoke("q")) == ["q"]
