"""Stale-if-error and early refresh."""

import asyncio

import pytest

from support.doubles import HeldModel, stored
from tiered_cache import Resilience

STALE, EARLY = Resilience(stale_if_error=1000), Resilience(early_refresh=10)


def down():
    raise OSError("the provider is down")


def test_both_are_off_by_default(instance, model, clock):
    cache = instance("", ttl=100)
    cache.get_or_compute("q", model)
    clock.advance(99.9)
    assert cache.get_or_compute("q", model) == "answer 1"
    clock.advance(1)
    with pytest.raises(OSError):
        cache.get_or_compute("q", down)


async def test_an_expired_answer_stands_in_only_for_a_failure(instance, model, clock, redis):
    instance("redis", ttl=100, resilience=STALE).get_or_compute("q", model)
    assert 1000 < redis.client.ttl(*redis.entries()) <= 1100
    clock.advance(500)
    cache = instance("redis", resilience=STALE)
    assert cache.get_or_compute("q", down) == await cache.aget_or_compute("q", down) == "answer 1"
    assert (cache.stats().stale, cache.stats().hits) == (2, 0)
    assert stored(cache, "q") is None
    assert cache.get_or_compute("q", model) == "answer 2"


@pytest.mark.parametrize("reason", ["too old", "invalidated", "invalidated meanwhile", "refresh"])
def test_when_no_old_answer_may_stand_in(instance, model, clock, reason):
    def fail():
        if reason == "invalidated meanwhile":
            instance("redis").invalidate(tag="t")
            clock.advance(0.01)
        down()

    cache = instance("redis", ttl=100, resilience=STALE)
    cache.get_or_compute("q", model, tags="t")
    clock.advance(1101 if reason == "too old" else 500)
    if reason == "invalidated":
        cache.invalidate(tag="t")
    with pytest.raises(OSError):
        cache.get_or_compute("q", fail, mode="refresh" if reason == "refresh" else "use")


async def test_a_cancellation_is_no_failure(instance, model, clock):
    cache = instance("", ttl=100, resilience=STALE)
    cache.get_or_compute("q", model)
    clock.advance(500)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(cache.aget_or_compute("q", lambda: asyncio.sleep(100)), 0.01)


def test_what_is_built_from_a_stale_answer_is_not_stored(instance, model, clock):
    cache = instance("", ttl=100, resilience=STALE)
    cache.get_or_compute("inner", model)
    clock.advance(500)
    assert cache.get_or_compute("outer", lambda: cache.get_or_compute("inner", down)) == "answer 1"
    assert stored(cache, "outer") is None


def test_one_caller_in_the_fleet_renews_while_the_rest_are_served(instance, pool, clock):
    caches, model = [instance("redis", ttl=100, resilience=EARLY) for _ in range(2)], HeldModel()
    caches[0].get_or_compute("q", lambda: "old")
    clock.advance(89)
    assert [cache.get_or_compute("q", model) for cache in caches] == ["old"] * 2
    clock.advance(2)
    renewal = pool.submit(caches[0].get_or_compute, "q", model)
    model.started.wait()
    assert [cache.get_or_compute("q", model) for cache in caches] == ["old"] * 2
    model.go.set()
    assert renewal.result() == "answer 1"
    assert [cache.get_or_compute("q", model) for cache in caches] == ["answer 1"] * 2
    clock.advance(50)
    assert [stored(cache, "q") for cache in caches] == ["answer 1"] * 2


def test_a_failed_renewal_serves_the_answer_and_is_not_repeated(instance, model, clock):
    cache = instance("", ttl=100, resilience=EARLY)
    cache.get_or_compute("q", model)
    clock.advance(95)
    assert cache.get_or_compute("q", down) == cache.get_or_compute("q", model) == "answer 1"
    clock.advance(6)
    assert cache.get_or_compute("q", model) == "answer 2"


def test_a_short_lived_entry_is_not_renewed_on_every_hit(instance, model, clock):
    cache = instance("", ttl=4, resilience=EARLY)
    cache.get_or_compute("q", model)
    clock.advance(1)
    assert cache.get_or_compute("q", model) == "answer 1"
