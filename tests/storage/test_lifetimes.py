"""Promotion, deadlines, and what sets one cache's entries apart from another's."""

from datetime import timedelta

import pytest

from support.doubles import entries_in, patient, stored
from tiered_cache import Cache, options


def test_a_miss_is_written_to_every_tier(places, model):
    cache = Cache(**patient(**places))
    cache.get_or_compute("q", model)
    assert [tier.name for tier in cache.tiers] == ["memory", "disk", "redis", "gcs"]
    copies = [entries_in(tier) for tier in cache.tiers]
    assert len(copies[0]) == 1
    assert copies == copies[:1] * 4


@pytest.mark.parametrize("depth", [1, 2, 3])
async def test_a_hit_is_promoted_with_its_deadline_unchanged(places, model, clock, depth):
    events = []
    cache = Cache(**patient(**places), ttl=100, clock=clock, listeners=[events.append])
    cache.get_or_compute("q", model)
    written = entries_in(cache.tiers[depth])
    for tier in cache.tiers[:depth]:
        tier.delete_many(list(written))
    clock.advance(90)
    assert [await cache.aget_or_compute("q", model) for _ in range(2)] == ["answer 1"] * 2
    assert [e.tier for e in events if e.type == "hit"] == [cache.tiers[depth].name, "memory"]
    assert [entries_in(tier) for tier in cache.tiers] == [written] * 4
    clock.advance(10)
    assert stored(cache, "q") is None


def test_a_promoted_entry_gets_only_the_time_it_has_left(redis, gcs, model, clock):
    cache = Cache(tiers=[*patient(redis=redis.url, gcs="gs://answers").values()], clock=clock)
    cache.get_or_compute("q", model, ttl=1000)
    redis.client.delete(*redis.entries())
    clock.advance(900)
    assert stored(cache, "q") == "answer 1"
    assert 0 < redis.client.ttl(*redis.entries()) <= 100


@pytest.mark.parametrize(
    ("setting", "per_request", "seconds"),
    [
        ({}, {}, 7 * 86400),
        ({"ttl": 60}, {}, 60),
        ({"ttl": timedelta(hours=1)}, {}, 3600),
        ({"ttl": 60}, {"ttl": 600}, 600),
        ({"ttl": lambda request, reply: 10 * len(reply)}, {}, 80),
    ],
)
def test_an_entry_read_again_and_again_ends_on_time(model, clock, setting, per_request, seconds):
    clock.now = 1e9
    cache = Cache(clock=clock, **setting)
    for _ in range(10):
        assert cache.get_or_compute("q", model, **per_request) == "answer 1"
        clock.advance(seconds / 10)
    assert cache.get_or_compute("q", model) == "answer 2"


def test_a_ttl_of_none_keeps_for_ever(places, model, clock):
    Cache(**patient(**places), ttl=None, clock=clock).get_or_compute("q", model)
    clock.advance(1e10)
    assert stored(Cache(**patient(**places), clock=clock), "q") == "answer 1"


def test_an_answer_ends_with_the_answers_it_was_built_from(model, clock):
    cache = Cache(clock=clock)
    cache.get_or_compute("outer", lambda: cache.get_or_compute("inner", model, ttl=10))
    assert stored(cache, "outer") == "answer 1"
    clock.advance(10)
    assert stored(cache, "outer") is None


def test_namespaces_share_nothing_even_when_one_begins_like_another(places, model):
    names = ["a", "a/e", "a*", "A", "..", "a%2Fe", "é"]
    caches = [Cache(**patient(**places), namespace=name) for name in names]
    answers = [cache.get_or_compute("q", model) for cache in caches]
    assert len(set(answers)) == len(names)
    caches[0].clear()
    assert caches[0].purge() == 1
    again = [stored(Cache(**patient(**places), namespace=name), "q") for name in names]
    assert again == [None, *answers[1:]]


def test_a_version_starts_afresh(disk, model):
    versions = [None, "1", "2", "1"]
    answers = [Cache(disk=disk, version=v).get_or_compute("q", model) for v in versions]
    assert answers == ["answer 1", "answer 2", "answer 3", "answer 2"]


def test_tenants_and_samples_have_their_own_answers(model):
    cache = Cache(require_tenant=False)
    scopes = [{}, {"tenant": "a"}, {"tenant": "b"}, *({"sample": n} for n in range(5))]
    for _ in range(2):
        for number, scope in enumerate(scopes, 1):
            with options(**scope):
                assert cache.get_or_compute("q", model) == f"answer {number}"


def test_require_tenant_leaves_a_request_without_one_uncached(model):
    cache = Cache(require_tenant=True)
    assert cache.get_or_compute("q", model) != cache.get_or_compute("q", model)
    assert cache.stats().bypasses == {"no_tenant": 2}


def test_clear_leaves_another_applications_keys(redis, model):
    redis.client.set("session:1", "theirs")
    cache = Cache(**patient(redis=redis.url))
    cache.get_or_compute("q", model)
    cache.clear()
    assert stored(cache, "q") is None
    cache.purge()
    assert redis.entries() == []
    assert redis.client.get("session:1") == b"theirs"
