"""What must hold for each real provider class."""

import contextlib

import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import tool
from pydantic import BaseModel, SecretStr

from langchain_tiered_cache import explain
from support.models import LANGCHAIN, LEGACY, chat_model, legacy_llm
from support.provider import Reply
from tiered_cache import Cache, Policy
from tiered_cache._providers.neutral import overriding_arguments

pytestmark = pytest.mark.slow  # it builds each provider's client many times

each_provider = pytest.mark.parametrize("name", LANGCHAIN)


@tool
def weather(city: str) -> str:
    """Look up the weather."""
    return "sunny"


class City(BaseModel):
    """A city."""

    name: str


@each_provider
def test_a_hit_is_the_reply_with_a_new_id_and_no_bill(name, provider, attach, ask):
    model = attach(chat_model(provider.url, name))
    paid, free = ask(model, "q"), ask(attach(chat_model(provider.url, name)), "q")
    assert provider.calls == 1
    assert (type(free), free.content) == (type(paid), paid.content)
    if name != "responses":  # whose id is the provider's name for the reply
        assert free.id not in (paid.id, ask(model, "q").id, None)
    assert (paid.usage_metadata["total_tokens"], free.usage_metadata["total_tokens"]) == (18, 0)
    assert "tiered_cache" not in paid.response_metadata
    marker = free.response_metadata["tiered_cache"]
    assert (marker["tier"], marker["usage"]) == ("memory", paid.usage_metadata)


@each_provider
@pytest.mark.parametrize("version", [None, "v1"])
def test_streamed_and_plain_calls_share_an_entry(name, version, provider, ask, attach):
    model = attach(chat_model(provider.url, name, output_version=version))
    streamed, plain = ask.streamed(model, "one"), ask(model, "two")
    assert ask(model, "one").text == streamed.text == "This is answer number 1 of the provider."
    replayed = ask.chunks(model, "two")
    assert len(replayed) > 2
    assert "".join(chunk.text for chunk in replayed) == plain.text
    assert ask.streamed(model, "two").response_metadata["tiered_cache"]["tier"] == "memory"
    assert provider.calls == 2


@each_provider
@pytest.mark.parametrize("version", [None, "v1"])
@pytest.mark.parametrize("how", ["invoke", "stream"])
def test_a_conversation_with_tools_is_free_the_second_time(
    name, version, how, provider, ask, attach
):
    model = attach(chat_model(provider.url, name, output_version=version)).bind_tools([weather])
    say = ask if how == "invoke" else ask.streamed

    def converse():
        history = [HumanMessage("Weather?")]
        history.append(say(model, history))
        [call] = history[-1].tool_calls
        history.append(ToolMessage("sunny", tool_call_id=call["id"]))
        history += [say(model, history), HumanMessage("Thanks")]
        return call["args"], history[3].text, say(model, history).text

    provider.script.append(Reply(tool=("weather", {"city": "Oslo"}), thinking="Hm."))
    assert converse() == converse()
    assert provider.calls == 3


@each_provider
def test_a_provider_gets_the_same_history_after_a_hit(name, provider, attach):
    model = attach(chat_model(provider.url, name)).bind_tools([weather])
    provider.script.append(Reply(tool=("weather", {"city": "Oslo"}), thinking="Hm."))
    sent = []
    for reply in (model.invoke("q"), model.invoke("q")):
        result = ToolMessage("sunny", tool_call_id=reply.tool_calls[0]["id"])
        model.invoke([HumanMessage("q"), reply, result], {"metadata": {"cache_mode": "bypass"}})
        sent.append(repr(provider.requests[-1]).replace(result.tool_call_id, "ID"))
    assert sent[0] == sent[1]


@each_provider
def test_structured_output_keeps_its_type(name, provider, attach, ask, disk):
    def answer(body):
        as_tool = body.get("tools") or "toolConfig" in body
        return Reply(tool=("City", {"name": "Oslo"})) if as_tool else Reply('{"name": "Oslo"}')

    provider.rule = answer
    for _ in range(2):
        model = attach(chat_model(provider.url, name), Cache(disk=disk))
        assert ask(model.with_structured_output(City), "q") == City(name="Oslo")
    assert provider.calls == 1


@each_provider
@pytest.mark.parametrize(
    ("reply", "calls"),
    [({"text": ""}, 2), ({"ending": "filter"}, 2), ({"ending": "length"}, 1), ({"status": 400}, 2)],
)
def test_only_a_whole_reply_is_stored(name, reply, calls, provider, attach):
    model = attach(chat_model(provider.url, name))
    provider.script.append(Reply(**reply))
    with contextlib.suppress(Exception):
        model.invoke("q")
    assert model.invoke("q").text
    assert provider.calls == calls


@each_provider
def test_a_stream_that_is_cut_off_is_not_stored(name, provider, ask, attach):
    model = attach(chat_model(provider.url, name))
    vars(model)["require_finish_signal"] = False  # or newer LangChain raises by itself
    provider.script.append(Reply("Cut off in", ending=None))
    with contextlib.suppress(ValueError, ConnectionError):
        ask.chunks(model, "q")
    assert "number 2" in ask(model, "q").text


@each_provider
def test_another_endpoint_is_another_request(name, provider, attach):
    for url in (provider.url, provider.url.replace("127.0.0.1", "localhost")):
        attach(chat_model(url, name)).invoke("q")
    assert provider.calls == 2


@pytest.mark.parametrize(
    ("build", "name"), [*((chat_model, n) for n in LANGCHAIN), *((legacy_llm, n) for n in LEGACY)]
)
def test_an_argument_shares_a_key_with_a_setting_only_if_it_sends_the_same(
    build, name, provider, cache
):
    samples = {"stop": ["x"], "reasoning_effort": "low", "temperature": 0, "top_p": 0.5}
    for argument in overriding_arguments(type(build(provider.url, name))):
        if name == "responses" and (argument in ("seed", "n", "stop") or "penalty" in argument):
            continue  # this API has none of them
        setting = {argument: samples.get(argument, 1)}
        built, bound = (
            build(provider.url, name, **setting),
            build(provider.url, name).bind(**setting),
        )
        assert explain(built, "q", cache=cache).diff(explain(bound, "q", cache=cache)) == []
        built.invoke("q")
        bound.invoke("q")
        assert provider.requests[-1] == provider.requests[-2], argument
    assert explain(build(provider.url, name).bind(unheard_of=1), "q", cache=cache).parts[
        "settings"
    ]["(call)"] == {"unheard_of": 1}


NOT_IN_THE_KEY = {
    "credentials": """openai_api_key openai_organization azure_ad_token azure_ad_token_provider
        azure_ad_async_token_provider anthropic_api_key anthropic_auth_token credentials
        google_api_key credentials_profile_name aws_access_key_id aws_secret_access_key
        aws_session_token bedrock_api_key""",
    "transport": """request_timeout default_request_timeout timeout stream_chunk_timeout max_retries
        http_client http_async_client http_socket_options openai_proxy anthropic_proxy config
        keep_alive batch_size rate_limiter include_response_headers""",
    "delivery in pieces": "streaming stream_usage disable_streaming require_finish_signal",
    "tracing": "name tags metadata verbose callbacks cache profile custom_get_token_ids",
    "checks at construction": "validate_base_url validate_model_on_init",
}


@pytest.mark.parametrize(
    ("build", "name"), [*((chat_model, n) for n in LANGCHAIN), *((legacy_llm, n) for n in LEGACY)]
)
def test_every_field_changes_the_key_unless_listed(build, name, provider):
    cache = Cache(policy=Policy(share_across_keys=True))
    model = build(provider.url, name)
    original, listed = (
        explain(model, "q", cache=cache).key,
        " ".join(NOT_IN_THE_KEY.values()).split(),
    )
    assert original
    for field in type(model).model_fields:
        changed = (
            {"headers": {"x-route": "b"}}
            if field.endswith(("client_kwargs", "client_args"))
            else {"x-route": "b"}
        )
        if isinstance(getattr(model, field), SecretStr):
            changed = SecretStr("another")
        key = explain(model.model_copy(update={field: changed}), "q", cache=cache).key
        assert key
        assert (key == original) == (field in listed), field


@each_provider
def test_no_prompt_header_or_credential_is_stored(name, provider, cache, attach):
    extra = {"include_response_headers": True} if name in ("openai", "responses") else {}
    model = attach(chat_model(provider.url, name, **extra))
    model.invoke([("system", "private prompt"), ("user", "private prompt")])
    [memory] = cache.tiers
    [blob] = memory.get_many(list(memory.scan("tiered-cache/default/e/")))
    stored = repr(cache._engine.stack.envelope.read_entry(blob))
    assert "answer number 1" in stored
    for secret in ("private prompt", "sk-secret", "must-not-be-stored"):
        assert secret not in stored
    assert "sk-secret" not in repr(explain(model, "q").parts)
