"""What must hold for each real provider class."""

import contextlib

import pytest
from llama_index.core import PromptTemplate
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool
from pydantic import BaseModel

from llamaindex_tiered_cache import cached, explain
from support.models import LLAMAINDEX, index_llm
from support.provider import Reply
from tiered_cache import Cache, Policy

pytestmark = [pytest.mark.parametrize("name", LLAMAINDEX), pytest.mark.slow]

QUESTION = [ChatMessage("q")]


def weather(city: str) -> str:
    """Look up the weather."""
    return "sunny"


class City(BaseModel):
    """A city."""

    name: str


def test_a_hit_is_the_reply(name, provider, disk, call):
    paid, free = (
        call(cached(index_llm(provider.url, name), Cache(disk=disk)), "chat", QUESTION)
        for _ in "12"
    )
    assert provider.calls == 1
    assert free.message.blocks == paid.message.blocks
    assert type(free.raw) is type(paid.raw)
    assert "tiered_cache" not in paid.additional_kwargs | free.message.additional_kwargs
    marker = free.additional_kwargs["tiered_cache"]
    assert (marker["tier"], marker["usage"]["input_tokens"]) == ("disk", 11)
    assert free.additional_kwargs.get("total_tokens", 0) == 0


@pytest.mark.parametrize(
    ("method", "one", "two"), [("chat", QUESTION, [ChatMessage("r")]), ("complete", "q", "r")]
)
def test_streamed_and_plain_calls_share_one_entry(name, method, one, two, provider, cache, call):
    llm = cached(index_llm(provider.url, name), cache)
    streamed, plain = call(llm, f"stream_{method}", one), call(llm, method, two)
    assert str(call(llm, method, one)) == str(streamed[-1])
    replayed = call(llm, f"stream_{method}", two)
    assert len(replayed) > 2
    assert "".join(chunk.delta for chunk in replayed) == "This is answer number 2 of the provider."
    assert str(replayed[-1]) == str(plain)
    assert provider.calls == cache.stats().misses == cache.stats().tiers["memory"].writes == 2


@pytest.mark.parametrize("method", ["chat_with_tools", "stream_chat_with_tools"])
def test_a_conversation_with_tools_is_free_the_second_time(name, method, provider, disk, call):
    def converse():
        llm = cached(index_llm(provider.url, name), Cache(disk=disk))

        def say(history):
            reply = call(
                llm, method, [FunctionTool.from_defaults(weather)], chat_history=list(history)
            )
            return reply[-1] if isinstance(reply, list) else reply

        first = say(QUESTION)
        [wanted] = llm.get_tool_calls_from_response(first)
        result = ChatMessage(
            "sunny", role="tool", additional_kwargs={"tool_call_id": wanted.tool_id}
        )
        return wanted.tool_kwargs, say([*QUESTION, first.message, result]).message.content

    provider.script.append(Reply(tool=("weather", {"city": "Oslo"}), thinking="Hm."))
    assert converse() == converse()
    assert provider.calls == 2


def test_structured_prediction(name, provider, disk, call):
    def answer(body):
        as_tool = body.get("tools") or "toolConfig" in body
        return Reply(tool=("City", {"name": "Oslo"})) if as_tool else Reply('{"name": "Oslo"}')

    provider.rule = answer
    for country in ("Norway", "Norway", "Sweden"):
        llm = cached(index_llm(provider.url, name), Cache(disk=disk))
        city = call(
            llm, "structured_predict", City, PromptTemplate("In {country}"), country=country
        )
        assert city == City(name="Oslo")
    assert provider.calls == 2


@pytest.mark.parametrize(
    ("method", "reply", "calls"),
    [
        ("chat", {"text": ""}, 2),
        ("chat", {"ending": "filter"}, 2),
        ("stream_chat", {"ending": None}, 2),
        ("stream_complete", {"ending": None}, 2),
    ],
)
def test_only_a_whole_reply_is_stored(name, method, reply, calls, provider, cache):
    llm = cached(index_llm(provider.url, name), cache)
    input = QUESTION if "chat" in method else "q"
    provider.script.append(Reply(**reply))
    with contextlib.suppress(Exception):
        list(getattr(llm, method)(input))
    assert "number 2" in str(getattr(llm, method.removeprefix("stream_"))(input))
    assert provider.calls == calls


def test_another_endpoint_is_another_request(name, provider, cache):
    for url in (provider.url, provider.url.replace("127.0.0.1", "localhost")):
        cached(index_llm(url, name), cache).chat(QUESTION)
    assert provider.calls == 2


NOT_IN_THE_KEY = {
    "credentials": """api_key use_azure_ad azure_ad_token_provider profile_name aws_access_key_id
        aws_secret_access_key aws_session_token botocore_session""",
    "transport": """timeout request_timeout max_retries reuse_client rate_limiter keep_alive verify
        botocore_config""",
    "tracing": "callback_manager",
    "it acts through the messages": "output_parser",
}


def test_every_field_changes_the_key_unless_listed(name, provider):
    cache = Cache(policy=Policy(share_across_keys=True))
    llm = cached(index_llm(provider.url, name), cache)
    original, listed = explain(llm, QUESTION).key, " ".join(NOT_IN_THE_KEY.values()).split()
    assert original
    for field in type(llm).model_fields:
        key = explain(llm.model_copy(update={field: {"x-route": "b"}}), QUESTION).key
        assert key
        assert (key == original) == (field in listed), field


def test_no_prompt_header_or_credential_is_stored(name, provider, cache):
    extra = {"instructions": "private prompt"} if name == "responses" else {}
    llm = cached(index_llm(provider.url, name, **extra), cache)
    llm.chat([ChatMessage("private prompt")])
    list(llm.stream_complete("private prompt"))
    [memory] = cache.tiers
    blobs = memory.get_many(list(memory.scan("tiered-cache/default/e/")))
    stored = repr([cache._engine.stack.envelope.read_entry(blob) for blob in blobs])
    assert "answer number 1" in stored
    assert "answer number 2" in stored
    for secret in ("private prompt", "sk-secret", "must-not-be-stored"):
        assert secret not in stored
    assert "sk-secret" not in repr(explain(llm, "q").parts)
