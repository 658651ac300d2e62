"""The record of what has been invalidated, and its rules. No I/O."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import Struct, msgpack, structs

from .._storage.entry import Entry

MAX_MARKS = 200_000
ANY_TAG = "\0any"
"""Marked along with every tag, for answers whose documents are not known."""


def key_label(key: bytes) -> int:
    """Every entry carries its own key as a label, so that it can be dropped alone."""
    return int.from_bytes(key[:8])


def label(tenant: str | None, tag: str | None) -> int:
    """Name a tenant, a tag, or a tag within a tenant, without keeping their text."""
    return key_label(hashlib.sha256(msgpack.encode((tenant, tag))).digest())


@lru_cache(maxsize=4096)
def labels_of(tenant: str | None, tags: frozenset[str]) -> tuple[int, ...]:
    found = [label(None, tag) for tag in tags]
    if tenant is not None:
        found += [label(tenant, tag) for tag in (None, *tags)]
    return tuple(sorted(found))


class Ledger(Struct, array_like=True, frozen=True):
    """Attributes:
    epoch: Random. Entries of another epoch are void.
    born: When the epoch began, or 0 if it began with the home tier out of reach.
    seq: The number of the last invalidation. It is at least the time in microseconds,
        so that copies which grew apart still merge in the right order.
    floor: Entries stamped below it are void.
    marks: For each label, the stamp below which its entries are void.
    holders: The names of the tiers that have held this ledger.
    """

    epoch: bytes
    born: float = 0.0
    seq: int = 0
    floor: int = 0
    marks: dict[int, int] = {}
    holders: frozenset[str] = frozenset()

    def admits(self, entry: Entry, reader_labels: Sequence[int] = ()) -> bool:
        stamp = entry.stamp
        if entry.epoch != self.epoch or stamp < self.floor:
            return False
        if stamp >= self.seq:
            return True
        marks = self.marks
        labels = (key_label(entry.key), *entry.labels, *reader_labels)
        return all(marks.get(label, 0) <= stamp for label in labels)

    def spares(self, labels: Iterable[int], stamp: int) -> bool:
        return stamp >= self.floor and all(self.marks.get(label, 0) <= stamp for label in labels)

    def invalidating(self, labels: Iterable[int] | None, now: float) -> "Ledger":
        """Return this ledger with the labels marked, or with everything void for None."""
        seq = max(self.seq + 1, int(now * 1e6))
        if labels is None:
            return structs.replace(self, seq=seq, floor=seq, marks={})
        return self._with(seq, self.floor, self.marks | dict.fromkeys(labels, seq))

    def absorbing(self, other: "Ledger") -> "Ledger":
        """Return this ledger with the other's invalidations too, whatever its epoch."""
        if other is self or other == self:
            return self
        floor = max(self.floor, other.floor)
        marks = self.marks | {
            label: seq for label, seq in other.marks.items() if seq > self.marks.get(label, 0)
        }
        merged = self._with(max(self.seq, other.seq), floor, marks, prune=self.floor != other.floor)
        return merged.held_by(other.holders) if other.epoch == self.epoch else merged

    def held_by(self, names: Iterable[str]) -> "Ledger":
        holders = self.holders.union(names)
        return self if holders == self.holders else structs.replace(self, holders=holders)

    def _with(self, seq: int, floor: int, marks: dict[int, int], prune: bool = False) -> "Ledger":
        if len(marks) > MAX_MARKS:
            floor, prune = max(floor, sorted(marks.values())[-MAX_MARKS // 2]), True
        if prune:
            marks = {label: mark for label, mark in marks.items() if mark > floor}
        return structs.replace(self, seq=seq, floor=floor, marks=marks)


def reconcile(
    at_home: Ledger | None, others: Sequence[Ledger], home: str, reachable: bool, now: float
) -> Ledger:
    """Choose the epoch to follow, and fold every known invalidation into it."""
    chosen = at_home or max(others, key=lambda copy: (copy.born, copy.epoch), default=None)
    if chosen is None and not reachable:
        chosen = Ledger(os.urandom(16), holders=frozenset([home]))
    elif chosen is None or (reachable and at_home is None and home in chosen.holders):
        # The home has lost its ledger, perhaps with invalidations that no copy has seen.
        chosen = Ledger(os.urandom(16), born=max([now, *(copy.born + 1e-3 for copy in others)]))
    for other in others:
        chosen = chosen.absorbing(other)
    return chosen
