import asyncio
import threading
import time
from datetime import timedelta

import pytest

from tiered_cache import Cache, ConfigurationError, MemoryTier, RedisTier, options
from tiered_cache._storage import popularity

HOUR = 3600


def use(cache, model, **times):
    for request, hits in times.items():
        for _ in range(1 + hits):
            cache.get_or_compute(request, model)


def stays(redis):
    return sorted(redis.client.ttl(key) / HOUR for key in redis.entries())


@pytest.mark.parametrize("secret", [None, "open sesame"])
def test_a_warmed_instance_serves_the_fleets_hottest_from_memory(fleet, model, secret):
    with Cache(**fleet, secret=secret) as one:
        use(one, model, local_favourite=5, shared=4, **{f"cold{n}": 0 for n in range(20)})
    with Cache(**fleet, secret=secret) as other:
        use(other, model, shared=3)

    new = Cache(**fleet, secret=secret)
    assert new.warm(seconds=60, limit=1) == 1

    use(new, pytest.fail, shared=0)
    assert new.stats().tiers["memory"].hits == 1
    use(new, pytest.fail, local_favourite=0)
    assert new.stats().tiers["redis"].hits == 1


async def test_without_a_ranking_it_loads_what_is_live(disk, model, clock, served):
    old = Cache(disk=disk, clock=clock)
    answer = old.get_or_compute("live", model, ttl=100)
    old.get_or_compute("expired", model, ttl=10)
    old.get_or_compute("invalidated", model, tags=["old"])
    old.invalidate(tag="old")
    clock.advance(50)

    new = Cache(disk=disk, clock=clock)
    assert await new.awarm(seconds=None) == 1
    assert served(new, "live") == answer
    assert new.stats().tiers["memory"].hits == 1
    clock.advance(51)
    assert served(new, "live") is None


def test_a_small_memory_keeps_the_hottest(redis, model):
    with Cache(redis=redis.url) as old:
        use(old, model, hot=3, **{f"cold{n}": 0 for n in range(100)})
    new = Cache(tiers=[MemoryTier(10_000), RedisTier(redis.url)])
    assert 1 < new.warm(seconds=60) < 100
    use(new, pytest.fail, hot=0)
    assert new.stats().tiers["memory"].hits == 1


def test_a_hanging_or_dead_tier_does_not_hold_up_the_start(redis, model):
    use(Cache(redis=redis.url), model, question=0)
    redis.freeze()
    patient = Cache(tiers=[MemoryTier(), RedisTier(redis.url, timeout=HOUR)])
    assert patient.warm(seconds=0.1) == 0
    redis.kill()
    assert Cache(redis=redis.url).warm(seconds=None) == 0


def test_hot_entries_stay_longer_in_redis_but_not_past_their_deadline(fleet, redis, model):
    with Cache(**fleet) as cache:
        use(cache, model, cold=1, warm=5, hot=500)
        with options(ttl=2 * HOUR):
            use(cache, model, brief=500)
    cold, brief, warm, hot = stays(redis)
    assert cold <= 1 < brief <= 2
    assert (round(warm), round(hot)) == (5, 24)


def test_a_stay_is_never_cut(redis, model):
    use(Cache(redis=redis.url), model, question=0)  # with no tier below, it gets its whole ttl
    with Cache(tiers=[RedisTier(redis.url), MemoryTier()]) as cache:
        use(cache, pytest.fail, question=5)
    assert round(*stays(redis)) == 7 * 24


async def test_counts_are_shared_without_close_and_off_the_loop(fleet, redis, model, monkeypatch):
    monkeypatch.setattr(popularity, "SHARE_SECONDS", 0.05)
    writers = set()

    class Watched(RedisTier):
        def set_many(self, items):
            writers.add(threading.current_thread())
            super().set_many(items)

    cache = Cache(redis=Watched(redis.url), gcs=fleet["gcs"])
    while not redis.entries() or stays(redis)[0] <= 1:
        await cache.aget_or_compute("question", model)
        await asyncio.sleep(0.01)
    assert threading.current_thread() not in writers


def test_a_purge_takes_its_entries_off_the_ranking(redis, model):
    with Cache(redis=redis.url) as cache, options(tenant="acme"):
        use(cache, model, question=3)
    [name] = redis.entries()
    digest = bytes.fromhex(name.decode().rpartition("/")[2])
    assert digest in redis.client.get("tiered-cache/default/heat")
    Cache(redis=redis.url).purge(tenant="acme")
    assert digest not in redis.client.get("tiered-cache/default/heat")


def test_a_damaged_ranking_is_replaced(redis, model):
    redis.client.set("tiered-cache/default/heat", b"nonsense")
    with Cache(redis=redis.url) as cache:
        use(cache, model, question=3)
    assert Cache(redis=redis.url).warm(seconds=60) == 1
    assert redis.client.get("tiered-cache/default/heat") != b"nonsense"


@pytest.mark.parametrize("style", ["threads", "tasks", "blocking function on a loop"])
async def test_run_ahead_is_bounded_keeps_options_and_returns_failures(cache, served, style):
    running, peaks, three_at_once = set(), [], threading.Barrier(3)

    def work(prompt):
        running.add(prompt)
        three_at_once.wait(30)
        peaks.append(len(running))
        time.sleep(0.005)
        running.remove(prompt)
        return str(10 // prompt)

    def ask(prompt):
        return cache.get_or_compute(prompt, lambda: work(prompt))

    async def aask(prompt):
        return await cache.aget_or_compute(prompt, lambda: asyncio.to_thread(work, prompt))

    with options(tenant="acme"):
        if style == "threads":
            failures = cache.run_ahead(ask, range(9), concurrency=3)
        else:
            function = aask if style == "tasks" else ask
            failures = await cache.arun_ahead(function, range(9), concurrency=3)

    assert max(peaks) == 3
    assert [(prompt, type(error)) for prompt, error in failures] == [(0, ZeroDivisionError)]
    assert (served(cache, 5, tenant="acme"), served(cache, 5)) == ("2", None)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda cache: cache.warm(seconds="5s"), "number of seconds"),
        (lambda cache: cache.warm(limit=0), "limit must be"),
        (lambda cache: cache.run_ahead(str, "one prompt"), "not one string"),
        (lambda cache: cache.run_ahead(str, ["a"], concurrency=0), "concurrency must be"),
        (lambda cache: cache.run_ahead(asyncio.sleep, [0]), "not async"),
    ],
)
def test_mistakes_are_named(cache, mistake, message):
    with pytest.raises(ConfigurationError, match=message):
        mistake(cache)


def test_ttl_may_depend_on_the_request_and_the_reply(clock, served):
    def lifetime(request, reply):
        return None if request.model == "dear" else {"news": timedelta(minutes=1), "no": 0}[reply]

    cache = Cache(ttl=lifetime, clock=clock)
    replies = {"dear": "essay", "cheap": "news", "shy": "no", "odd": "unforeseen"}
    for name, reply in replies.items():
        assert cache.get_or_compute({"model": name}, lambda reply=reply: reply) == reply

    assert [served(cache, {"model": name}) for name in replies] == ["essay", "news", None, None]
    assert cache.stats().not_stored["ttl"] == 1
    clock.advance(61)
    assert [served(cache, {"model": name}) for name in replies] == ["essay", None, None, None]
