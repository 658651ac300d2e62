"""`stats`: what each tier holds."""

from collections import Counter
from typing import Any

from rich.filesize import decimal

from .._admin import upkeep
from .._invalidation.ledger import Ledger
from .._invalidation.validity import validity
from .._metrics.tables import Table
from .._storage.guarded_tier import GuardedTier
from ._output import Report, progress
from ._target import Target

_AGES = {"under 1 h": 3600, "1 h to 1 d": 86400, "1 d to 7 d": 7 * 86400, "older": float("inf")}
_STATES = ("live", "expired", "invalidated", "unreadable")


def take(target: Target) -> Report:
    ledger = target.ledger() or Ledger(b"")
    tiers = {guarded.name: _of_tier(target, guarded, ledger) for guarded in target.guarded_tiers}
    totals = [
        [name, *(tier[state] for state in _STATES), decimal(tier["bytes"])]
        for name, tier in tiers.items()
    ]
    models = [
        [name, model, held["live"], decimal(held["bytes"]), *held["ages"].values()]
        for name, tier in tiers.items()
        for model, held in sorted(tier["models"].items())
    ]
    parts: list[Table | str] = [
        f"Entries in {target}:",
        Table(["Tier", *map(str.capitalize, _STATES), "Size"], totals),
        Table(["Tier", "Model", "Live", "Size", *map(str.capitalize, _AGES)], models)
        if models
        else "No answer is live here.",
    ]
    return Report({"namespace": target.namespace, "tiers": tiers}, parts)


def _of_tier(target: Target, guarded: GuardedTier, ledger: Ledger) -> dict[str, Any]:
    counts = Counter(dict.fromkeys((*_STATES, "bytes"), 0))
    models: dict[str, dict[str, Any]] = {}
    now = target.engine.clock()
    with progress(f"Reading {guarded.name}") as advance:
        for page in upkeep.pages(target.engine, guarded):
            for found in page.values():
                if found is None:
                    counts["unreadable"] += 1
                    continue
                entry, size = found.entry, len(found.blob)
                counts["bytes"] += size
                counts[state := validity(entry, ledger, now)] += 1
                if state != "live":
                    continue
                empty = {"live": 0, "bytes": 0, "ages": dict.fromkeys(_AGES, 0)}
                held = models.setdefault(entry.model or entry.kind, empty)
                held["live"] += 1
                held["bytes"] += size
                held["ages"][next(a for a, end in _AGES.items() if now - entry.created < end)] += 1
            advance(len(page))
    return {**counts, "models": models}
