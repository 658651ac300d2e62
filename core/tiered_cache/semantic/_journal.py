"""Keeps the index in a tier as numbered records, which other instances read in order.

A counter holds the next number, and the whole of it fits in what `Tier.head` reads. So
following the journal costs one short read, and needs no scan and no server-side module.
"""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from msgspec import msgpack

from .._concurrency import forks
from .._errors import TierError
from .._invalidation.validity import validity
from .._storage.entry import DamagedError
from .._storage.guarded_tier import GuardedTier
from .._storage.stack import batches
from ..tiers import Item
from ._record import Record

if TYPE_CHECKING:
    from .._engine.engine import Engine

_PURPOSE = b"question"
_ID_BYTES = 8
_CLAIM_ATTEMPTS = 20
# A number is claimed before its record is written, so a gap among the newest may yet fill.
_GAPS_WATCHED = 64
_GAP_SECONDS = 5
_BATCH_PATIENCE = 4
_SCAN_PATIENCE = 60
_SCAN_PAGE = 200

_decode = msgpack.Decoder(Record).decode


class Journal:
    def __init__(self, engine: "Engine", guarded: GuardedTier, size: int) -> None:
        self._guarded = guarded
        self._tier = guarded.tier
        self._envelope = engine.stack.envelope
        self._clock = engine.clock
        self._counter = f"{engine.root}questions"
        self._prefix = f"{engine.root}q/"
        self._size = size
        # The counter's random id tells a journal that was lost and begun again from this one.
        self._id, self._next = b"", 0
        self._gaps: dict[int, float] = {}
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        self._reading = threading.Lock()
        self._claiming = threading.Lock()

    def append(self, record: Record) -> None:
        """Write a record and drop the oldest. A failing tier goes without it."""
        blob = self._envelope.wrap(msgpack.encode(record), _PURPOSE, compress=False)
        left = max(record.entry.deadline - self._clock(), 0.001)
        with contextlib.suppress(TierError):
            if self._guarded.failing or (number := self._claim()) is None:
                return
            item = Item(self._name(number), blob, None if left == math.inf else left)
            self._guarded.call(partial(self._tier.set_many, [item]), writing=True)
            step = min(max(1, self._size // 100), self._tier.batch_size)
            end = number + 1 - self._size
            if end > 0 and end % step == 0:
                names = [self._name(old) for old in range(end - step, end)]
                self._guarded.call(partial(self._tier.delete_many, names), patience=_BATCH_PATIENCE)

    def _claim(self) -> int | None:
        with self._claiming:
            for _ in range(_CLAIM_ATTEMPTS):
                head = self._guarded.call(partial(self._tier.head, self._counter))
                id, number = _parsed(head)
                following = (id or os.urandom(_ID_BYTES)) + (number + 1).to_bytes(8)
                swap = partial(self._tier.swap, self._counter, head, following)
                if self._guarded.call(swap, writing=True):
                    return number
        return None

    def catch_up(self, take: Callable[[Record], None]) -> None:
        """Hand over the records that are new since the last call."""
        # While one thread loads a long journal, the others search what there is.
        if self._guarded.failing or not self._reading.acquire(timeout=0.1):
            return
        try:
            with contextlib.suppress(TierError):
                self._read_on(take)
        finally:
            self._reading.release()

    def _read_on(self, take: Callable[[Record], None]) -> None:
        id, end = _parsed(self._guarded.call(partial(self._tier.head, self._counter)))
        if id != self._id or end < self._next:
            self._id, self._next, self._gaps = id, 0, {}
        now = time.monotonic()
        self._gaps = {number: until for number, until in self._gaps.items() if until > now}
        wanted = [*self._gaps, *range(max(self._next, end - self._size), end)]
        for numbers in batches(wanted, self._tier.batch_size):
            read = partial(self._tier.get_many, [self._name(number) for number in numbers])
            blobs = self._guarded.call(read, patience=_BATCH_PATIENCE)
            for number, blob in zip(numbers, blobs, strict=True):
                if record := self._opened(blob):
                    take(record)
                    self._gaps.pop(number, None)
                elif blob is None and number >= end - _GAPS_WATCHED:
                    self._gaps.setdefault(number, now + _GAP_SECONDS)
            self._next = max(self._next, numbers[-1] + 1)

    def erase(self, doomed: Callable[[Record], bool]) -> None:
        """Erase matching records, and those too damaged to tell. Raises `TierError`."""
        call = partial(self._guarded.call, patience=_SCAN_PATIENCE)
        names = self._tier.scan(self._prefix)
        while page := call(partial(_take, names, min(_SCAN_PAGE, self._tier.batch_size))):
            records = map(self._opened, call(partial(self._tier.get_many, page)))
            if going := [n for n, r in zip(page, records, strict=True) if not r or doomed(r)]:
                call(partial(self._tier.delete_many, going))

    def _name(self, number: int) -> str:
        return f"{self._prefix}{number}"

    def _opened(self, blob: bytes | None) -> Record | None:
        try:
            return _decode(self._envelope.unwrap(blob, _PURPOSE)) if blob else None
        except (DamagedError, ValueError, RecursionError):
            return None


def _parsed(head: bytes | None) -> tuple[bytes, int]:
    """A damaged counter reads as none. No real one comes near its top bytes."""
    if head is None or len(head) != _ID_BYTES + 8 or any(head[_ID_BYTES : _ID_BYTES + 2]):
        return b"", 0
    return head[:_ID_BYTES], int.from_bytes(head[_ID_BYTES:])


def _take(names: Iterator[str], count: int) -> list[str]:
    return list(islice(names, count))


def journals_of(engine: "Engine", size: int) -> list[Journal]:
    """A slow tier gets none: Cloud Storage lets the counter change only once a second."""
    guarded_tiers = [
        guarded
        for guarded in engine.stack.guarded_tiers
        if not (guarded.local or guarded.tier.slow)
    ]
    return [Journal(engine, guarded, size) for guarded in guarded_tiers]


def doomed_by(engine: "Engine", label: int | None) -> Callable[[Record], bool]:
    """Pick a tenant's records, or for None those whose answers have ended."""
    if label is not None:
        return lambda record: label in record.entry.labels
    ledger, now = engine.keeper.ledger, engine.clock()
    return lambda record: validity(record.entry, ledger, now) != "live"


def erase_stored(engine: "Engine", label: int | None) -> None:
    """Erase questions from the tiers, whether or not this cache matches by meaning."""
    failures = []
    for journal in journals_of(engine, 0):
        try:
            journal.erase(doomed_by(engine, label))
        except TierError as error:
            failures.append(str(error))
    if failures:
        raise TierError(f"The purge is incomplete, so repeat it: {'; '.join(failures)}")
