"""A graph with a cached node does what it does without the cache."""

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.callbacks import dispatch_custom_event
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command

from langchain_tiered_cache import cached
from support.models import chat_model
from support.provider import Reply

DOCS = {"name": "docs", "ttl": 60}
THREAD = {"configurable": {"thread_id": "1"}}


def graph_of(node, **keywords):
    builder = StateGraph(MessagesState).add_node("node", node)
    return builder.add_edge(START, "node").compile(**keywords)


def remove_all(state):
    return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), AIMessage("summary")]}


def command(state) -> Command:
    return Command(goto=END, update={"messages": [AIMessage("done")]})


def chosen(state):
    return {"messages": [AIMessage("one", id="status"), AIMessage("two", id="status")]}


def chosen_uuid(state):
    return {"messages": [AIMessage("one", id="6f1c2a34-5b6d-4e7f-8a9b-0c1d2e3f4a5b")]}


@pytest.mark.parametrize("node", [remove_all, command, chosen, chosen_uuid])
@pytest.mark.parametrize("way", ["cached", "memoize"])
def test_a_result_that_steers_a_graph(node, way, cache, call):
    twin = cached(RunnableLambda(node), cache, **DOCS) if way == "cached" else cache.memoize(node)
    for _ in "12":
        plain, served = (
            call(graph_of(one), "invoke", {"messages": [AIMessage("q", id="1")]})["messages"]
            for one in (node, twin)
        )
        assert [m.content for m in served] == [m.content for m in plain]
    assert cache.stats().not_stored == {"unstorable": 2}


def writes(state):
    get_stream_writer()("progress")
    return {"messages": [AIMessage("done")]}


def test_writes_to_the_stream(cache, call):
    graph = graph_of(cached(RunnableLambda(writes), cache, **DOCS))
    call(graph, "invoke", {"messages": "q"})
    assert call(graph, "stream", {"messages": "q"}, stream_mode="custom") == ["progress"]


def test_writes_within_a_cached_subgraph(cache, call):
    graph = graph_of(cached(graph_of(writes), cache, **DOCS))
    call(graph, "invoke", {"messages": "q"})
    heard = call(graph, "stream", {"messages": "q"}, stream_mode="custom", subgraphs=True)
    assert [data for _, data in heard] == ["progress"]


def test_a_tools_writes(provider, cache, call):
    @tool
    def search(runtime: ToolRuntime) -> str:
        """Search."""
        runtime.stream_writer("progress")
        return "found"

    provider.rule = lambda body: Reply(tool=None if body["messages"][1:] else ("search", {}))
    agent = create_agent(chat_model(provider.url), [cached(search, cache, **DOCS)])
    for _ in "12":
        assert call(agent, "stream", {"messages": "q"}, stream_mode="custom") == ["progress"]


async def test_custom_events(cache):
    def step(text):
        dispatch_custom_event("progress", 1)
        return text

    chain = cached(RunnableLambda(step), cache, **DOCS)
    chain.invoke("q")
    assert "on_custom_event" in [event["event"] async for event in chain.astream_events("q")]


@pytest.mark.parametrize("name", ["openai", "responses"])
@pytest.mark.parametrize("way", ["function", "model", "chain"])
def test_one_reply_twice_in_a_thread(name, way, provider, cache, call):
    model = chat_model(provider.url, name)
    answer = {
        "function": lambda text: cache.get_or_compute(text, lambda: model.invoke(text)),
        "model": cached(model, cache).invoke,
        "chain": cached(RunnableLambda(str) | model, cache, **DOCS).invoke,
    }[way]
    graph = graph_of(lambda state: {"messages": answer("q")}, checkpointer=InMemorySaver())
    for _ in "123":
        state = call(graph, "invoke", {"messages": "q"}, THREAD)
    assert [message.type for message in state["messages"]] == ["human", "ai"] * 3
    assert provider.calls == (3 if (name, way) == ("responses", "function") else 1)


def test_a_response_is_followed_up_within_a_graph(provider, cache, call):
    model = cached(chat_model(provider.url, "responses"), cache)
    model.invoke("q")

    def node(state):
        return {"messages": model.invoke("more", previous_response_id=model.invoke("q").id)}

    call(graph_of(node), "invoke", {"messages": "q"})
    assert provider.requests[1]["previous_response_id"] == "resp_1"


def test_a_message_that_was_given_keeps_its_id(cache):
    @cache.memoize
    def extended(history):
        return [*history, AIMessage("more")]

    paid, free = (extended([AIMessage("old", id="lc_run--1")]) for _ in "12")
    assert (free[0].id, cache.stats().hits) == ("lc_run--1", 1)
    assert free[1].id is None or free[1].id != paid[1].id
