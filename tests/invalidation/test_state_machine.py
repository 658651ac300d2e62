"""Three instances under seeded schedules of writes, invalidations, flushes and outages.

The tiers are dicts, so that each instance can lose each one separately and a schedule takes
milliseconds. All above them is the real thing.
"""

import random
from collections import Counter
from dataclasses import dataclass

import pytest

from support.doubles import Clock, DictTier
from tiered_cache import Cache, InvalidationError, MemoryTier, Resilience, options
from tiered_cache._invalidation.ledger import Ledger

TTL, GRACE, SPREAD = 400, 30, 5
LAYOUTS = ["redis", "gcs", "redis gcs", "disk redis", "disk redis gcs"]


class Line(DictTier):
    """One instance's way to a store. A write sent while it is cut may arrive much later."""

    keeps_timeout = True

    def __init__(self, name, values, late):
        self.name, self.values, self._late = name, values, late
        self.slow, self.reach = name == "gcs", "machine" if name == "disk" else "fleet"
        self.cut_at, self.mended_at = None, 0

    def get_many(self, keys):
        if self.cut_at:
            raise ConnectionError
        return super().get_many(keys)

    def set_many(self, items):
        if self.cut_at:
            self._late += [(self.values, item) for item in items if "/e/" in item.key]
            raise ConnectionError
        super().set_many(items)


@dataclass
class Invalidation:
    tenant: str | None
    tag: str | None
    at: float
    by: Cache
    durable: bool


class Fleet:
    def __init__(self, layout, seed):
        self.random, self.clock = random.Random(seed), Clock()
        self.late, self.invalidations, self.faults, self.seen = [], [], [], Counter()
        shared = {"redis": {}, "gcs": {}}
        self.lines = [
            [Line(name, shared.get(name, {}), self.late) for name in layout.split()]
            for _ in range(3)
        ]
        self.caches = [self.new_cache(number) for number in range(3)]

    def new_cache(self, number):
        tiers = [MemoryTier(), *self.lines[number]]
        return Cache(tiers=tiers, ttl=TTL, resilience=Resilience(grace=GRACE), clock=self.clock)

    def run(self, steps, depth=0):
        weights = {self.ask: 40, self.wait: 12, self.invalidate: 6, self.mend: 6, self.cut: 3}
        weights |= {self.restart: 2, self.deliver: 2, self.evict: 2, self.flush: 1}
        for action in self.random.choices(list(weights), list(weights.values()), k=steps):
            self.clock.advance(0.001)
            self.depth = depth
            action(self.random.randrange(3))

    def ask(self, number):
        tenant, tag = self.random.choice("AB"), self.random.choice("xy")
        cache, asked_at, depth = self.caches[number], self.clock(), self.depth

        def compute():
            if not depth and self.random.random() < 0.3:
                self.run(6, depth + 1)  # the world goes on while the model works
            return tenant, tag, asked_at

        with options(tenant=tenant, tags=tag):
            *owner, made_at = cache.get_or_compute(tag, compute)
        if owner != [tenant, tag]:
            self.faults.append("foreign")
        if made_at != asked_at:
            self.seen["hits"] += 1
            self.judge(number, tenant, tag, made_at)

    def judge(self, number, tenant, tag, made_at):
        now, lines = self.clock(), self.lines[number]
        home, shared = lines[-1], [line for line in lines if line.reach == "fleet"]
        in_touch = not home.cut_at and now - home.mended_at >= 1
        long_cut_off = all(line.cut_at and now - line.cut_at > GRACE for line in shared)
        # A model call holds at most six waits.
        must_know = in_touch or (long_cut_off and now - made_at > GRACE + 6 * 40)
        for ended in self.invalidations:
            if ended.at > made_at and ended.tenant in (None, tenant) and ended.tag in (None, tag):
                has_spread = ended.durable and now - ended.at >= SPREAD and must_know
                if has_spread or ended.by is self.caches[number]:
                    self.faults.append("stale")

    def invalidate(self, number):
        tenant, tag = self.random.choice(["A", "B", None]), self.random.choice(["x", "y", None])
        cache, durable = self.caches[number], True
        try:
            cache.invalidate(tenant=tenant, tag=tag) if tenant or tag else cache.clear()
        except InvalidationError:
            durable = False
        self.seen["durable" if durable else "not durable"] += 1
        self.invalidations.append(Invalidation(tenant, tag, self.clock(), cache, durable))

    def wait(self, number):
        self.clock.advance(self.random.choice([0.3, 1, 5, 5, 40]))

    def cut(self, number):
        line = self.random.choice(self.lines[number])
        line.cut_at = line.cut_at or self.clock()

    def mend(self, number):
        for line in self.lines[number]:
            if line.cut_at:
                line.cut_at, line.mended_at = None, self.clock()
        self.caches[number].close()  # closes the breakers, whose probes run on real time

    def restart(self, number):
        self.caches[number].close()
        self.caches[number] = self.new_cache(number)

    def deliver(self, number):
        while self.late:
            values, item = self.late.pop()
            values[item.key] = item.value

    def evict(self, number):
        memory = self.caches[number].tiers[0]
        memory.delete_many(list(memory.scan("")))

    def flush(self, number):
        self.random.choice(self.lines[number]).values.clear()


def explore(layout, seeds):
    faults, seen = set(), Counter()
    for seed in range(seeds):
        fleet = Fleet(layout, seed)
        fleet.run(300)
        faults |= {(fault, seed) for fault in fleet.faults}
        seen += fleet.seen
        for cache in fleet.caches:
            cache.close()
    return faults, seen


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level("ERROR", "tiered_cache")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.slow
def test_no_schedule_serves_a_stale_or_foreign_answer(layout):
    faults, seen = explore(layout, seeds=15)
    assert faults == set()
    assert seen["hits"] > 500
    assert min(seen["durable"], seen["not durable"]) > 20


def test_without_the_stamp_check_a_stale_answer_is_found(monkeypatch):
    monkeypatch.setattr(Ledger, "admits", lambda self, entry, labels=(): entry.epoch == self.epoch)
    faults, _ = explore("redis gcs", seeds=3)
    assert {fault for fault, _ in faults} == {"stale"}
