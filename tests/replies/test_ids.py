"""Ids that must be unique are new on a hit, and those that the provider keeps still work."""

import re
import time
from dataclasses import dataclass, field
from uuid import UUID, uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.globals import set_llm_cache
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from llama_index.core import PromptTemplate
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool
from pydantic import BaseModel, Field

import llamaindex_tiered_cache
from langchain_tiered_cache import TieredCache, cached
from support.models import chat_model, index_llm
from support.provider import Reply
from support.sdks import SDKS, dumped
from tiered_cache import Cache, Policy
from tiered_cache._storage.ids import fresh_id

pytestmark = pytest.mark.slow  # it builds each provider's client many times

DOCS = {"name": "docs", "ttl": 60}
WEATHER = ("weather", {"city": "Oslo"})


def weather(city: str) -> str:
    """Look up the weather."""
    return "sunny"


@pytest.mark.parametrize(
    ("id", "shape"),
    [
        ("call_Zx81bQ0aLm3Tt7Yp2Wc9Rk4d", "call_[0-9A-Za-z]{24}"),
        ("toolu_bdrk_01Zx81bQ0aLm3Tt7Yp2Wc9Rk", "toolu_bdrk_01[0-9A-Za-z]{22}"),
        ("tooluse_Zx81b-0aLm3Tt7Yp2W_9Rk", "tooluse_[0-9A-Za-z]{22}"),
        ("D681PevKs", "[0-9A-Za-z]{9}"),
        ("chatcmpl-tool-" + "0f" * 16, "chatcmpl-tool-[0-9a-f]{32}"),
        (str(UUID(int=1)), "[0-9a-f-]{36}"),
        ("call_1", r"call_\d{24}"),
    ],
)
def test_a_fresh_id_has_the_providers_shape(id, shape):
    ids = {fresh_id(id) for _ in range(20)}
    assert len(ids) == 20
    assert all(re.fullmatch(shape, one) for one in ids)


@pytest.mark.parametrize(
    ("name", "version"),
    [
        *((name, None) for name in ("openai", "responses", "anthropic", "bedrock", "ollama")),
        ("anthropic", "v1"),
        ("responses", "v1"),
        ("responses", "v0"),
    ],
)
def test_langchain_tool_calls(name, version, provider, cache, ask):
    provider.script.append(Reply(tool=WEATHER))
    model = cached(chat_model(provider.url, name, output_version=version), cache)
    model, ids = model.bind_tools([weather]), []
    for _ in range(3):
        reply = ask(model, "q")
        assert not any(f"'{id}'" in repr(reply) for id in ids)
        ids.append(reply.tool_calls[0]["id"])
        ask(model, [HumanMessage("q"), reply, ToolMessage("sunny", tool_call_id=ids[-1])])
    assert provider.calls == 2


@pytest.mark.parametrize("name", ["openai", "responses", "anthropic", "bedrock"])
def test_llamaindex_tool_calls(name, provider, cache, chat):
    provider.script.append(Reply(tool=WEATHER))
    llm, ids = llamaindex_tiered_cache.cached(index_llm(provider.url, name), cache), []
    for _ in range(3):
        reply = chat(llm, [FunctionTool.from_defaults(weather)], "q", method="chat_with_tools")
        assert not any(f"'{id}'" in repr(reply) for id in ids)
        ids.append(llm.get_tool_calls_from_response(reply)[0].tool_id)
        result = ChatMessage("sunny", role="tool", additional_kwargs={"tool_call_id": ids[-1]})
        chat(llm, [ChatMessage("q"), reply.message, result])
    assert provider.calls == 2


def test_a_call_that_gemini_signed_keeps_its_id(provider, cache, ask):
    provider.script.append(Reply(tool=WEATHER))
    model = cached(chat_model(provider.url, "gemini"), cache).bind_tools([weather])
    assert ask(model, "q").tool_calls == ask(model, "q").tool_calls


@pytest.mark.parametrize("name", ["chat", "anthropic", "bedrock"])
@pytest.mark.parametrize("form", [lambda reply: reply, dumped])
def test_an_sdks_tool_calls(name, form, provider, cache):
    provider.script.append(Reply(tool=WEATHER))
    results = [
        cache.get_or_compute("q", lambda: {"all": [form(SDKS[name](provider.url))]}) for _ in "123"
    ]
    ids = {re.search(r"(call|toolu|use)_\d+", repr(result))[0] for result in results}
    assert (len(ids), provider.calls) == (3, 1)


def test_a_cached_agents_calls_and_results_agree(provider, cache, call):
    provider.rule = lambda body: Reply(tool=None if body["messages"][1:] else WEATHER)
    agent = create_agent(chat_model(provider.url), [weather])
    call(agent, "invoke", {"messages": "q"})  # its tools finish setting themselves up
    agent, ids = cached(agent, cache, **DOCS), []
    for _ in range(3):
        messages = call(agent, "invoke", {"messages": "q"})["messages"]
        assert messages[1].tool_calls[0]["id"] == messages[2].tool_call_id
        ids += [messages[2].tool_call_id, *(message.id for message in messages)]
    assert (len(set(ids) - {None}), provider.calls) == (15, 4)


class Line(BaseModel):
    text: str
    id: UUID = Field(default_factory=uuid4)


class Ticket(BaseModel):
    """A ticket."""

    lines: list[Line]
    id: str = Field(default_factory=lambda: uuid4().hex)
    labels: list[str] = Field(default_factory=list)


def ticket(body):
    filled = {"lines": [{"text": "a"}, {"text": "b", "id": str(UUID(int=1))}]}
    as_tool = body.get("tools")
    return Reply(tool=("Ticket", filled)) if as_tool else Reply(repr(filled).replace("'", '"'))


def assert_only_the_unfilled_differ(tickets, provider):
    assert len({one.id for one in tickets}) == len({one.lines[0].id for one in tickets}) == 3
    assert {one.lines[1].id for one in tickets} == {UUID(int=1)}
    assert provider.calls == 1


@pytest.mark.parametrize("name", ["openai", "responses", "anthropic"])
@pytest.mark.parametrize("keywords", [{}, DOCS], ids=["model", "chain"])
def test_generated_fields_in_langchain(name, keywords, provider, cache, call):
    provider.rule = ticket
    model = cached(chat_model(provider.url, name).with_structured_output(Ticket), cache, **keywords)
    assert_only_the_unfilled_differ([call(model, "invoke", "q") for _ in "123"], provider)


def test_generated_fields_in_an_agents_answer(provider, cache):
    provider.rule = ticket
    agent = create_agent(chat_model(provider.url), response_format=ToolStrategy(Ticket))
    results = [cached(agent, cache, **DOCS).invoke({"messages": "q"}) for _ in "123"]
    assert_only_the_unfilled_differ([one["structured_response"] for one in results], provider)


@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_generated_fields_in_llamaindex(name, provider, cache, call):
    provider.rule = ticket
    llm = llamaindex_tiered_cache.cached(index_llm(provider.url, name), cache)
    tickets = [call(llm, "structured_predict", Ticket, PromptTemplate("q")) for _ in "123"]
    assert_only_the_unfilled_differ(tickets, provider)


@dataclass
class Row:
    id: UUID = field(default_factory=uuid4)


@pytest.mark.parametrize(
    ("kept", "hits"), [(Line(text="a"), 0), (Line(text="a", id=uuid4()), 1), (Row(), 1)]
)
def test_an_object_that_was_looked_up_keeps_its_id(kept, hits, cache):
    for _ in "12":
        assert cache.get_or_compute("q", lambda: kept, returns=type(kept)) == kept
    assert cache.stats().hits == hits


@pytest.mark.parametrize("hook", [False, True])
def test_a_response_is_followed_up_after_a_hit(hook, provider, cache, ask):
    provider.script.append(Reply(tool=WEATHER))
    model = cached(chat_model(provider.url, "responses"), cache)
    ask(model, "q")
    if hook:
        set_llm_cache(TieredCache(cache))
        model = chat_model(provider.url, "responses")
    hit = model.invoke("q") if hook else ask(model, "q")
    results = [ToolMessage("sunny", tool_call_id=(id := hit.tool_calls[0]["id"]))]
    (type(model).invoke if hook else ask)(model, results, previous_response_id=hit.id)
    _, sent = provider.requests
    assert (sent["previous_response_id"], sent["input"][0]["call_id"]) == ("resp_1", "call_1")
    assert results[0].tool_call_id == id != "call_1"


def test_and_in_llamaindex(provider, cache, chat):
    provider.script.append(Reply(tool=WEATHER))
    llm = llamaindex_tiered_cache.cached(index_llm(provider.url, "responses"), cache)
    hit = [chat(llm, [ChatMessage("q")]) for _ in "12"][1]
    id = llm.get_tool_calls_from_response(hit)[0].tool_id
    result = ChatMessage("sunny", role="tool", additional_kwargs={"tool_call_id": id})
    chat(llm, [result], previous_response_id=getattr(hit.raw, "response", hit.raw).id)
    _, sent = provider.requests
    assert (sent["previous_response_id"], sent["input"][0]["call_id"]) == ("resp_1", "call_1")


def test_an_sdks_response_keeps_the_ids_that_the_provider_knows(provider, cache):
    provider.script.append(Reply(tool=WEATHER))
    for _ in "12":
        response = cache.get_or_compute("q", lambda: SDKS["responses"](provider.url))
        assert (response.id, response.output[0].call_id) == ("resp_1", "call_1")


def test_a_response_ends_when_the_provider_forgets_it(provider, clock):
    model = cached(chat_model(provider.url, "responses"), Cache(ttl=None, clock=clock))
    for days, id in ((0, "resp_1"), (29, "resp_1"), (2, "resp_2")):
        clock.advance(days * 86400)
        assert model.invoke("q").id == id


def with_audio(sent):
    audio = {"id": "audio_1", "data": "AA==", "transcript": "Hi", "expires_at": int(time.time())}
    sent["choices"][0]["message"]["audio"] = audio | {"expires_at": audio["expires_at"] + 100}


def with_reasoning(sent):
    sent["output"].insert(0, {"type": "reasoning", "id": "rs_1", "summary": []})


def test_a_reply_ends_with_its_audio(provider, clock):
    provider.rule = lambda body: Reply(edit=with_audio)
    model = cached(chat_model(provider.url), Cache(clock=clock))
    for seconds, calls in ((0, 1), (50, 1), (60, 2)):
        clock.advance(seconds)
        model.invoke("q")
        assert provider.calls == calls


@pytest.mark.parametrize(
    ("name", "edit", "calls"),
    [("openai", None, 1), ("openai", with_audio, 2), ("responses", with_reasoning, 2)],
)
@pytest.mark.parametrize("framework", ["langchain", "llamaindex"])
def test_another_account_gets_only_what_it_can_follow_up(name, edit, calls, framework, provider):
    provider.rule = lambda body: Reply(edit=edit)
    cache = Cache(policy=Policy(share_across_keys=True))
    for key in ("one", "one", "two", "two"):
        if framework == "langchain":
            cached(chat_model(provider.url, name, api_key=key), cache).invoke("q")
        else:
            llm = index_llm(provider.url, name, api_key=key)
            llamaindex_tiered_cache.cached(llm, cache).chat([ChatMessage("q")])
    assert provider.calls == calls


def test_reasoning_is_not_stored_where_the_account_is_unknown(provider, cache):
    provider.rule = lambda body: Reply(edit=with_reasoning)
    cache.get_or_compute("q", lambda: SDKS["responses"](provider.url))
    cached(RunnableLambda(str) | chat_model(provider.url, "responses"), cache, **DOCS).invoke("q")
    assert cache.stats().not_stored == {"server_state": 2}
