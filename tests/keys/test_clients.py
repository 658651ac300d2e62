"""A model that holds the client of an SDK that the cache has never heard of."""

import importlib
import sys
from types import SimpleNamespace

import httpx
import numpy
import openai
import pytest

from langchain_tiered_cache import cached, explain
from support.models import chat_model
from support.processes import in_new_process
from tiered_cache import Cache, Policy
from tiered_cache._providers.clients import find_client

SDK = """
import httpx

class Settings:
    def __init__(self, url, token, region):
        self.server_url, self.token, self.region = url, token, region

class Client:
    def __init__(self, url, token="hush", region="us", headers=None, http=None, extra=None):
        self._settings = Settings(url, token, region)
        self.headers = headers or {}
        self.http = http or httpx.Client(verify=False)
        self.extra = extra
        self.timeout = 5

    def ask(self, prompt):
        self.last_request = prompt
        body = {"model": "m", "prompt": prompt}
        reply = self.http.post(f"{self._settings.server_url}/completions", json=body)
        return reply.json()["choices"][0]["text"]
"""
ROUTER = """
import os, acme

api_base = None
aliases = {}

def ask(prompt):
    return acme.Client(api_base or os.environ["OTHER_API_BASE"]).ask(prompt)
"""
ACME_MODEL = """
import os, acme
from langchain_core.language_models import LLM

class Acme(LLM):
    client: object = None
    _llm_type = "acme"

    def _call(self, prompt, stop=None, **kwargs):
        if self.client is None:
            self.client = acme.Client(os.environ["ACME_BASE_URL"], os.environ["ACME_API_KEY"])
        return self.client.ask(prompt)
"""
ROUTER_MODEL = """
import switchboard
from langchain_core.language_models import LLM

class Routed(LLM):
    _llm_type = "routed"

    def _call(self, prompt, stop=None, **kwargs):
        return switchboard.ask(prompt)
"""
MODULES = {
    "acme": SDK,
    "switchboard": ROUTER,
    "langchain_acme": ACME_MODEL,
    "langchain_switchboard": ROUTER_MODEL,
}
URL = "http://127.0.0.1:1"


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv") / "site-packages"
    folder.mkdir()
    for name, source in MODULES.items():
        (folder / f"{name}.py").write_text(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield str(folder)
    for name in MODULES:
        sys.modules.pop(name, None)


def acme(*args, **kwargs):
    client = importlib.import_module("acme").Client(*args, **kwargs)
    return importlib.import_module("langchain_acme").Acme(client=client)


@pytest.mark.parametrize(
    "given",
    [
        lambda value: {"url": f"{URL}/{value}"},
        lambda value: {"token": f"hush-{value}"},
        lambda value: {"url": f"http://me:hush-{value}@127.0.0.1:1"},
        lambda value: {"region": value},
        lambda value: {"headers": {"X-Route": value}},
        lambda value: {"headers": {"Authorization": f"Bearer hush-{value}"}},
        lambda value: {"http": httpx.Client(headers={"X-Route": value})},
        lambda value: {"http": httpx.Client(params={"route": value})},
        lambda value: {"extra": {"options": [{"style": value}]}},
        lambda value: {"extra": lambda request: value},
    ],
)
def test_what_the_client_holds_counts(given, cache):
    found = [explain(acme(**{"url": URL} | given(value)), "q", cache=cache) for value in "aba"]
    assert None is not found[0].key == found[2].key != found[1].key
    assert "hush" not in repr([one.parts for one in found])


def test_the_headers_of_an_sdks_own_http_client(cache):
    clients = (openai.DefaultHttpxClient(headers={"x-route": value}) for value in "aba")
    keys = [explain(chat_model(URL, http_client=http), "q", cache=cache).key for http in clients]
    assert keys[0] == keys[2] != keys[1]


def test_a_key_that_only_pays_and_tracing_stay_out(cache):
    def keys(url, cache):
        models = (acme(url, value, headers={"X-Request-Id": value}) for value in "ab")
        return {explain(model, "q", cache=cache).key for model in models}

    assert len(keys("https://api.mistral.ai/v1", cache)) == 1
    assert len(keys(URL, Cache(policy=Policy(share_across_keys=True)))) == 1


def test_a_change_within_the_client_is_seen(provider, cache):
    model = cached(acme(provider.url), cache)
    changes = [
        lambda: setattr(model.client, "timeout", 9),
        lambda: setattr(model.client._settings, "region", "eu"),
        lambda: model.client.headers.update(route="a"),
        lambda: model.client.http.headers.update({"route": "b"}),
    ]
    for count, change in enumerate(changes, 1):
        change()
        assert len({model.invoke("q") for _ in range(3)}) == 1
        assert provider.calls == count


def test_what_cannot_be_read_goes_uncached(cache):
    for extra in (numpy.zeros(3), list(range(5000))):
        assert "`client`" in explain(acme(URL, extra=extra), "q", cache=cache).reason


def test_a_url_among_a_stores_documents_is_not_its_address():
    documents = [{"url": "https://example.com/a"}]
    assert find_client(SimpleNamespace(documents=documents)) is None
    assert find_client(SimpleNamespace(documents=documents, inner=acme(URL).client)).place == URL


def ask_twice(folder, disk):
    import sys

    from langchain_tiered_cache import cached
    from tiered_cache import Cache

    sys.path[:0] = [] if folder in sys.path else [folder]
    from langchain_acme import Acme

    with Cache(disk=disk) as cache:
        model = cached(Acme(), cache)
        return [model.invoke("q"), model.invoke("q")]


def test_a_client_that_is_built_on_first_use(installed, provider, disk, monkeypatch):
    monkeypatch.setenv("ACME_BASE_URL", provider.url)
    monkeypatch.setenv("ACME_API_KEY", "hush-1")
    assert ask_twice(installed, disk) == in_new_process(ask_twice, installed, disk)
    assert provider.calls == 1
    for name, value in {"ACME_API_KEY": "hush-2", "ACME_BASE_URL": f"{provider.url}/b"}.items():
        monkeypatch.setenv(name, value)
        ask_twice(installed, disk)
    assert provider.calls == 3


def test_an_sdk_that_looks_its_endpoint_up_at_each_call(provider, cache, monkeypatch):
    model = cached(importlib.import_module("langchain_switchboard").Routed(), cache)
    changes = [
        lambda: monkeypatch.setenv("OTHER_API_BASE", provider.url),
        lambda: monkeypatch.setenv("OTHER_API_BASE", f"{provider.url}/b"),
        lambda: monkeypatch.setenv("OTHER_API_KEY", "hush"),
        lambda: monkeypatch.setattr("switchboard.api_base", provider.url),
        lambda: monkeypatch.setitem(sys.modules["switchboard"].aliases, "small", "large"),
    ]
    for count, change in enumerate(changes, 1):
        change()
        assert len({model.invoke("q") for _ in range(3)}) == 1
        assert provider.calls == count
    assert "hush" not in repr(explain(model, "q").parts)
