"""`secret=`: nothing to read, nothing to plant, and a rotation that loses nothing."""

import pytest

from support.doubles import entries_in, stored
from tiered_cache import InvalidationError, TierError
from tiered_cache._invalidation.ledger import label


def test_a_reader_of_the_tiers_learns_no_answer_tenant_tag_or_request(instance, redis):
    def readable(secret):
        redis.client.flushall()
        cache = instance("redis", secret=secret)
        cache.invalidate(tag="prices")
        cache.get_or_compute({"model": "a-model"}, lambda: "the answer", tenant="acme")
        held = b"".join(name + redis.client.get(name) for name in redis.client.scan_iter())
        key = cache.explain({"model": "a-model"}, tenant="acme").key
        labels = [label("acme", None).to_bytes(8), label(None, "prices").to_bytes(8)]
        return [clue in held for clue in (b"the answer", b"a-model", key.encode(), *labels)]

    assert all(readable(None))
    assert not any(readable("a secret"))


@pytest.mark.parametrize("theirs", [None, "another secret"])
def test_an_entry_made_without_the_secret_is_not_served(instance, redis, model, theirs):
    ours, other = instance("redis", secret="a secret"), instance("redis", secret=theirs)
    ours.get_or_compute("q", model)
    assert other.get_or_compute("q", lambda: "planted") == "planted"
    assert stored(instance("redis", secret="a secret"), "q") == "answer 1"
    redis.client.set(*entries_in(ours.tiers[0]), *entries_in(other.tiers[0]).values())
    assert stored(instance("redis", secret="a secret"), "q") is None


def test_an_altered_ledger_brings_nothing_back(instance, redis, model):
    cache = instance("redis", secret="a secret")
    cache.get_or_compute("q", model, tags="t")
    cache.invalidate(tag="t")
    ledger = redis.client.get(name := "tiered-cache/default/ledger")
    redis.client.set(name, ledger[:-1] + bytes([ledger[-1] ^ 1]))
    assert stored(instance("redis", secret="a secret"), "q") is None


def test_a_rotation_keeps_answers_and_invalidations(instance, model, clock):
    steps = ["old", ["old", "new"], ["new", "old"], "new"]
    caches = [instance("redis gcs", secret=secret) for secret in steps]
    for step in range(3):
        pair = caches[step : step + 2]  # halfway through a deployment, both run
        for writer, reader in (pair, reversed(pair)):
            answer = writer.get_or_compute(request := model(), model, tags="t")
            clock.advance(1)
            assert stored(reader, request) == answer
            reader.invalidate(tag="t")
            clock.advance(1)
            assert stored(writer, request) is None


def test_a_retired_secret_reads_nothing_new_and_its_entries_are_misses(instance, model):
    instance("redis", secret="old").get_or_compute("before", model)
    instance("redis", secret=["new", "old"]).get_or_compute("after", model)
    old, new = instance("redis", secret="old"), instance("redis", secret="new")
    assert [stored(old, "before"), stored(old, "after")] == ["answer 1", None]
    assert [stored(new, "before"), stored(new, "after")] == [None, "answer 2"]


@pytest.mark.parametrize("used_first", [False, True])
@pytest.mark.parametrize("given", [None, "a wrong secret"])
def test_upkeep_without_the_secret_raises_and_erases_nothing(instance, model, given, used_first):
    instance("redis", secret="a secret").get_or_compute("q", model)
    if used_first:
        instance("redis", secret=given).explain("q")
    outsider = instance("redis", secret=given)
    for upkeep in (outsider.clear, outsider.purge):
        with pytest.raises(InvalidationError, match="secret"):
            upkeep()
    assert stored(instance("redis", secret="a secret"), "q") == "answer 1"


@pytest.mark.parametrize("earlier", [None, "an earlier secret"])
def test_a_purge_leaves_what_it_lacks_the_secret_for(instance, model, earlier, caplog):
    outsider = instance("redis", secret=earlier)
    outsider.get_or_compute("q", model, tenant="a")
    instance("redis", secret="added later").get_or_compute("q", model, tenant="b")
    assert outsider.purge() == 0 and "need a secret" in caplog.text
    with pytest.raises(TierError, match="need a secret"):
        outsider.purge(tenant="a")
    assert stored(instance("redis", secret="added later"), "q", tenant="b") == "answer 2"
    assert len(entries_in(outsider.tiers[-1])) == 1
