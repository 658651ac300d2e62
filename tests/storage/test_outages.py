"""A sick Redis or bucket costs misses, never a call, and caching resumes by itself."""

import asyncio
import itertools
import threading

import pytest
from redis import Redis

from support import processes
from support.doubles import DictTier, Model, entries_in, patient, stored
from support.redis_server import until
from tiered_cache import Cache, GCSTier, InvalidationError, MemoryTier, RedisTier
from tiered_cache._storage.breaker import Breaker


@pytest.fixture(params=["blocking", "async"])
def ask(request):
    with asyncio.Runner() as runner:
        yield {
            "blocking": lambda cache, *rest: cache.get_or_compute(*rest),
            "async": lambda cache, *rest: runner.run(cache.aget_or_compute(*rest)),
        }[request.param]


def assert_it_answers_and_caches(ask, cache):
    model = Model()
    for _ in range(2):
        assert [ask(cache, n, model) for n in range(20)] == [f"answer {n + 1}" for n in range(20)]


def assert_caching_resumes(ask, cache, other):
    def is_shared(request):
        return ask(cache, request, Model()) == stored(other, request)

    requests = (f"after {number}" for number in itertools.count())
    until(lambda: is_shared(next(requests)))


@pytest.mark.parametrize("own_client", [False, True])
@pytest.mark.parametrize("fault", ["down at start", "killed", "frozen"])
def test_redis_fails_and_comes_back(redis, ask, caplog, fault, own_client):
    no_timeouts = {"socket_timeout": None, "socket_connect_timeout": None}
    place = Redis("127.0.0.1", redis.port, **no_timeouts) if own_client else redis.url
    cache = Cache(redis=RedisTier(place, timeout=0.2))
    if fault != "down at start":
        ask(cache, "before", Model())
    redis.freeze() if fault == "frozen" else redis.kill()
    assert_it_answers_and_caches(ask, cache)
    tier = cache.stats().tiers["redis"]
    assert tier.breaker == "open"
    assert tier.errors < 10  # so nearly none of the calls waited for it
    assert len(caplog.messages) == 1 or fault != "down at start"
    redis.thaw() if fault == "frozen" else redis.start()
    assert_caching_resumes(ask, cache, Cache(redis=redis.url))


@pytest.mark.parametrize("own_client", [False, True])
@pytest.mark.parametrize("fault", ["failing", "frozen"])
def test_gcs_fails_and_comes_back(gcs, ask, fault, own_client):
    cache = Cache(gcs=GCSTier(gcs.bucket() if own_client else "gs://answers", timeout=0.3))
    ask(cache, "before", Model())
    gcs.status = 503
    if fault == "frozen":
        gcs.freeze()
    assert_it_answers_and_caches(ask, cache)
    tier = cache.stats().tiers["gcs"]
    assert tier.breaker == "open"
    assert tier.errors < 10
    gcs.status = None
    gcs.thaw()
    assert_caching_resumes(ask, cache, Cache(gcs="gs://answers"))


def test_a_late_reply_is_not_taken_for_the_next_one(redis):
    redis.client.mset({"a": "of a", "b": "of b"})
    tier = RedisTier(redis.url, timeout=1)
    tier.get_many(["b"])
    redis.freeze()
    with pytest.raises(Exception, match="Timeout"):
        tier.get_many(["a"])
    redis.thaw()
    assert tier.get_many(["b"]) == [b"of b"]


def test_a_full_redis_still_serves(redis, ask, caplog):
    Cache(**patient(redis=redis.url)).get_or_compute("before", lambda: "stored")
    redis.client.config_set("maxmemory", 1)
    cache = Cache(**patient(redis=redis.url))
    assert_it_answers_and_caches(ask, cache)
    assert stored(cache, "before") == "stored"
    assert cache.stats().tiers["redis"].breaker == "read_only"
    with pytest.raises(InvalidationError, match="maxmemory"):
        cache.invalidate(tag="t")
    assert len(caplog.messages) == 1
    redis.client.config_set("maxmemory", 0)
    assert_caching_resumes(ask, cache, Cache(redis=redis.url))


def test_gcs_serves_and_takes_invalidations_while_redis_is_down(instance, redis, model, clock):
    first, second = instance("redis gcs"), instance("redis gcs")
    first.get_or_compute("q", model, tags="t")
    redis.kill()
    assert stored(second, "q") == "answer 1"
    first.invalidate(tag="t")
    clock.advance(5)
    assert stored(second, "q") is None


@pytest.mark.parametrize("reply", [RuntimeError("a bug"), [], None, ["text"], [7]])
def test_a_faulty_tier_of_ones_own_fails_no_call(ask, reply):
    class Faulty(DictTier):
        def get_many(self, keys):
            if isinstance(reply, Exception):
                raise reply
            return reply

    with Cache(tiers=[MemoryTier(), Faulty()]) as cache:
        assert_it_answers_and_caches(ask, cache)


def test_calls_answer_when_no_thread_can_be_started(redis, ask, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    cache = Cache(redis=redis.url)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        assert_it_answers_and_caches(ask, cache)
    assert_caching_resumes(ask, cache, Cache(redis=redis.url))


async def test_the_event_loop_does_no_io(places, model, monkeypatch):
    def watched(name, method):
        return lambda *arguments: used.add((name, threading.current_thread())) or method(*arguments)

    used, tiers = set(), patient(**places)
    methods = {"get_many", "set_many", "delete_many", "head", "swap", "claim", "release", "close"}
    for tier in tiers.values():
        for name in methods.intersection(dir(tier)):
            monkeypatch.setattr(tier, name, watched(name, getattr(tier, name)))
    async with Cache(**tiers) as cache:
        await cache.aget_or_compute("q", model)
        await Cache(**tiers).aget_or_compute("q", model)
        await cache.ainvalidate(tag="t")
        await cache.aclear()
        await cache.apurge()
    assert {name for name, _ in used} == methods
    assert threading.current_thread() not in {thread for _, thread in used}


async def test_hits_go_on_while_other_tasks_are_stuck_on_a_tier(instance, gcs, model):
    cache = instance("redis gcs")
    await cache.aget_or_compute("q", model)
    gcs.freeze()
    stuck = [asyncio.create_task(cache.aget_or_compute(n, model)) for n in range(40)]
    await asyncio.to_thread(until, lambda: cache.stats().tiers["redis"].misses == 41)
    cache.tiers[0].delete_many(list(entries_in(cache.tiers[0])))
    assert await cache.aget_or_compute("q", model) == "answer 1"
    assert not any(task.done() for task in stuck)
    gcs.thaw()
    assert len(set(await asyncio.gather(*stuck))) == 40


def test_requests_go_on_while_an_invalidation_waits_for_its_turn(instance, gcs, pool, model, clock):
    cache, other = instance("gcs"), instance("gcs")
    cache.get_or_compute("q", model)
    gcs.throttled = True
    waiting = pool.submit(cache.invalidate, tag="t")
    until(lambda: sum(method == "POST" for method, _ in gcs.requests) > 4)
    clock.advance(5)
    assert stored(cache, "q") == "answer 1"
    assert not waiting.done()
    gcs.throttled = False
    waiting.result()
    assert stored(other, "q", tags="t") is None


def leave_a_call_stuck(port):
    from redis import Redis

    from tiered_cache import Cache

    cache = Cache(redis=Redis("127.0.0.1", port, socket_timeout=None))
    return cache.get_or_compute("q", lambda: "answer")


def test_a_stuck_call_does_not_keep_the_process_from_ending(redis):
    redis.freeze()
    assert processes.in_new_process(leave_a_call_stuck, redis.port) == "answer"


def test_only_the_first_call_waits_for_a_frozen_tier(redis, model, clock, monkeypatch):
    def try_recovery(breaker, original=Breaker.try_recovery):
        is_over = original(breaker)
        probed.append(breaker)
        return is_over

    probed = []
    monkeypatch.setattr(Breaker, "try_recovery", try_recovery)
    cache = Cache(redis=RedisTier(redis.url, timeout=0.1), clock=clock)
    own = cache._engine.stack.guarded_tiers[-1].breaker
    redis.freeze()
    for number in range(3):
        cache.get_or_compute(number, model)
        clock.advance(60)
        until(lambda number=number: probed.count(own) > number)
    assert cache.stats().tiers["redis"].errors == 1


@pytest.mark.parametrize("jump", [0, -86_400])
def test_a_tier_comes_back_though_the_clock_stands_still_or_goes_back(redis, model, clock, jump):
    cache = Cache(redis=RedisTier(redis.url, timeout=0.2), clock=clock)
    redis.freeze()
    cache.get_or_compute("q", model)
    assert cache.stats().tiers["redis"].breaker == "open"
    clock.advance(jump)
    redis.thaw()
    assert until(lambda: cache.stats().tiers["redis"].breaker == "closed")
