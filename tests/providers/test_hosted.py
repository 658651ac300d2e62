"""Each provider's class, with its real client, against the loopback provider."""

import pytest

from providers.calls import adapter_for, ask, ask_async, attach, paid, streamed, ways_in
from providers.catalogue import HOSTED
from support.processes import in_new_process
from support.provider import Provider, Reply
from tiered_cache import Cache, Policy


def each(cases):
    return pytest.mark.parametrize(("case", "way"), ways_in(cases), ids=str)


def named(name):
    return next(case for case in HOSTED if case.name == name)


@each(HOSTED)
def test_the_second_call_hits(case, way, provider, cache, caplog):
    model = attach(case.build(provider.url), cache, way)
    assert ask(model) == ask(model) == ask(attach(case.build(provider.url), cache, way))
    assert paid(provider) == 1, caplog.text


@each([case for case in HOSTED if case.is_async])
async def test_an_async_call_hits(case, way, provider, cache):
    model = attach(case.build(provider.url), cache, way)
    assert await ask_async(model) == await ask_async(model) == ask(model)
    assert paid(provider) == 1


@each([case for case in HOSTED if case.streams and not case.embeds])
def test_a_stream_is_replayed(case, way, provider, cache):
    model = attach(case.build(provider.url), cache, way)
    assert streamed(model) == streamed(model) == "This is answer number 1 of the provider."


@each(HOSTED)
def test_another_set_up_misses(case, way, provider, cache):
    changes = [{"model": number} for number in range(len(case.models))]
    changes += [case.setting, case.key and {"key": "hush-2"}]
    changes += [case.headers({"x-route": route}) for route in "ab" if case.headers]
    changes = [change for change in changes if change is not None]
    with Provider() as other:
        for _ in range(2):
            for change in changes:
                ask(attach(case.build(provider.url, **change), cache, way))
            ask(attach(case.build(other.url), cache, way))
            assert (paid(provider), paid(other)) == (len(changes), 1)


@pytest.mark.parametrize("case", HOSTED, ids=str)
def test_no_credential_is_shown_or_stored(case, provider, tmp_path):
    requests = []
    policy = Policy(should_cache=lambda request: requests.append(request) or True)
    cache = Cache(disk=tmp_path / "cache.db", policy=policy)
    model = attach(case.build(provider.url), cache)
    ask(model)
    shown = case.embeds or adapter_for(model).explain(model, "q").parts
    cache.close()
    assert requests and "hush" not in repr([shown, requests])
    assert not any(b"hush" in file.read_bytes() for file in tmp_path.iterdir())


def ask_all(url, disk):
    from providers.calls import ask, attach
    from providers.catalogue import HOSTED
    from tiered_cache import Cache

    with Cache(disk=disk) as cache:
        return {str(case): ask(attach(case.build(f"{url}/{case}"), cache)) for case in HOSTED}


def test_a_new_process_hits(provider, disk):
    assert ask_all(provider.url, disk) == in_new_process(ask_all, provider.url, disk)
    assert paid(provider) == len(HOSTED)


@each([named("ChatLiteLLM"), named("LiteLLM")])
def test_what_litellm_looks_up_at_each_call(case, way, provider, cache, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "hush-1")
    model = attach(case.build(provider.url, api_base=None, api_key=None), cache, way)
    with Provider() as other:
        changes = [
            lambda: None,
            lambda: monkeypatch.setenv("OPENAI_API_KEY", "hush-2"),
            lambda: monkeypatch.setenv("OPENAI_API_BASE", other.url),
            lambda: monkeypatch.setattr("litellm.api_base", provider.url),
            lambda: monkeypatch.setattr("litellm.api_key", "hush-3"),
            lambda: monkeypatch.setattr("litellm.headers", {"x-route": "a"}),
            lambda: monkeypatch.setattr("litellm.model_alias_map", {"openai/small": "openai/b"}),
            lambda: monkeypatch.setattr("litellm.OpenAIConfig.max_tokens", 7),
        ]
        for count, change in enumerate(changes, 1):
            change()
            assert ask(model) == ask(model)
            assert paid(provider) + paid(other) == count


@pytest.mark.parametrize("name", ["ChatOpenRouter", "ChatNVIDIA"])
def test_a_stream_that_is_cut_off_is_not_stored(name, provider, cache):
    provider.script.append(Reply(ending=None))
    model = attach(named(name).build(provider.url), cache)
    streamed(model)
    assert "number 2" in streamed(model)


def test_a_model_that_searches_the_web_goes_uncached(provider, cache):
    model = attach(named("ChatPerplexity").build(provider.url), cache).bind(model="sonar")
    assert ask(model) != ask(model)
    assert cache.stats().bypasses == {"live_tool": 2}
