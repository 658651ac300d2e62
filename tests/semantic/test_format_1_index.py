"""The index as format 1 first stored it, with no plain forms. Never regenerate `format_1.json`.

It holds the answers to "How do I reset my password?", "Is the store open?" and "What is the US?".
"""

import json
from pathlib import Path

import pytest

from tiered_cache import Cache
from tiered_cache.semantic import Semantic
from tiered_cache.tiers import DiskTier, Item, RedisTier

STORED = json.loads(Path(__file__).with_name("format_1.json").read_text())


def by_topic(text):
    return [float(word in text.lower()) for word in ("password", "store", "the us")]


@pytest.fixture(params=["disk", "redis"])
def ask(request):
    where = request.getfixturevalue(request.param)
    tier = DiskTier(where) if request.param == "disk" else RedisTier(where.url)
    tier.set_many([Item(name, bytes.fromhex(blob), None) for name, blob in STORED.items()])

    def ask(question, **settings):
        cache = Cache(**{request.param: tier}, semantic=Semantic(by_topic, **settings))
        return cache.get_or_compute(question, lambda: "fresh")

    return ask


def test_the_usual_rewordings_still_hit(ask):
    assert ask("How can I reset my password?") == "reset"
    assert ask("is the store open") == "open"
    assert ask("What's the US?") == "country"


def test_look_alikes_miss(ask):
    assert ask("Is the store still open?") == ask("What is the us?") == "fresh"


def test_a_verifier_gets_no_match_whose_text_was_not_kept(ask):
    assert ask("Is the store open?", verifier=lambda new, old: True) == "open"
    assert ask("is the store open", verifier=lambda new, old: True) == "fresh"
