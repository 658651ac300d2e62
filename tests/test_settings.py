import pickle

import pytest

from support.doubles import patient, stored
from support.redis_server import until
from tiered_cache import Cache, ConfigurationError, MemoryTier, Resilience


@pytest.mark.parametrize(
    ("keywords", "mend"),
    [
        ({"ttl": 0}, "more than 0"),
        ({"ttl": -1}, "more than 0"),
        ({"ttl": "1h"}, "number of seconds"),
        ({"ttl": True}, "number of seconds"),
        ({"ttl": float("nan")}, "number of seconds"),
        ({"ttl": float("inf")}, "None keeps for ever"),
        ({"namespace": ""}, "non-empty"),
        ({"namespace": "n" * 129}, "at most 128"),
        ({"secret": ""}, "non-empty"),
        ({"secret": []}, "non-empty"),
        ({"tiers": []}, "list of Tier"),
        ({"tiers": [MemoryTier]}, "list of Tier"),
        ({"tiers": [MemoryTier(), MemoryTier()]}, "same name"),
        ({"tiers": [MemoryTier()], "redis": "redis://localhost"}, "not both"),
        ({"resilience": {"grace": 1}}, "must be a Resilience"),
    ],
)
def test_a_bad_setting_raises_and_names_the_mend(keywords, mend):
    with pytest.raises(ConfigurationError, match=mend):
        Cache(**keywords)


def test_a_bad_duration_in_resilience_raises():
    with pytest.raises(ConfigurationError, match="max_wait"):
        Resilience(max_wait=-1)


def test_from_env_builds_the_cache_that_the_keywords_would(places, monkeypatch, model, clock):
    keywords = places | {"namespace": "shop", "version": "7", "secret": "new"}
    for name, value in (keywords | {"ttl": "15m", "old_secret": "old"}).items():
        monkeypatch.setenv(f"TIERED_CACHE_{name.upper()}", value)
    Cache(**keywords | {"secret": "old"}).get_or_compute("before", model)
    cache = Cache.from_env(clock=clock)
    assert [tier.name for tier in cache.tiers] == ["memory", "disk", "redis", "gcs"]
    assert stored(cache, "before") == "answer 1"
    cache.get_or_compute("q", model)
    clock.advance(899)
    assert stored(cache, "q") == "answer 2"
    clock.advance(2)
    assert stored(cache, "q") is None


def test_from_env_skips_blanks_and_yields_to_keywords(monkeypatch):
    monkeypatch.setenv("TIERED_CACHE_REDIS", " ")
    monkeypatch.setenv("TIERED_CACHE_NAMESPACE", "theirs")
    assert repr(Cache.from_env(namespace="mine")) == "<Cache 'mine': memory>"


@pytest.mark.parametrize("name", ["TTL", "REQUIRE_TENANT", "OLD_SECRET"])
def test_a_bad_variable_is_named(monkeypatch, name):
    monkeypatch.setenv(f"TIERED_CACHE_{name}", "soon")
    with pytest.raises(ConfigurationError, match=f"TIERED_CACHE_{name}"):
        Cache.from_env()


def test_close_lets_go_of_connections_and_later_calls_still_work(places, redis, tmp_path, model):
    with Cache(**patient(**places)) as cache:
        cache.get_or_compute("q", model)
        assert len(redis.client.client_list()) > 1
    until(lambda: len(redis.client.client_list()) == 1)
    assert [path.name for path in tmp_path.iterdir()] == ["cache.db"]
    cache.get_or_compute("later", model)
    assert len(redis.entries()) == 2


async def test_close_leaves_a_ready_client_to_its_owner(redis, model):
    connection = redis.client.client_id()
    async with Cache(**patient(redis=redis.client)) as cache:
        await cache.aget_or_compute("q", model)
    assert connection in [int(client["id"]) for client in redis.client.client_list()]


def test_a_pickled_cache_reaches_the_same_tiers(places, model):
    cache = Cache(**patient(**places), namespace="shop")
    cache.get_or_compute("q", model)
    assert stored(pickle.loads(pickle.dumps(cache)), "q") == "answer 1"
