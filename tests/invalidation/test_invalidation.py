"""What was invalidated is gone everywhere, and stays gone."""

import time

import pytest

from support.doubles import HeldModel, entries_in, stored
from tiered_cache import Cache, ConfigurationError, InvalidationError, TierError

ASKERS = {
    "plain": {},
    "tagged": {"tags": ["prices"]},
    "acme": {"tenant": "acme"},
    "acme tagged": {"tenant": "acme", "tags": ["prices", "faq"]},
    "zeta tagged": {"tenant": "zeta", "tags": ["prices"]},
}


@pytest.mark.parametrize(
    ("what", "ended"),
    [
        ({"tag": "prices"}, {"tagged", "acme tagged", "zeta tagged"}),
        ({"tag": ["faq", "unused"]}, {"acme tagged"}),
        ({"tenant": "acme"}, {"acme", "acme tagged"}),
        ({"tenant": "zeta", "tag": "prices"}, {"zeta tagged"}),
        ({"tag": "acme"}, set()),
    ],
)
def test_it_ends_just_what_it_names_at_once(model, what, ended):
    cache = Cache(require_tenant=False)
    for request, options in ASKERS.items():
        cache.get_or_compute(request, model, **options)
    cache.invalidate(**what)
    assert {r for r, options in ASKERS.items() if not stored(cache, r, **options)} == ended
    for request, options in ASKERS.items():
        assert cache.get_or_compute(request, model, **options) == stored(cache, request, **options)


def test_one_answer_can_be_dropped(cache, model):
    for request in "ab":
        cache.get_or_compute(request, model)
    cache.invalidate(key=cache.explain("a").key)
    assert [stored(cache, request) for request in "ab"] == [None, "answer 2"]


def test_the_tags_of_the_reader_and_of_the_sources_count_too(cache, model):
    cache.get_or_compute("untagged", model)
    cache.get_or_compute("outer", lambda: cache.get_or_compute("inner", model, tags="t"))
    cache.invalidate(tag="t")
    assert stored(cache, "untagged", tags="t") is stored(cache, "outer") is None


@pytest.mark.parametrize("what", [{}, {"tag": ""}, {"key": "q"}, {"key": "0" * 64, "tag": "t"}])
def test_a_call_that_names_nothing_clearly_raises(cache, what):
    with pytest.raises(ConfigurationError):
        cache.invalidate(**what)


@pytest.mark.parametrize("clear", [False, True])
@pytest.mark.parametrize(
    ("tiers", "seconds"), [("disk", 1), ("redis", 1), ("redis gcs", 1), ("gcs", 5)]
)
def test_it_reaches_another_instances_memory_in_time(instance, model, clock, tiers, seconds, clear):
    caller, other = instance(tiers), instance(tiers)
    other.get_or_compute("q", model, tags="t")
    caller.clear() if clear else caller.invalidate(tag="t")
    clock.advance(seconds)
    assert stored(other, "q") is None


async def test_wait_returns_once_the_others_have_seen_it(instance, model):
    caller, other = instance("redis", clock=time.time), instance("redis", clock=time.time)
    other.get_or_compute("q", model, tenant="acme")
    await caller.ainvalidate(tenant="acme", wait=True)
    assert stored(other, "q", tenant="acme") is None


def test_an_answer_asked_for_just_after_it_is_kept(instance, model, clock):
    caller, other = instance("redis"), instance("redis")
    stored(other, "q")
    caller.invalidate(tag="t")
    clock.advance(0.01)
    other.get_or_compute("q", model, tags="t")
    assert stored(caller, "q") == "answer 1"


def test_it_makes_the_same_requests_however_many_entries_there_are(instance, model, gcs):
    def requests_of_one():
        gcs.requests.clear()
        cache.invalidate(tag="t")
        return list(gcs.requests)

    cache = instance("gcs")
    cache.get_or_compute("first", model, tags="t")
    with_one = requests_of_one()
    for number in range(30):
        cache.get_or_compute(number, model, tags="t")
    assert requests_of_one() == with_one


@pytest.mark.parametrize("seen", [False, True])
def test_a_call_in_flight_does_not_bring_it_back(instance, pool, clock, seen):
    slow, caller, model = instance(), instance(), HeldModel()
    asked = pool.submit(slow.get_or_compute, "q", model, tags="t")
    model.started.wait()
    caller.invalidate(tag="t")
    clock.advance(seen)
    model.go.set()
    assert asked.result() == "answer 1"
    clock.advance(1)
    assert [stored(cache, "q") for cache in (slow, caller, instance())] == [None] * 3


def test_a_promotion_by_an_instance_that_has_not_heard_does_not(instance, model, redis, clock):
    caller, late = instance("redis gcs"), instance("redis gcs")
    caller.get_or_compute("q", model, tags="t")
    late.get_or_compute("other", model)
    caller.invalidate(tag="t")
    redis.client.delete(*redis.entries())
    assert stored(late, "q") == "answer 1"
    assert len(redis.entries()) == 1
    clock.advance(1)
    assert [stored(cache, "q") for cache in (late, caller, instance("redis"))] == [None] * 3


@pytest.mark.parametrize("tiers", ["disk", "redis", "gcs", "redis gcs"])
def test_simultaneous_invalidations_all_hold(instance, pool, model, tiers):
    caches = [instance(tiers) for _ in range(6)]
    for tag in range(7):
        caches[0].get_or_compute(tag, model, tags=tag)
    list(pool.map(lambda tag: caches[tag].invalidate(tag=tag), range(6)))
    fresh = instance(tiers)
    assert [stored(fresh, tag) for tag in range(7)] == [None] * 6 + ["answer 7"]


def test_one_that_is_not_durable_raises_holds_here_and_spreads_later(instance, model, gcs, clock):
    caller = instance("gcs")
    caller.get_or_compute("q", model, tags="t")
    gcs.read_only = True
    with pytest.raises(InvalidationError, match="permission"):
        caller.invalidate(tag="t")
    assert stored(caller, "q") is None
    gcs.read_only = False
    clock.advance(5)
    assert stored(caller, "q") is stored(instance("gcs"), "q") is None


def test_it_works_the_moment_that_a_tier_is_back(instance, model, redis):
    cache = instance("redis")
    redis.kill()
    for _ in range(4):
        with pytest.raises(InvalidationError, match="redis tier"):
            cache.clear()
    redis.start()
    cache.clear()
    assert cache.stats().tiers["redis"].breaker == "closed"


def test_purge_erases_a_tenants_bytes_from_every_tier(instance, tmp_path):
    def everything():
        files = [path.read_bytes() for path in tmp_path.iterdir()]
        return [b"".join(files), *(b"".join(entries_in(t).values()) for t in cache.tiers)]

    cache = instance()
    for number in range(20):
        cache.get_or_compute(number, lambda: "ACME-DATA", tenant="acme")
    cache.get_or_compute("q", lambda: "ZETA-DATA", tenant="zeta")
    assert all(b"ACME-DATA" in held for held in everything())
    assert cache.purge(tenant="acme") == 20
    assert all(b"ZETA-DATA" in held and b"ACME-DATA" not in held for held in everything())


def test_purge_erases_an_evicted_answer_from_the_disks_log(tmp_path):
    cache = Cache(disk=tmp_path / "cache.db", require_tenant=False)
    cache.get_or_compute("q", lambda: "ACME-DATA", tenant="acme", ttl=0.01)
    time.sleep(0.02)
    cache.get_or_compute("other", lambda: "this write reclaims the expired row")
    cache.purge(tenant="acme")
    assert not any(b"ACME-DATA" in path.read_bytes() for path in tmp_path.iterdir())


async def test_purge_without_a_tenant_erases_what_has_ended(instance, model, clock):
    cache = instance()
    for request, options in {"a": {"ttl": 1000}, "b": {"tags": "t"}, "c": {}}.items():
        cache.get_or_compute(request, model, **options)
    cache.invalidate(tag="t")
    clock.advance(1000)
    assert await cache.apurge() == 2
    assert [len(entries_in(tier)) for tier in cache.tiers] == [1] * 4
    assert stored(cache, "c") == "answer 3"


def test_a_purge_that_missed_a_tier_raises(instance, model, redis):
    cache = instance("redis gcs")
    cache.get_or_compute("q", model)
    redis.kill()
    with pytest.raises(TierError, match=r"incomplete.*redis"):
        cache.purge()
