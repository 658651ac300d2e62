"""The ledger's copies, its loss, its size, and the grace period without it."""

import pytest

from support.doubles import DictTier, stored
from tiered_cache import Cache, MemoryTier, Resilience
from tiered_cache._invalidation.ledger import MAX_MARKS

LEDGER = "tiered-cache/default/ledger"


def keep_one_and_end_one(cache):
    cache.get_or_compute("kept", lambda: "kept")
    cache.get_or_compute("ended", lambda: "ended", tags="t")
    cache.invalidate(tag="t")


def survivors(cache):
    return [request for request in ("kept", "ended") if stored(cache, request)]


@pytest.mark.parametrize("tiers", ["disk", "redis", "gcs", "disk gcs", "disk redis gcs"])
def test_a_restart_with_some_of_the_tiers_reads_the_same_entries(instance, tiers):
    keep_one_and_end_one(instance())
    assert survivors(instance(tiers)) == ["kept"]


def test_an_instance_with_some_of_the_tiers_can_invalidate(instance, model, clock):
    full = instance("redis gcs")
    full.get_or_compute("q", model, tags="t")
    instance("redis").invalidate(tag="t")
    clock.advance(1)
    assert stored(full, "q") is stored(instance("gcs"), "q") is None


def test_adding_a_tier_keeps_the_entries(instance):
    keep_one_and_end_one(instance("redis"))
    assert survivors(instance("redis gcs")) == ["kept"]


def test_a_flush_of_a_copy_loses_nothing(instance, redis):
    keep_one_and_end_one(instance("redis gcs"))
    redis.client.flushall()
    assert survivors(instance("redis gcs")) == survivors(instance("redis")) == ["kept"]


def test_a_copy_serves_while_the_home_is_down(instance, gcs, clock):
    keep_one_and_end_one(instance("redis gcs"))
    gcs.status = 503
    clock.advance(3600)
    assert survivors(instance("redis gcs")) == ["kept"]


@pytest.mark.parametrize("left", [None, b"junk", bytes(16) + b"\x81\xc4\0\xc4\1x"])
def test_a_home_that_has_lost_its_ledger_makes_the_cache_cold(instance, redis, clock, model, left):
    running = instance("disk redis")
    running.get_or_compute("q", model, tags="t")
    instance("redis").invalidate(tag="t")  # the disk's copy never hears of it
    redis.client.set(LEDGER, left) if left else redis.client.flushall()
    clock.advance(1)
    assert stored(instance("disk redis"), "q") is stored(running, "q") is None
    running.get_or_compute("q", model)
    assert stored(instance("redis"), "q") == "answer 2"


def test_a_home_restored_from_a_backup_is_brought_forward(instance, redis, clock):
    cache = instance("redis")
    stored(cache, "q")
    backup = redis.client.get(LEDGER)
    keep_one_and_end_one(cache)
    redis.client.set(LEDGER, backup)
    clock.advance(1)
    assert survivors(cache) == survivors(instance("redis")) == ["kept"]


@pytest.mark.parametrize("tiers", ["redis", "gcs", "disk redis gcs"])
def test_a_cold_start_of_many_agrees_on_one_epoch(instance, pool, clock, tiers):
    caches = [instance(tiers) for _ in range(8)]

    def start(number):
        clock.advance(0.001)
        return caches[number].get_or_compute(number, lambda: "answer")

    answers = list(pool.map(start, range(8)))
    fresh = instance(tiers)
    assert [stored(fresh, number) for number in range(8)] == answers


@pytest.mark.parametrize(("setting", "grace"), [(None, 300), (Resilience(grace=20), 20)])
def test_an_instance_that_is_cut_off_serves_for_the_grace_period(
    instance, gcs, model, clock, setting, grace
):
    cache = instance("disk gcs", resilience=setting)
    cache.get_or_compute("old", model)
    gcs.status = 503
    clock.advance(grace - 1)
    assert stored(cache, "old") == "answer 1"
    cache.get_or_compute("young", model)
    clock.advance(2)
    assert [stored(cache, "old"), stored(cache, "young")] == [None, "answer 2"]
    clock.advance(grace)
    assert stored(cache, "young") is None
    gcs.status = None
    cache.invalidate(tag="unrelated")
    assert stored(cache, "old") == "answer 1"


def test_hits_between_polls_do_no_io(instance, model, gcs, redis):
    cache = instance()
    cache.get_or_compute("q", model)
    gcs.requests.clear()
    redis.client.config_resetstat()
    assert {stored(cache, "q") for _ in range(100)} == {"answer 1"}
    assert gcs.requests == []
    assert redis.client.info()["total_commands_processed"] <= 1  # the reset itself


def test_a_clock_that_is_set_back_hides_no_invalidation(instance, model, clock):
    cache = instance("redis")
    cache.invalidate(tag="t")
    cache.get_or_compute("q", model, tags="t")
    clock.advance(-3600)
    instance("redis").invalidate(tag="t")
    assert stored(cache, "q") is None


def test_an_interrupted_poll_loses_no_invalidation(model, clock):
    def interrupt(key):
        del home.head
        raise KeyboardInterrupt

    copy, home = DictTier(), DictTier()
    home.name, home.keeps_timeout = "home", True
    cache = Cache(tiers=[MemoryTier(), copy, home], clock=clock)
    cache.get_or_compute("q", model, tags="t")
    Cache(tiers=[copy]).invalidate(tag="t")
    clock.advance(1)
    home.head = interrupt
    with pytest.raises(KeyboardInterrupt):
        stored(cache, "q")
    assert stored(cache, "q") is stored(Cache(tiers=[copy]), "q") is None


def test_the_ledger_is_bounded_and_folds_only_past_its_bound(clock):
    tier = DictTier()
    cache = Cache(tiers=[tier], clock=clock)
    keep_one_and_end_one(cache)
    cache.invalidate(tag=list(range(100_000)))
    assert survivors(cache) == ["kept"]
    size = len(tier.values[LEDGER])
    cache.invalidate(tag=list(range(100_000, MAX_MARKS - 1)))
    cache.get_or_compute("latest", lambda: "latest")
    cache.invalidate(tag="one too many")
    assert len(tier.values[LEDGER]) < size
    assert survivors(cache) == []
    assert stored(cache, "latest") == "latest"


def test_an_instance_that_could_not_read_the_ledger_spoils_nothing(instance, gcs, model):
    first = instance("gcs")
    answers = [first.get_or_compute(number, model) for number in range(5)]
    newcomer, answer, failed = instance("gcs"), gcs.answer, []

    def fail_once(request, body):
        if failed:
            return answer(request, body)
        failed.append(request.path)
        return request.reply(503, {"error": {"code": 503, "message": "Try again."}})

    gcs.answer = fail_once
    for number in range(5):
        newcomer.get_or_compute(number, model)
    assert "ledger" in failed[0]
    assert [stored(instance("gcs"), number) for number in range(5)] == answers
