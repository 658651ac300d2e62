import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.redis_server import free_port
from tiered_cache import Cache

NEEDING_A_TIER = [
    ["doctor"],
    ["stats"],
    ["invalidate", "--tag=a", "-y"],
    ["clear", "-y"],
    ["purge", "-y"],
    ["warm"],
    ["export", "out.jsonl"],
]


@pytest.fixture(autouse=True)
def in_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def filled(fleet, model):
    cache = Cache(**fleet, require_tenant=False)
    cache.get_or_compute("a", model, tags=["pricing"])
    cache.get_or_compute("b", model, tags=["pricing"], tenant="acme")
    cache.get_or_compute("c", model, tenant="acme")
    cache.get_or_compute("d", model)


@pytest.fixture
def left(filled, fleet, served):
    def names():
        cache = Cache(**fleet, require_tenant=False)
        tenants = {"a": None, "b": "acme", "c": "acme", "d": None}
        return "".join(name for name in tenants if served(cache, name, tenant=tenants[name]))

    return names


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["invalidate", "--tag=pricing", "--tag=other"], "cd"),
        (["invalidate", "--tenant=acme"], "ad"),
        (["invalidate", "--tenant=acme", "--tag=pricing"], "acd"),
        (["clear"], ""),
    ],
)
def test_ending_answers(cli, fleet, left, arguments, expected):
    assert cli(*arguments, "--yes", "--json", **fleet).data["namespace"] == "default"
    assert left() == expected


def test_after_wait_a_running_instance_has_seen_it(cli, redis, model, served):
    running = Cache(redis=redis.url)
    running.get_or_compute("a", model, tags=["pricing"])
    assert cli("invalidate", "--wait", "-y", tag="pricing", redis=redis.url).code == 0
    assert served(running, "a") is None


def test_destructive_commands_ask_first(cli, fleet, left):
    for command in (["clear"], ["purge", "--tenant=acme"], ["invalidate", "--tag=pricing"]):
        assert cli(*command, typed="\n", **fleet).code == 1
        unattended = cli(*command, **fleet)
        assert unattended.code == 2
        assert "--yes" in unattended.err
    assert left() == "abcd"
    assert cli("clear", "--json", typed="y\n", **fleet).data
    assert left() == ""


def test_purge_erases(cli, fleet, redis, gcs, left):
    cli("invalidate", "-y", tag="pricing", **fleet)
    assert cli("purge", "-y", "--json", **fleet).data["erased"] == 2
    assert len(redis.entries()) == sum("/e/" in name for name in gcs.objects) == 2

    result = cli("purge", "-y", "--json", tenant="acme", redis=redis.url)
    assert result.data["erased"] == len(redis.entries()) == 1
    assert "not erased: gcs" in result.err
    assert left() == "d"


def test_stats_by_state_model_and_age(cli, fleet, redis, model, clock):
    clock.advance(-7200)
    cache = Cache(**fleet, clock=clock)
    cache.get_or_compute({"model": "[red]m\x1b[0m"}, model)
    cache.get_or_compute("expired", model, ttl=3000)
    cache.get_or_compute("invalidated", model, tags=["old"])
    cache.invalidate(tag="old")
    Cache(**fleet).get_or_compute({"model": "gpt-4o"}, model)
    redis.client.set(f"tiered-cache/default/e/{'0' * 64}", b"nonsense")

    tiers = cli("stats", "--json", **fleet).data["tiers"]

    for name, unreadable in (("redis", 1), ("gcs", 0)):
        states = [tiers[name][s] for s in ("live", "expired", "invalidated", "unreadable")]
        assert states == [2, 1, 1, unreadable]
        assert tiers[name]["models"]["gpt-4o"]["ages"]["under 1 h"] == 1
        assert tiers[name]["models"]["[red]m\x1b[0m"]["ages"]["1 h to 1 d"] == 1
    assert "[red]m\\x1b[0m" in cli("stats", **fleet).out


def test_warm_refills_redis_and_a_new_disk_file(cli, fleet, redis, disk, filled, served):
    cli("invalidate", "-y", tenant="acme", **fleet)
    redis.client.flushall()
    assert cli("warm", "--json", limit=1, **fleet).data["copied"] == len(redis.entries()) == 1
    assert cli("warm", "--json", disk=disk, **fleet).data["copied"] == len(redis.entries()) == 2
    assert all(0 < redis.client.ttl(key) <= 3600 for key in redis.entries())
    assert served(Cache(disk=disk), "d") == "answer 4"


def test_warm_fails_when_redis_refuses_writes(cli, fleet, redis, filled):
    redis.client.delete(*redis.entries())
    redis.client.config_set("maxmemory", 1)
    code, _, err = cli("warm", **fleet)
    assert code == 1
    assert "redis tier failed" in err


def test_settings_come_from_the_environment_and_flags_win(cli, disk, model, monkeypatch):
    Cache(disk=disk, namespace="shop").get_or_compute("a", model)
    monkeypatch.setenv("TIERED_CACHE_DISK", disk)
    monkeypatch.setenv("TIERED_CACHE_NAMESPACE", "shop")
    assert cli("stats", "--json").data["tiers"]["disk"]["live"] == 1
    assert cli("stats", "--json", namespace="other").data["tiers"]["disk"]["live"] == 0
    assert "Nothing has used namespace 'other'" in cli("clear", "-y", namespace="other").err


@pytest.mark.parametrize("command", NEEDING_A_TIER, ids=lambda command: command[0])
def test_a_missing_tier_is_a_mistake_and_a_dead_one_a_failure(cli, command, disk, model):
    assert cli(*command)[::2] == (2, cli("stats").err)
    assert "--disk, --redis or --gcs" in cli(*command).err
    if command != ["warm"]:
        code, _, err = cli(*command, disk="typo.db")
        assert (code, os.path.exists("typo.db")) == (2, False)
        assert "no cache file at typo.db" in err

    Cache(disk=disk).get_or_compute("a", model)
    code, out, err = cli(*command, disk=disk, redis=f"redis://:hunter2@127.0.0.1:{free_port()}")
    assert code == 1
    assert "redis" in out + err
    assert "hunter2" not in out + err


@pytest.mark.parametrize("secret", [None, "wrong"])
def test_without_the_applications_secret_nothing_is_touched(cli, redis, model, monkeypatch, secret):
    Cache(redis=redis.url, secret="right").get_or_compute("a", model)
    before = redis.client.mget(keys := redis.client.keys())
    monkeypatch.setenv("TIERED_CACHE_SECRET", secret or "")
    for command in (["stats"], ["clear", "-y"], ["purge", "-y"], ["export", "out.jsonl"]):
        code, _, err = cli(*command, redis=redis.url)
        assert code == 2
        assert "TIERED_CACHE_SECRET" in err
    assert redis.client.mget(keys) == before


@pytest.mark.parametrize(
    "arguments",
    [
        ["stats", "redis://me:hunter2@127.0.0.1"],
        ["stats", "--disk", "redis://:hunter2@127.0.0.1"],
        ["stats", "--disk", "unix:///run/redis?password=hunter2"],
        ["stats", "--redis", "http://:hunter2@127.0.0.1"],
        ["warm", "--limit", "redis://:hun@ter/hunter2@127.0.0.1"],
        ["rediss://:hunter2@127.0.0.1"],
    ],
)
def test_a_misplaced_password_is_not_repeated(cli, arguments):
    code, out, err = cli(*arguments)
    assert (code, out) == (2, "")
    assert err.startswith("Error: ")
    assert "hunter2" not in err


def test_the_installed_command(disk, model):
    Cache(disk=disk).get_or_compute("a", model)
    program = Path(sys.executable).with_name("tiered-cache")
    done = subprocess.run([program, "stats", "--json", "--disk", disk], capture_output=True)
    assert json.loads(done.stdout)["tiers"]["disk"]["live"] == 1
    assert subprocess.run([program, "stats"], capture_output=True).returncode == 2
    assert b"doctor" in subprocess.run([program], capture_output=True).stdout


@pytest.mark.parametrize("command", ["stats", "export", "doctor"])
def test_a_command_leaves_a_damaged_file_as_it_is(cli, command, tmp_path, model):
    path = tmp_path / "cache.db"
    with Cache(disk=path) as cache:
        for number in range(200):
            cache.get_or_compute(number, model)
    path.write_bytes(damaged := path.read_bytes()[:8192])
    result = cli(command, *[tmp_path / "out"] * (command == "export"), disk=path)
    assert result.code == 1 and "malformed" in result.out + result.err
    assert path.read_bytes() == damaged
