"""The questions in memory, and the search for the nearest.

A search scans 512-bit sketches of the vectors, and ranks the closest by cosine. Unlike a graph,
this takes no time to build after a restart, and an erased question leaves nothing behind.
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._concurrency import forks
from ._embedder import Floats
from ._record import Record

_SKETCH_WORDS = 8
_SHORTLIST = 192
_NEIGHBORS = 48
_STORED = np.dtype("<f2")


class Neighbors(NamedTuple):
    """The nearest first."""

    records: list[Record]
    scores: Floats
    vectors: Floats

    def where(self, keep: list[bool]) -> "Neighbors":
        records = [record for record, kept in zip(self.records, keep, strict=True) if kept]
        mask = np.array(keep, dtype=bool)
        return Neighbors(records, self.scores[mask], self.vectors[mask])


def packed(vector: Floats) -> bytes:
    return vector.astype(_STORED).tobytes()


@lru_cache(maxsize=8)
def _planes(dimensions: int) -> Floats:
    noise = hashlib.shake_128(b"planes").digest(dimensions * 64 * _SKETCH_WORDS)
    return np.frombuffer(noise, np.uint8).reshape(dimensions, -1).astype(np.float32) - 127.5


def _sketch(vector: Floats) -> NDArray[np.uint64]:
    """Note on which side of each random plane a vector lies. Near vectors agree on most."""
    return np.packbits(vector @ _planes(len(vector)) > 0).view(np.uint64)


class _Group:
    def __init__(self) -> None:
        self.records: list[Record] = []
        self._places: dict[bytes, int] = {}
        self._sketches = np.empty((_SKETCH_WORDS, 1), np.uint64)

    def add(self, record: Record, sketch: NDArray[np.uint64]) -> None:
        place = len(self.records)
        if place == self._sketches.shape[1]:
            self._sketches = np.hstack([self._sketches, self._sketches])
        self._sketches[:, place] = sketch
        self._places[record.entry.key] = place
        self.records.append(record)

    def remove(self, key: bytes) -> None:
        place, last = self._places.pop(key), self.records.pop()
        if place < len(self.records):
            self.records[place], self._places[last.entry.key] = last, place
            self._sketches[:, place] = self._sketches[:, len(self.records)]
        if 4 * len(self.records) < self._sketches.shape[1]:
            self._sketches = self._sketches[:, : 2 * len(self.records) + 1].copy()

    def shortlist(self, sketch: NDArray[np.uint64]) -> list[Record]:
        count = len(self.records)
        if count <= _SHORTLIST:
            return self.records.copy()
        distances = np.zeros(count, np.uint16)
        for words, word in zip(self._sketches, sketch, strict=True):
            distances += np.bitwise_count(words[:count] ^ word)
        closest = np.argpartition(distances, _SHORTLIST)[:_SHORTLIST]
        return [self.records[place] for place in closest.tolist()]


class Index:
    """Holds at most `size` questions, and drops the one that has gone unused the longest."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._reset()
        forks.watch(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._records: OrderedDict[bytes, Record] = OrderedDict()
        self._groups: dict[bytes, _Group] = {}

    def after_fork(self) -> None:
        if self._lock.locked():  # a thread that no longer exists was halfway through a change
            self._reset()

    def __len__(self) -> int:
        return len(self._records)

    def add(self, record: Record) -> bool:
        """Return whether the record is new."""
        key = record.entry.key
        sketch = _sketch(np.frombuffer(record.vector, _STORED).astype(np.float32))
        with self._lock:
            if held := self._records.get(key):
                if held == record or held.entry.created > record.entry.created:
                    return False
                self._remove(key)
            if record.group not in self._groups:
                self._groups[record.group] = _Group()
            self._groups[record.group].add(record, sketch)
            self._records[key] = record
            if len(self._records) > self._size:
                self._remove(next(iter(self._records)))
        return True

    def note_use(self, record: Record) -> None:
        with self._lock:
            if record.entry.key in self._records:
                self._records.move_to_end(record.entry.key)

    def discard(self, record: Record) -> None:
        with self._lock:
            if self._records.get(record.entry.key) is record:
                self._remove(record.entry.key)

    def sweep(self, doomed: Callable[[Record], bool]) -> None:
        with self._lock:
            records = list(self._records.values())
        for record in filter(doomed, records):
            self.discard(record)

    def _remove(self, key: bytes) -> None:
        name = self._records.pop(key).group
        self._groups[name].remove(key)
        if not self._groups[name].records:
            del self._groups[name]

    def nearest(self, group: bytes, vector: Floats) -> Neighbors:
        sketch = _sketch(vector)
        with self._lock:
            records = self._groups[group].shortlist(sketch) if group in self._groups else []
        joined = b"".join(record.vector for record in records)
        vectors = np.frombuffer(joined, _STORED).reshape(-1, len(vector)).astype(np.float32)
        scores = vectors @ vector
        best = np.argsort(-scores, kind="stable")[:_NEIGHBORS]
        return Neighbors([records[at] for at in best.tolist()], scores[best], vectors[best])
