"""Credentials, headers, URLs and files in a model's key."""

from contextvars import ContextVar

import httpx
import openai
import pytest
from langchain_core.messages import AIMessage, HumanMessage
from llama_index.core.llms import ChatMessage, ImageBlock

import langchain_tiered_cache
import llamaindex_tiered_cache
from langchain_tiered_cache import cached, explain
from support.models import LANGCHAIN, chat_model, embedder, index_llm, legacy_llm
from support.provider import Reply
from tiered_cache import Cache, Policy

pytestmark = pytest.mark.slow  # it builds each provider's client many times

OWN = {
    "openai": "https://api.openai.com/v1",
    "responses": "https://eu.api.openai.com/v1",
    "azure": "https://acme.openai.azure.com",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
    "bedrock": "https://bedrock-runtime.us-east-1.amazonaws.com",
}
FRAMEWORKS = [(chat_model, langchain_tiered_cache), (index_llm, llamaindex_tiered_cache)]
ROUTE = ContextVar("route")


def keys_differ(build, adapter, url, name, cache):
    field = "aws_secret_access_key" if name == "bedrock" else "api_key"
    found = [
        adapter.explain(build(url, name, **{field: k}), "q", cache=cache)
        for k in ("hush-1", "hush-2")
    ]
    assert all(one.key and "hush" not in repr(one.parts) for one in found)
    return found[0].key != found[1].key


@pytest.mark.parametrize("name", OWN)
@pytest.mark.parametrize(("build", "adapter"), FRAMEWORKS)
def test_a_key_counts_only_at_a_custom_endpoint(build, adapter, name, provider, cache):
    assert keys_differ(build, adapter, provider.url, name, cache)
    sharing = Cache(policy=Policy(share_across_keys=True))
    assert not keys_differ(build, adapter, provider.url, name, sharing)
    if (build, name) != (index_llm, "gemini"):  # it calls its endpoint when it is built
        assert not keys_differ(build, adapter, OWN[name], name, cache)


def test_a_look_alike_host_is_custom(cache):
    for url in ("https://api.openai.com.example/v1", "https://example.com/api.openai.com"):
        assert keys_differ(chat_model, langchain_tiered_cache, url, "openai", cache)


@pytest.mark.parametrize(
    "given",
    [
        lambda value: {"organization": value},
        lambda value: {"default_headers": {"OpenAI-Project": value}},
    ],
)
def test_an_organisation_or_project_always_counts(given, cache):
    keys = {explain(chat_model(OWN["openai"], **given(v)), "q", cache=cache).key for v in "ab"}
    assert len(keys) == 2


def test_a_revoked_key_gets_its_own_error(provider, cache):
    cached(chat_model(provider.url, api_key="good"), cache).invoke("q")
    provider.rule = lambda body: Reply(status=401)
    with pytest.raises(openai.AuthenticationError):
        cached(chat_model(provider.url, api_key="revoked"), cache).invoke("q")


@pytest.mark.parametrize(
    "given",
    [
        lambda value: {"default_headers": {"Authorization": f"Bearer {value}"}},
        lambda value: {"http_client": httpx.Client(headers={"x-route": value})},
        lambda value: {"http_client": httpx.Client(params={"route": value})},
        lambda value: {"http_client": httpx.Client(auth=("me", value))},
    ],
)
@pytest.mark.parametrize(("build", "adapter"), FRAMEWORKS)
def test_what_goes_with_each_request(build, adapter, given, provider, cache):
    for value in "aba":
        model = adapter.cached(build(provider.url, **given(value)), cache)
        (model.invoke if build is chat_model else model.complete)("q")
    assert provider.calls == 2


def test_a_header_that_changes_or_that_a_hook_sets(provider, cache):
    def route(request):
        request.headers["x-route"] = ROUTE.get()

    plain, hooked = httpx.Client(), httpx.Client(event_hooks={"request": [route]})
    models = [cached(chat_model(provider.url, http_client=c), cache) for c in (plain, hooked)]
    for value in "aaba":
        plain.headers["x-route"] = value
        ROUTE.set(value)
        for model in models:
            model.invoke("q")
    assert provider.calls == 4


def test_an_embedders_key(provider, cache):
    for key in "aba":
        cached(embedder(provider.url, "langchain", api_key=key), cache).embed_query("q")
    assert provider.embedded == ["q", "q"]


def test_tracing_and_what_the_policy_lists_stay_out(provider):
    model = cached(chat_model(provider.url), Cache(policy=Policy(ignore_settings=["X-Shift"])))
    names = ("sentry-trace", "x-portkey-trace-id", "Helicone-Session-Id", "traceparent", "x-shift")
    for value in "ab":
        model.invoke("q", extra_headers=dict.fromkeys(names, value), prompt_cache_key=value)
    assert provider.calls == 1


def test_an_image_argument(provider, cache, tmp_path):
    frame = tmp_path / "frame.png"
    llm = cached(legacy_llm(provider.url, "ollama"), cache).bind(images=[str(frame)])
    for content in (b"one", b"two", b"one"):
        frame.write_bytes(content)
        llm.invoke("q")
    assert provider.calls == 2


URL = "https://example.com/a.png"


@pytest.mark.parametrize("trusted", [False, True])
def test_content_behind_a_url(trusted, provider):
    cache = Cache(policy=Policy(trust_urls=trusted))
    blocks = [
        {"type": "image_url", "image_url": {"url": URL}},
        {"type": "image_url", "image_url": URL},
        {"type": "image", "url": URL},
        {"type": "document", "source": {"type": "url", "url": URL}},
        {"type": "media", "file_uri": "gs://bucket/a.mp4"},
    ]
    found = [explain(chat_model(provider.url), [HumanMessage([b])], cache=cache) for b in blocks]
    picture = [ChatMessage(blocks=[ImageBlock(url=URL)])]
    found.append(llamaindex_tiered_cache.explain(index_llm(provider.url), picture, cache=cache))
    found.append(cache.explain({"model": "m", "messages": [{"content": blocks[:1]}]}))
    assert [one.cacheable for one in found] == [trusted] * len(found)


@pytest.mark.parametrize("name", LANGCHAIN)
def test_a_url_that_is_only_mentioned(name, provider, cache):
    call = {"type": "tool_use", "id": "1", "name": "fetch", "input": {"url": URL}}
    inline = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    history = [HumanMessage([URL, inline]), AIMessage([call])]
    assert explain(chat_model(provider.url, name), history, cache=cache).cacheable
