import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import Redis
from redis.asyncio import Redis as AsyncRedis

from support.doubles import patient, stored
from support.redis_server import until
from tiered_cache import Cache, ConfigurationError, RedisTier
from tiered_cache.tiers import Item


def test_construction_does_not_connect(redis):
    def connections():
        return redis.client.info()["total_connections_received"]

    before = connections()
    cache = Cache(**patient(redis=redis.url))
    assert connections() == before
    assert stored(cache, "q") is None
    assert connections() > before


def test_the_expiry_is_set_by_the_command_that_sets_the_value(redis):
    RedisTier(redis.url, timeout=20).set_many([Item("brief", b"x", ttl=600), Item("lasting", b"x")])
    assert 500 < redis.client.ttl("brief") <= 600
    assert redis.client.ttl("lasting") == -1
    assert not any("expire" in name for name in redis.client.info("commandstats"))


def test_an_entry_stays_its_whole_ttl_when_nothing_is_below(redis, model):
    Cache(**patient(redis=redis.url), ttl=86400).get_or_compute("q", model)
    assert 86000 < redis.client.ttl(*redis.entries()) <= 86400


def test_entries_stay_about_an_hour_above_gcs_and_do_not_end_together(redis, gcs, model):
    cache = Cache(**patient(redis=redis.url, gcs="gs://answers"))
    for number in range(20):
        cache.get_or_compute(number, model)
    stays = [redis.client.ttl(name) for name in redis.entries()]
    assert 3100 < min(stays) < max(stays) - 60 < max(stays) <= 3600


def test_it_needs_no_command_that_managed_services_block(start_redis, model):
    blocked = ("CLIENT", "CONFIG", "MODULE", "EVAL", "KEYS", "FLUSHDB")
    redis = start_redis(*(f'rename-command {name} ""' for name in blocked))
    cache = Cache(**patient(redis=redis.url))
    cache.get_or_compute("q", model)
    assert stored(Cache(**patient(redis=redis.url)), "q") == "answer 1"
    cache.clear()
    assert cache.purge() == 1


def test_a_connection_that_the_server_closed_costs_no_miss(redis):
    tier = RedisTier(redis.url, timeout=20)
    tier.set_many([Item("a", b"one")])
    assert redis.client.client_kill_filter(_type="normal", skipme=True)
    assert tier.get_many(["a"]) == [b"one"]


def test_a_spent_pool_is_no_outage(redis, model):
    client = Redis("127.0.0.1", redis.port, max_connections=1)
    cache = Cache(tiers=[RedisTier(client, timeout=20)])
    cache.get_or_compute("q", model)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: cache.get_or_compute("q", model), range(80))) == {"answer 1"}
    assert cache.stats().tiers["redis"].errors == 0


def test_a_wrong_password_is_named_once_and_not_shown(redis, model, caplog):
    cache = Cache(redis=redis.url.replace("//", "//user:hunter2@"))
    assert [cache.get_or_compute(n, model) for n in range(5)][-1] == "answer 5"
    [line] = caplog.messages
    assert "password" in line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    "url",
    [
        "localhost:6379",
        "http://:hunter2@localhost",
        "redis://:hunter2@",
        "redis://:hunter2@localhost:port",
        "redis://:hunter2@localhost/zero",
        "redis://user:hunter2/x@localhost",
        "redis://user:hunter2#x@localhost",
        "redis://:hunter2@localhost?no_such_option=1",
        "redis://:hunter2@[::1",
        "",
    ],
)
def test_a_bad_url_raises_without_its_password(url):
    with pytest.raises(ConfigurationError, match="Write redis://") as caught:
        Cache(redis=url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("client", "mend"),
    [
        (6379, "must be a URL"),
        (AsyncRedis(), "blocking client"),
        (Redis(decode_responses=True), "decode_responses=False"),
    ],
)
def test_a_bad_client_raises(client, mend):
    with pytest.raises(ConfigurationError, match=mend):
        Cache(redis=client)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(ConfigurationError, match="'redis' extra"):
        Cache(redis="redis://localhost")


def test_one_timeout_drops_every_idle_connection(redis):
    tier = RedisTier(redis.url, timeout=3)

    def connections():
        return {client["id"] for client in redis.client.client_list()}

    others = connections()
    with ThreadPoolExecutor(4) as pool:
        waiting = [pool.submit(tier._send, ("BLPOP", "list", 0)) for _ in range(4)]
        until(lambda: len(connections() - others) == 4)
        redis.client.rpush("list", *"abcd")
        assert all(call.result() for call in waiting)
    ours = connections() - others
    redis.freeze()
    with pytest.raises(Exception, match="Timeout"):
        tier.get_many(["key"])
    redis.thaw()
    assert len(ours) == 4 and until(lambda: ours.isdisjoint(connections()))
