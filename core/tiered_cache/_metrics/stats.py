"""Counts of what a cache did, gathered from its events."""

import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from .._concurrency import forks
from .._events import Event
from .savings import ModelSavings, Prices, Savings, total_cost
from .tables import Share, Table, as_text, dollars, duration


@dataclass
class TierStats:
    """One tier. `hits` and `misses` count the keys that it was asked for."""

    hits: int = 0
    misses: int = 0
    writes: int = 0
    errors: int = 0
    damaged: int = 0
    reads: int = 0
    read_seconds: float = 0.0
    breaker: str = "closed"

    @property
    def latency(self) -> float:
        """The mean time of a read, in seconds."""
        return self.read_seconds / self.reads if self.reads else 0.0


@dataclass
class Stats:
    """What one `Cache` has done. Each miss and each bypass reached the model.

    Attributes:
        coalesced: The hits that waited for an equal request's answer.
        semantic: The hits that matched by meaning.
        stale: The misses that got an old answer because the model failed.
        cost_saved: Dollars, for the hits whose price is known; None if none of them has one.
        time_saved: Seconds that the model took to make the answers that were served.
        bypasses: Requests that were never looked up, by reason.
        not_stored: Misses whose reply was not kept, by reason.
    """

    hits: int = 0
    misses: int = 0
    coalesced: int = 0
    semantic: int = 0
    stale: int = 0
    tokens_saved: int = 0
    cost_saved: float | None = 0.0
    time_saved: float = 0.0
    bypasses: Counter[str] = field(default_factory=Counter)
    not_stored: Counter[str] = field(default_factory=Counter)
    tiers: dict[str, TierStats] = field(default_factory=dict)
    models: dict[str, ModelSavings] = field(default_factory=dict)

    @property
    def hit_rate(self) -> float:
        return self.hits / (self.hits + self.misses) if self.hits else 0.0

    def as_dict(self) -> dict[str, Any]:
        """Return everything as plain data, ready for `json.dumps`."""
        return vars(self) | {
            "hit_rate": self.hit_rate,
            "bypasses": dict(self.bypasses),
            "not_stored": dict(self.not_stored),
            "tiers": {name: asdict(t) | {"latency": t.latency} for name, t in self.tiers.items()},
            "models": {name: asdict(saved) for name, saved in self.models.items()},
        }

    def __str__(self) -> str:
        return as_text(self._tables())

    def _repr_html_(self) -> str:
        return "".join(table.as_html() for table in self._tables())

    def _tables(self) -> list[Table]:
        incomplete = any(saved.unpriced for saved in self.models.values())
        rare = {"Coalesced": self.coalesced, "By meaning": self.semantic, "Stale": self.stale}
        rare |= {f"Bypassed: {reason}": n for reason, n in self.bypasses.items()}
        rare |= {f"Not stored: {reason}": n for reason, n in self.not_stored.items()}
        totals = [
            ("Hit rate", Share(self.hit_rate)),
            ("Hits", self.hits),
            ("Misses", self.misses),
            *((name, count) for name, count in rare.items() if count),
            ("Tokens saved", self.tokens_saved),
            ("Cost saved", dollars(self.cost_saved, incomplete=incomplete)),
            ("Model time saved", duration(self.time_saved)),
        ]
        tiers = [
            (
                name,
                Share(tier.hits and tier.hits / (tier.hits + tier.misses)),
                *(tier.hits, tier.misses, tier.errors),
                duration(tier.latency),
                tier.breaker,
            )
            for name, tier in self.tiers.items()
        ]
        models = [
            (name, saved.hits, saved.tokens, dollars(saved.cost, incomplete=saved.unpriced > 0))
            for name, saved in self.models.items()
        ]
        tables = [
            Table(["Cache", "Total"], totals),
            Table(["Tier", "Hit rate", "Hits", "Misses", "Errors", "Read", "Breaker"], tiers),
            Table(["Model", "Hits", "Tokens saved", "Cost saved"], models),
        ]
        return [table for table in tables if table.rows]


class Tally:
    """The listener behind `Cache.stats`."""

    def __init__(self, tier_names: list[str], prices: Prices | None) -> None:
        self._savings = Savings(prices)
        self._stats = Stats(tiers={name: TierStats() for name in tier_names})
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def __call__(self, event: Event) -> None:
        stats, what = self._stats, event.type
        with self._lock:
            if what == "read":
                tier = stats.tiers[event.tier]
                tier.hits += event.found
                tier.misses += event.count - event.found
                tier.reads += 1
                tier.read_seconds += event.seconds
            elif what == "hit":
                stats.hits += event.count
                stats.time_saved += event.saved_seconds
                self._savings.add(event.model or event.kind, event.usage)
                if event.reason:
                    stats.coalesced += event.reason == "coalesced"
                    stats.semantic += event.reason == "semantic"
            elif what == "miss":
                stats.misses += event.count
            elif what == "stale":
                stats.stale += 1
            elif what == "bypass":
                stats.bypasses[event.reason] += event.count
            elif what == "not_stored":
                stats.not_stored[event.reason] += event.count
            elif what == "write":
                stats.tiers[event.tier].writes += event.count
            elif what == "error":
                stats.tiers[event.tier].errors += 1
            elif what == "damaged" and event.tier in stats.tiers:
                stats.tiers[event.tier].damaged += 1

    def snapshot(self, breakers: Mapping[str, str]) -> Stats:
        models = self._savings.by_model()  # outside the lock: the first look-up loads the prices
        with self._lock:
            stats = self._stats
            return replace(
                stats,
                tokens_saved=sum(saved.tokens for saved in models.values()),
                cost_saved=total_cost(models),
                models=models,
                bypasses=stats.bypasses.copy(),
                not_stored=stats.not_stored.copy(),
                tiers={name: replace(t, breaker=breakers[name]) for name, t in stats.tiers.items()},
            )
