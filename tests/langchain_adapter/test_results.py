"""What a cached chain, agent or tool gives back on a hit."""

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.documents import Document
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import ConfigurableField, RunnableLambda, RunnablePassthrough
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic import BaseModel

from langchain_tiered_cache import cached, explain
from support.doubles import entries_in
from support.models import chat_model
from support.provider import Reply
from tiered_cache import Cache, MemoryTier, options
from tiered_cache._storage.entry import Envelope

DOCS = {"name": "docs", "ttl": 60}
SECRET = "what my doctor said"


class City(BaseModel):
    name: str


class Numbered(BaseRetriever):
    k: int = 1

    def _get_relevant_documents(self, query):
        return [Document(str(n)) for n in range(self.k)]


def payloads(tier):
    return [Envelope({}).read_entry(blob).payload for blob in entries_in(tier).values()]


@pytest.fixture
def chain(provider):
    return RunnableLambda(str.strip) | chat_model(provider.url) | StrOutputParser()


@pytest.mark.parametrize(
    "given",
    [
        lambda: SECRET,
        lambda: [HumanMessage(SECRET)],
        lambda: [{"role": "user", "content": [{"type": "text", "text": SECRET}]}],
    ],
)
def test_an_agent_is_stored_at_once_and_without_its_input(given, provider):
    cache = Cache(tiers=[tier := MemoryTier()])
    paid, free = (
        cached(create_agent(chat_model(provider.url)), cache, **DOCS).invoke({"messages": given()})
        for _ in range(2)
    )
    assert provider.calls == 1
    assert [(m.type, m.content) for m in free["messages"]] == [
        (m.type, m.content) for m in paid["messages"]
    ]
    assert all(message.id for message in free["messages"])
    assert not any(b"doctor" in payload for payload in payloads(tier))


def test_a_question_passed_through_is_not_stored(chain):
    cache = Cache(tiers=[tier := MemoryTier()])
    whole = cached(
        RunnablePassthrough.assign(answer=(lambda given: given["question"]) | chain), cache, **DOCS
    )
    streamed = list(whole.stream({"question": SECRET}))
    answer = "".join(chunk.get("answer", "") for chunk in streamed)
    assert whole.invoke({"question": SECRET}) == {"question": SECRET, "answer": answer}
    assert [b"doctor" in payload for payload in payloads(tier)] == [False]


def test_an_agent_as_a_node_does_not_repeat_the_question(provider, cache):
    node = cached(create_agent(chat_model(provider.url)), cache, **DOCS)
    graph = StateGraph(MessagesState).add_node("n", node).add_edge(START, "n").compile()
    for _ in range(2):
        assert [m.type for m in graph.invoke({"messages": "q"})["messages"]] == ["human", "ai"]
    assert provider.calls == 1


def test_results_of_the_users_own_classes(provider, cache):
    @tool
    def capital(country: str) -> City:
        """Look up a capital."""
        return City(name="Oslo")

    provider.rule = lambda body: Reply(tool=("City", {"name": "Oslo"}))
    agent = create_agent(chat_model(provider.url), response_format=ToolStrategy(City))
    for _ in range(2):
        assert cached(capital, cache, **DOCS).invoke("Norway") == City(name="Oslo")
        result = cached(agent, cache, **DOCS).invoke({"messages": "q"})
        assert result["structured_response"] == City(name="Oslo")
    assert cache.stats().hits == 2


def test_a_tool_does_not_store_a_filtered_reply(chain, provider, cache):
    @tool
    def ask(question: str) -> str:
        """Ask the model."""
        return chain.invoke(question)

    provider.script.append(Reply("Filtered", ending="filter"))
    answers = [cached(ask, cache, **DOCS).invoke("q") for _ in range(3)]
    assert answers[0] == "Filtered" != answers[1] == answers[2]


async def test_a_hit_has_stream_events(chain, cache):
    whole = cached(chain, cache, **DOCS)
    answer = whole.invoke("q")
    events = [event async for event in whole.astream_events("q")]
    assert (events[0]["event"], events[-1]["data"]["output"]) == ("on_chain_start", answer)
    assert "".join(event["data"]["chunk"] for event in events[1:-1]) == answer


def test_a_parsers_partial_stream_is_not_served_as_its_result(provider, cache):
    whole = cached(chat_model(provider.url) | JsonOutputParser(), cache, **DOCS)
    provider.rule = lambda body: Reply('{"a":1,"b": oops')
    assert list(whole.stream("q")) == [{"a": 1}]
    provider.rule = lambda body: Reply('{"a": 1, "b": 2}')
    assert whole.invoke("q") == {"a": 1, "b": 2}


def test_a_result_that_a_later_parser_rejects_is_erased(chain, provider, cache):
    parsed = cached(chain, cache, **DOCS) | JsonOutputParser()
    provider.script += [Reply("Not JSON"), Reply("[1]")]
    with pytest.raises(OutputParserException):
        parsed.invoke("q")
    assert parsed.invoke("q") == parsed.invoke("q") == [1]


def test_a_stream_keeps_the_tenant_that_asked_for_it(provider, cache):
    inner = RunnableLambda(str.strip) | cached(chat_model(provider.url), cache)
    whole, streams = cached(inner | StrOutputParser(), cache, **DOCS), []
    for tenant in "aba":
        with options(tenant=tenant):
            streams.append(whole.stream("q"))
    first, second, third = map("".join, streams)
    assert first == third != second


def test_fields_made_configurable_after_caching(cache):
    retriever = cached(Numbered(), cache, **DOCS).configurable_fields(k=ConfigurableField("k"))
    assert [len(retriever.invoke("q", {"configurable": {"k": k}})) for k in (2, 3, 2)] == [2, 3, 2]
    assert cache.stats().hits == 1


async def test_a_retriever_that_works_in_invoke(cache):
    class Ensemble(Numbered):
        def invoke(self, input, config=None, **keywords):
            return Numbered(k=self.k).invoke(input, config) * 2

    retriever = cached(Ensemble(), cache, **DOCS)
    assert retriever.invoke("q") == await retriever.ainvoke("q") == [Document("0")] * 2
    assert isinstance(retriever, Ensemble)
    assert explain(retriever, "q").held_by == ["memory"]


def test_a_hit_has_the_callers_own_ids(cache):
    @tool
    def capital(country: str) -> str:
        """Look up a capital."""
        return "Oslo"

    def edit(state):
        first, second, _ = state["messages"]
        return {"messages": [RemoveMessage(first.id), HumanMessage("[hidden]", id=second.id)]}

    graph = StateGraph(MessagesState).add_sequence(
        [
            ("edit", cached(RunnableLambda(edit), cache, **DOCS)),
            ("tools", cached(ToolNode([capital]), cache, **DOCS)),
        ]
    )
    graph = graph.add_edge(START, "edit").compile()
    for id in "AB":
        call = {"name": "capital", "args": {"country": "Norway"}, "id": id}
        given = ["one", SECRET, AIMessage("", tool_calls=[call])]
        messages = graph.invoke({"messages": given})["messages"]
        assert [m.content for m in messages] == ["[hidden]", "", "Oslo"]
        assert messages[-1].tool_call_id == id
    assert cache.stats().hits == 1  # the tools: a result that removes a message is not stored


def test_a_callback_is_no_setting(chain, provider, cache):
    counted = chain.with_config(callbacks=[UsageMetadataCallbackHandler()])
    assert len({cached(counted, cache, **DOCS).invoke("q") for _ in range(2)}) == 1


def test_an_agent_keeps_its_graph_and_schema(provider, cache):
    agent = create_agent(chat_model(provider.url))
    twin = cached(agent, cache, **DOCS)
    assert twin.get_graph().nodes.keys() == agent.get_graph().nodes.keys()
    assert "messages" in twin.get_output_jsonschema()["properties"]
