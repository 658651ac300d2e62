"""The stored form: what it holds, and what happens when it is damaged."""

import os
import pickle
import zlib

import pytest
import zstandard
from msgspec import msgpack

from support.doubles import DictTier, entries_in, patient, stored
from tiered_cache import Cache
from tiered_cache.tiers import Item

DAMAGE = {
    "cut short": lambda blob: blob[:-3],
    "junk": lambda blob: b"\xc1junk",
    "a pickle": lambda blob: pickle.dumps("planted"),
    "a later format": lambda blob: b"TC\x02" + blob[3:],
    "other fields": lambda blob: b"TC\1\0" + zlib.crc32(b"TC\1\0entry\x90").to_bytes(4) + b"\x90",
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("place", ["disk", "redis", "gcs"])
def test_a_damaged_entry_is_a_miss_with_one_line_and_is_replaced(
    places, model, caplog, place, damage
):
    tier = patient(**places)[place]
    cache = Cache(tiers=[tier])
    cache.get_or_compute("q", model)
    [(name, blob)] = entries_in(tier).items()
    tier.set_many([Item(name, DAMAGE[damage](blob))])
    assert [cache.get_or_compute("q", model) for _ in range(2)] == ["answer 2"] * 2
    [line] = caplog.messages
    assert f"Skipped an entry in the {place} tier" in line


@pytest.mark.parametrize("secret", [None, "a secret"])
@pytest.mark.parametrize("reply", ["short", "compressible " * 99])
def test_no_cut_and_no_flipped_bit_is_served(secret, reply):
    tier = DictTier()
    cache = Cache(tiers=[tier], secret=secret)
    cache.get_or_compute("q", lambda: reply)
    [(name, blob)] = entries_in(tier).items()
    assert stored(cache, "q") == reply
    for at in range(len(blob)):
        for broken in (blob[:at], blob[:at] + bytes([blob[at] ^ 1]) + blob[at + 1 :]):
            tier.values[name] = broken
            assert stored(cache, "q") is None


@pytest.mark.parametrize("secret", [None, "a secret"])
def test_an_entry_under_another_requests_name_is_not_served(model, secret):
    tier = DictTier()
    cache = Cache(tiers=[tier], secret=secret)
    for request in "ab":
        cache.get_or_compute(request, model)
    entries = entries_in(tier)
    tier.values.update(zip(entries, reversed(entries.values()), strict=True))
    assert [stored(cache, request) for request in "ab"] == [None, None]


def test_a_good_copy_below_mends_a_damaged_one_above(disk, model):
    cache = Cache(disk=disk)
    cache.get_or_compute("q", model)
    memory, good = cache.tiers[0], entries_in(cache.tiers[1])
    memory.set_many([Item(*good, b"junk")])
    assert stored(cache, "q") == "answer 1"
    assert entries_in(memory) == good


def test_an_entry_is_compressed_only_when_that_pays():
    tier = DictTier()
    for number, reply in enumerate(["short", os.urandom(5000), "word " * 1000]):
        Cache(tiers=[tier]).get_or_compute(number, lambda reply=reply: reply)
    assert [blob[3] for blob in entries_in(tier).values()] == [0, 0, 1]


def test_the_bytes_are_as_the_format_page_says(clock):
    tier, reply = DictTier(), "word " * 1000
    Cache(tiers=[tier], ttl=60, clock=clock).get_or_compute({"model": "m"}, lambda: reply)
    [(name, blob)] = entries_in(tier).items()
    assert blob[:4] == b"TC\x01\x01"
    assert int.from_bytes(blob[4:8]) == zlib.crc32(blob[:4] + b"entry" + blob[8:])
    key, created, deadline, epoch, *rest, _, payload = msgpack.decode(
        zstandard.decompress(blob[8:])
    )
    assert name == f"tiered-cache/default/e/{key.hex()}"
    assert (created, deadline) == (clock.now, clock.now + 60)
    assert rest == [0, [], "function", "m", {}]
    assert msgpack.decode(payload) == reply
    slots = msgpack.decode(tier.values["tiered-cache/default/ledger"][16:])
    assert msgpack.decode(slots[b""][8:]) == [epoch, clock.now, 0, 0, {}, ["custom"]]


def test_no_prompt_tenant_or_tag_is_stored_or_logged(model, caplog):
    caplog.set_level("DEBUG")
    tier = DictTier()
    cache = Cache(tiers=[tier])
    request = {"prompt": "PRIVATE", "api_key": "PRIVATE"}
    cache.get_or_compute(request, model, tenant="PRIVATE", tags="PRIVATE")
    cache.get_or_compute(request, object)
    cache.invalidate(tag="PRIVATE")
    assert len(tier.values) == 2
    assert caplog.text
    assert "PRIVATE" not in repr(tier.values) + caplog.text
