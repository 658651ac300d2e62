"""A retriever, tool or chain is keyed by all that it is seen to read, and by no more."""

import sys
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import httpx
import pytest
import redis
import requests
import sqlalchemy
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import create_retriever_tool, tool
from langchain_core.vectorstores import InMemoryVectorStore
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import get_runtime
from langgraph.types import Command, interrupt

from langchain_tiered_cache import cached, explain
from support.models import chat_model
from support.provider import Reply

DOCS = {"name": "docs", "ttl": 60}
RETRIEVER = None
USER = ContextVar("user")


@dataclass
class Context:
    user: str


@pytest.fixture
def store():
    documents = [Document(f"text {n}", id=f"doc-{n}") for n in range(4)]
    return InMemoryVectorStore.from_documents(documents, DeterministicFakeEmbedding(size=8))


@pytest.fixture
def run_tool(provider):
    """Have a checkpointed agent call a tool, and return the graph's result."""

    def rule(body):
        answered = body["messages"][-1]["role"] == "tool"
        return Reply("Done") if answered else Reply(tool=("lookup", {"topic": "x"}))

    provider.rule, saver = rule, InMemorySaver()

    def run(lookup, thread, input=None, **keywords):
        agent = create_agent(chat_model(provider.url), [lookup], checkpointer=saver)
        config = {"configurable": {"thread_id": thread}}
        return agent.invoke(input or {"messages": "q"}, config, **keywords)

    return run


def said(result):
    return result["messages"][2].content


def session(token):
    made = requests.Session()
    made.headers["Authorization"] = token
    return made


class Remote(BaseRetriever):
    api_key: str = ""
    url: str = ""
    http_client: Any = None

    def _get_relevant_documents(self, query):
        return [Document(f"{self.api_key}{self.url}{id(self.http_client)}")]


@pytest.mark.parametrize(
    "settings",
    [
        lambda secret: {"api_key": secret},
        lambda secret: {"url": f"postgresql://me:{secret}@127.0.0.1/docs"},
        lambda secret: {"http_client": httpx.Client(headers={"Authorization": secret})},
        lambda secret: {"http_client": httpx.Client(auth=("me", secret))},
        lambda secret: {"http_client": session(secret)},
        lambda secret: {"http_client": redis.Redis("127.0.0.1", password=secret)},
        lambda secret: {"http_client": sqlalchemy.create_engine(f"sqlite:///{secret}.db")},
    ],
)
def test_a_credential_chooses_the_data_and_is_not_shown(settings, cache):
    ours, theirs = (cached(Remote(**settings(s)), cache, **DOCS) for s in ("hush-1", "hush-2"))
    assert ours.invoke("q") == ours.invoke("q") != theirs.invoke("q")
    assert cache.stats().hits == 1
    difference = explain(ours, "q").diff(explain(theirs, "q"))
    assert difference and "hush" not in str([difference, explain(ours, "q").parts])


def test_a_stores_own_settings(cache):
    class Scoped(InMemoryVectorStore):
        def similarity_search(self, query, **keywords):
            return [Document(self.scope["team"])]

    for team in "aba":
        scoped = Scoped(DeterministicFakeEmbedding(size=8))
        scoped.scope = {"team": team}
        assert cached(scoped.as_retriever(), cache, **DOCS).invoke("q") == [Document(team)]
    assert cache.stats().hits == 1


def search(query):
    return RETRIEVER.invoke(query)


def test_a_retriever_reached_through_a_global_and_a_helper(store, cache, monkeypatch):
    chain = cached(RunnableLambda(lambda query: len(search(query))), cache, **DOCS)
    memoized = cache.memoize(lambda query: len(search(query)))
    for k in (1, 2, 1):
        retriever = store.as_retriever(search_kwargs={"k": k})
        monkeypatch.setattr(sys.modules[__name__], "RETRIEVER", retriever)
        assert chain.invoke("q") == memoized("q") == k
    assert cache.stats().hits == 2


def test_a_retriever_tool_follows_its_retriever_and_its_documents(store, cache):
    retriever = store.as_retriever(search_kwargs={"k": 1})
    lookup = cached(create_retriever_tool(retriever, "lookup", "Search."), cache, **DOCS)
    assert lookup.invoke("text 1") == lookup.invoke("text 1") == "text 1"
    store.add_documents([Document("text 1, revised", id="doc-1")])
    cache.invalidate(tag="doc-1")
    assert lookup.invoke("text 1") != "text 1"
    retriever.search_kwargs["k"] = 3
    assert lookup.invoke("text 1").count("text") == 3
    assert cache.stats().hits == 1


def test_a_context_variable(cache):
    chain = cached(RunnableLambda(lambda _: USER.get()), cache, **DOCS)
    for user in "aba":
        USER.set(user)
        assert chain.invoke("q") == user
    assert cache.stats().hits == 1


def test_metadata_counts_only_if_the_code_reads_it(cache):
    class ByTeam(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            return [Document(run_manager.metadata["team"])]

    readers = [RunnableLambda(lambda _, config: [Document(config["metadata"]["team"])]), ByTeam()]
    for team in "aba":
        config = {"metadata": {"team": team}}
        for reader in readers:
            assert cached(reader, cache, **DOCS).invoke("q", config) == [Document(team)]
        cached(Remote(), cache, **DOCS).invoke("q", config)
    assert cache.stats().hits == 1 + 1 + 2


def by_function(topic: str) -> str:
    """Look something up."""
    return get_runtime().context.user


def by_argument(topic: str, runtime: ToolRuntime[Context, dict]) -> str:
    """Look something up."""
    return runtime.context.user


@pytest.mark.parametrize("function", [by_function, by_argument])
def test_a_tool_is_shared_between_threads_but_not_contexts(function, run_tool, cache):
    lookup = cached(tool("lookup")(function), cache, **DOCS)
    users = [said(run_tool(lookup, str(n), context=Context(u))) for n, u in enumerate("aba")]
    assert (users, cache.stats().hits) == (["a", "b", "a"], 1)


def test_a_tool_that_reads_its_thread(run_tool, cache):
    @tool
    def lookup(topic: str, config: RunnableConfig) -> str:
        """Look something up."""
        return config["configurable"]["thread_id"]

    assert [said(run_tool(cached(lookup, cache, **DOCS), thread)) for thread in "ab"] == ["a", "b"]


def test_a_tool_asks_each_time_it_is_run(run_tool, cache):
    @tool
    def lookup(topic: str) -> str:
        """Look something up."""
        return interrupt("May I?")

    asking = cached(lookup, cache, **DOCS)
    for thread, answer in [("a", "yes"), ("b", "no")]:
        assert "__interrupt__" in run_tool(asking, thread)
        assert said(run_tool(asking, thread, Command(resume=answer))) == answer


def test_a_subgraph_asks_each_time_it_is_run(cache):
    def graph(node, **keywords):
        return (
            StateGraph(MessagesState).add_node("n", node).add_edge(START, "n").compile(**keywords)
        )

    inner = graph(lambda state: {"messages": [("ai", interrupt("May I?"))]})
    outer = graph(cached(inner, cache, **DOCS), checkpointer=InMemorySaver())
    for thread, answer in [("a", "yes"), ("b", "no")]:
        config = {"configurable": {"thread_id": thread}}
        assert "__interrupt__" in outer.invoke({"messages": "q"}, config)
        assert outer.invoke(Command(resume=answer), config)["messages"][-1].content == answer


def test_a_graph_that_keeps_its_context_under_another_name(cache):
    chain = cached(RunnableLambda(str.strip), cache, **DOCS)
    chain.invoke("q", {"configurable": {"__pregel_read": None, "__pregel_moved": Context("a")}})
    assert cache.stats().bypasses == {"unidentified": 1}
