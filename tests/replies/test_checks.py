"""Every path refuses the same replies, and stores no header or echo."""

import contextlib

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from llama_index.core import Document, PromptTemplate, SummaryIndex
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool
from pydantic import BaseModel

import llamaindex_tiered_cache
from langchain_tiered_cache import cached
from support.models import chat_model, index_llm
from support.provider import Reply
from support.sdks import SDKS, SYSTEM, dumped

pytestmark = pytest.mark.slow  # it builds each provider's client many times

DOCS = {"name": "docs", "ttl": 60}
each_form = pytest.mark.parametrize(
    "form",
    [lambda reply: reply, dumped, lambda reply: {"all": [(1, reply)]}],
    ids=["object", "dump", "nested"],
)


@each_form
@pytest.mark.parametrize("name", SDKS)
@pytest.mark.parametrize(
    ("reply", "reason"), [({"ending": "filter"}, "filtered"), ({"text": ""}, "empty")]
)
def test_an_sdks_flawed_reply(name, form, reply, reason, provider, cache):
    provider.script.append(Reply(**reply))
    cache.get_or_compute("q", lambda: form(SDKS[name](provider.url)))
    assert cache.stats().not_stored == {reason: 1}


@each_form
@pytest.mark.parametrize("name", SDKS)
def test_an_sdks_whole_reply_hits_without_headers_or_echoes(name, form, provider, cache, at_rest):
    echoes = {"user": SYSTEM, "metadata": {"a": SYSTEM}, "safety_identifier": SYSTEM}
    provider.script.append(Reply(edit=lambda sent: name == "responses" and sent.update(echoes)))
    paid, free = (cache.get_or_compute("q", lambda: form(SDKS[name](provider.url))) for _ in "12")
    assert (type(free), provider.calls) == (type(paid), 1)
    assert "answer number 1" in repr(free)
    assert name != "responses" or SYSTEM in repr(paid)
    assert "31337" not in repr(free)
    assert SYSTEM.encode() not in at_rest()
    assert b"must-not-be-stored" not in at_rest()


@pytest.mark.parametrize("name", ["chat", "anthropic"])
def test_otherwise_it_is_equal(name, provider, cache):
    paid, free = (cache.get_or_compute("q", lambda: SDKS[name](provider.url)) for _ in "12")
    assert (free, free._request_id) == (paid, None)


def refusal(sent):
    sent["output"][0]["content"] = [{"type": "refusal", "refusal": "No."}]


def web_search(sent):
    item = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    item["action"] = {"type": "search", "query": "q"}
    if "output" in sent:
        sent["output"].insert(0, item)
    elif sent["type"] == "response.completed":
        sent["response"]["output"].insert(0, item)
    elif sent["type"] == "response.output_item.done":
        sent.update(item=item, output_index=1)


def server_tool(sent):
    sent["content"].insert(
        0, {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    )


def grounded(sent):
    sent["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["q"]}


@each_form
@pytest.mark.parametrize(
    ("name", "edit", "reason"),
    [
        ("responses", lambda sent: sent.update(status="failed"), "unfinished"),
        ("responses", lambda sent: sent.update(status="in_progress"), "unfinished"),
        ("responses", refusal, "filtered"),
        ("chat", lambda sent: sent["choices"][0]["message"].update(refusal="No."), "filtered"),
        ("gemini", lambda sent: sent.update(promptFeedback={"blockReason": "OTHER"}), "filtered"),
        ("responses", web_search, "live_tool"),
        ("anthropic", server_tool, "live_tool"),
        ("gemini", grounded, "live_tool"),
        ("chat", lambda sent: sent.update(citations=["https://example.com"]), "live_tool"),
    ],
)
def test_what_only_an_sdks_reply_shows(name, edit, reason, form, provider, cache):
    provider.script.append(Reply(edit=edit))
    cache.get_or_compute("q", lambda: form(SDKS[name](provider.url)))
    assert cache.stats().not_stored == {reason: 1}


@pytest.mark.parametrize(
    "value",
    [
        {"prompt": "p", "user": "u", "status": "failed", "headers": {"a": "b"}, "context": [1]},
        {"finish_reason": "content_filter", "error": "e", "usage": {"input_tokens": 3}},
        [{"role": "assistant", "content": ""}, {"type": "web_search_call", "expires_at": 1}],
        AIMessage("a", id=None, response_metadata={"prompt": "p", "user": "u"}),
        ToolMessage(
            "a", id=None, tool_call_id="call_1", artifact={"status": "error", "headers": 1}
        ),
    ],
)
def test_the_users_own_data_is_stored_as_returned(value, cache):
    assert [cache.get_or_compute("q", lambda: value) for _ in "12"] == [value] * 2
    assert cache.stats().hits == 1


def test_a_tools_error(cache, call):
    @tool
    def search(query: str):
        """Search."""
        return ToolMessage("It failed.", tool_call_id="1", status="error")

    call(cached(search, cache, **DOCS), "invoke", "q")
    cache.get_or_compute("q", lambda: search.invoke("q"))
    assert cache.stats().not_stored == {"unfinished": 2}


class City(BaseModel):
    """A city."""

    name: str = ""


@pytest.mark.parametrize("name", ["openai", "responses", "anthropic", "bedrock"])
def test_a_cut_off_tool_call(name, provider, cache, ask, chat):
    def cut(sent):  # nothing else shows it in LlamaIndex's stream from Bedrock
        if type(sent) is tuple and sent[0] == "contentBlockDelta":
            sent[1]["delta"]["toolUse"]["input"] = '{"name": "Os'

    provider.rule = lambda body: Reply(tool=("City", {"name": "Os"}), ending="length", edit=cut)
    ask(cached(chat_model(provider.url, name), cache).bind_tools([City]), "q")
    chat(llamaindex_tiered_cache.cached(index_llm(provider.url, name), cache), [ChatMessage("q")])
    assert cache.stats().not_stored == {"unfinished": 2}


def test_an_object_from_a_cut_off_tool_call(provider, cache, call):
    provider.rule = lambda body: Reply(tool=("City", {"name": "Os"}), ending="length")
    llm = index_llm(provider.url, model="gpt-4")
    call(
        llamaindex_tiered_cache.cached(llm, cache), "structured_predict", City, PromptTemplate("q")
    )
    assert cache.stats().not_stored == {"unfinished": 1}


def echo(sent):
    sent.get("response", sent).update(user=SYSTEM, metadata={"a": SYSTEM}, instructions=SYSTEM)


def test_no_path_stores_an_echo(provider, cache, ask, chat, at_rest):
    provider.rule = lambda body: Reply(edit=echo)
    model = chat_model(provider.url, "responses", include_response_headers=True)
    llm = index_llm(provider.url, "responses")
    ask(cached(model, cache), "q")
    ask(cached(RunnableLambda(str) | model, cache, **DOCS), "q")
    chat(llamaindex_tiered_cache.cached(llm, cache), [ChatMessage("q")])
    cache.get_or_compute("index", lambda: llm.complete("q"))
    with_headers = chat_model(provider.url, include_response_headers=True)
    cache.get_or_compute("chain", lambda: [with_headers.invoke("q").model_dump()])
    cached(RunnableLambda(SDKS["responses"]), cache, **DOCS).invoke(provider.url)
    assert cache.stats().tiers["memory"].writes == 6
    raw_tool = FunctionTool.from_defaults(SDKS["responses"], description="Ask.")
    llamaindex_tiered_cache.cached(raw_tool, cache, **DOCS).call(provider.url)
    assert SYSTEM.encode() not in at_rest()
    assert b"must-not-be-stored" not in at_rest()


def test_a_search_that_the_request_did_not_show(provider, cache, ask, chat):
    provider.rule = lambda body: Reply(edit=web_search)
    model, llm = chat_model(provider.url, "responses"), index_llm(provider.url, "responses")
    ask(cached(model, cache), "q")
    ask(cached(model | (lambda reply: reply.text), cache, **DOCS), "q")
    chat(llamaindex_tiered_cache.cached(llm, cache), [ChatMessage("q")])
    engine = SummaryIndex.from_documents([Document(text="t")]).as_query_engine(llm=llm)
    llamaindex_tiered_cache.cached(engine, cache, **DOCS).query("q")
    assert cache.stats().not_stored == {"live_tool": 4}


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("anthropic", {"model_kwargs": {"extra_body": {"thread": {"id": "t"}}}}, "server_state"),
        ("openai", {"model": "compound-beta"}, "live_tool"),
        ("openai", {"model": "compound-beta-mini"}, "live_tool"),
    ],
)
def test_a_live_request(name, settings, reason, provider, cache):
    cached(chat_model(provider.url, name, **settings), cache).invoke("q")
    assert cache.stats().bypasses == {reason: 1}


@pytest.mark.parametrize(
    ("ending", "calls"), [("eos", 1), ("end_turn", 1), ("STOP", 1), ("other", 2), ("abort", 2)]
)
def test_other_servers_endings(ending, calls, provider, cache, ask):
    def rename(sent):
        for choice in sent["choices"]:
            choice["finish_reason"] = choice["finish_reason"] and ending

    provider.rule = lambda body: Reply(edit=rename)
    for _ in "12":
        with contextlib.suppress(ValueError):
            ask(cached(chat_model(provider.url), cache), "q")
    assert provider.calls == calls
