import os
import sys

import pytest

from support.provider import Reply
from tiered_cache import Cache
from tiered_cache.cli._demo_parts import QUESTIONS

N = len(QUESTIONS)


def contents(redis):
    return {key: redis.client.get(key) for key in redis.client.scan_iter()}


def test_each_tier_serves_and_the_users_entries_are_untouched(
    cli, fleet, redis, gcs, provider, model, monkeypatch
):
    Cache(**fleet, namespace="demo").get_or_compute("mine", model)
    before = contents(redis), dict(gcs.objects)
    monkeypatch.setenv("TIERED_CACHE_NAMESPACE", "demo")

    data = cli("demo", "--json", base_url=provider.url, model="gpt-4o-mini", **fleet).data

    for framework in ("LangChain", "LlamaIndex"):
        rows = [row for row in data["passes"] if row["framework"] == framework]
        assert [row["model_calls"] for row in rows] == [N, 0, 0, 0, 0]
        tiers = [{tier: N} for tier in ("memory", "disk", "redis", "gcs")]
        assert [row["served_from"] for row in rows] == [{}, *tiers]
        assert [row["process"] == os.getpid() for row in rows] == [True, True, False, False, False]
        assert all(row["same_answers"] for row in rows)
    assert provider.calls == 2 * N
    assert "debugging assertions" in provider.requests[0]["messages"][0]["content"]
    assert (contents(redis), gcs.objects) == before


@pytest.mark.slow
def test_with_one_framework_it_runs_that_half_on_the_labelled_stand_in(cli, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['llama_index.core'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "llama_index.core", None)
    for name in ("llamaindex_tiered_cache", "llamaindex_tiered_cache._demo"):
        monkeypatch.delitem(sys.modules, name, raising=False)

    code, out, _ = cli("demo")

    assert code == 0
    assert "stand-in, not an LLM" in out
    assert "LlamaIndex did not run" in out
    rows = [line.split()[1:4] for line in out.splitlines() if line.startswith("LangChain")]
    assert rows == [["cold", str(N), "the"], ["again", "0", "memory"], ["restart", "0", "disk"]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model": "m"}, "together"),
        ({"model": "m", "base_url": "localhost:11434"}, "must be like"),
        ({"model": "m", "base_url": "http://me:hunter2@127.0.0.1/v1"}, "OPENAI_API_KEY"),
        ({"redis": "hunter2"}, "not a valid URL"),
    ],
)
def test_a_mistake_is_named(cli, flags, message):
    code, _, err = cli("demo", **flags)
    assert code == 2
    assert message in err
    assert "hunter2" not in err


def test_a_refusing_endpoint_is_named(cli, provider):
    provider.rule = lambda _: Reply(status=401)
    code, _, err = cli("demo", base_url=provider.url, model="m")
    assert code == 2
    assert "HTTP 401" in err
