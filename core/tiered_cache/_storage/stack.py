"""Reads through the tiers in order, promotes what it finds, and writes to all of them."""

import contextlib
import hmac
import math
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from .._concurrency.runtime import Runtime
from .._errors import TierError
from .._events import Event, Events
from ..tiers import Item
from .entry import DamagedError, Entry, Envelope
from .guarded_tier import GuardedTier, Job

if TYPE_CHECKING:
    from .._invalidation.ledger import Ledger

T = TypeVar("T")

_BYTES_PER_TIMEOUT = 4 * 2**20
# Decompressing would be a tenth of a memory hit's time.
_LARGEST_KEPT_PLAIN = 2**16


class Found(NamedTuple):
    entry: Entry
    blob: bytes
    tier: str


class Stack:
    def __init__(
        self,
        guarded_tiers: Sequence[GuardedTier],
        root: str,
        envelope: Envelope,
        events: Events,
        clock: Callable[[], float],
        afterlife: float,
    ) -> None:
        self.guarded_tiers = list(guarded_tiers)
        self._vector_tiers = [guarded for guarded in guarded_tiers if guarded.tier.vectors]
        self.envelope = envelope
        self.prefix = f"{root}e/"
        self._events = events
        self._clock = clock
        self._afterlife = afterlife  # how long an expired entry may still be served as stale

    def tiers_for(self, kind: str) -> list[GuardedTier]:
        return self._vector_tiers if kind == "embedding" else self.guarded_tiers

    def name(self, key: bytes, epoch: bytes) -> str:
        """Return the name under which tiers hold a key.

        Under a secret the epoch is known only to its holders. Mixing it in stops a reader of
        the tier from testing a guess at a request, and survives a change of secret.
        """
        if self.envelope.sealed:
            key = hmac.digest(epoch, key, "sha256")
        return self.prefix + key.hex()

    async def read(
        self,
        rt: Runtime,
        keys: Sequence[bytes],
        ledger: "Ledger",
        accept: Callable[[Found], bool],
        guarded_tiers: Sequence[GuardedTier],
        *,
        counted: bool = True,
    ) -> dict[bytes, Found]:
        """Return the first acceptable entry for each key, and copy it to the tiers above."""
        found: dict[bytes, Found] = {}
        wanted = {self.name(key, ledger.epoch): key for key in keys}
        for depth, guarded in enumerate(guarded_tiers):
            here: list[Found] = []
            for names in batches(list(wanted), guarded.tier.batch_size):
                job = guarded.start(
                    rt, partial(_get_many, guarded, names), patience=_patience(guarded, names)
                )
                try:
                    blobs = await guarded.finish(rt, job)
                except TierError:
                    break
                before = len(here)
                for name, blob in zip(names, blobs, strict=True):
                    candidate = blob is not None and self._open(guarded, wanted[name], blob)
                    if candidate and accept(candidate):
                        found[wanted.pop(name)] = candidate
                        here.append(candidate)
                if counted:
                    self._report("read", guarded, job, len(names), len(here) - before)
            if here and depth:
                await self.write(rt, here, guarded_tiers[:depth], held_below=True)
            if not wanted:
                break
        return found

    def _open(self, guarded: GuardedTier, key: bytes, blob: bytes) -> Found | None:
        try:
            entry = self.envelope.read_entry(blob)
            if entry.key != key:
                raise DamagedError("it belongs to another key")
        except DamagedError as error:
            self._events.emit(Event("damaged", tier=guarded.name, detail=str(error)))
            return None
        return Found(entry, blob, guarded.name)

    def pack(self, entry: Entry) -> Found:
        return Found(entry, self.envelope.write_entry(entry), "memory")

    async def write(
        self,
        rt: Runtime,
        entries: Sequence[Found],
        guarded_tiers: Sequence[GuardedTier],
        *,
        held_below: bool = False,
    ) -> None:
        """Write to each healthy tier. All writes start before any is awaited, so that they
        overlap, and so that a cancelled caller loses no paid answer."""
        now = self._clock()
        queues = []
        for guarded in reversed(guarded_tiers):
            stay = guarded.tier.stay if held_below else None
            items = [self._item(found, guarded, now, stay) for found in entries]
            queues.append([(guarded, batch) for batch in batches(items, guarded.tier.batch_size)])
            held_below = held_below or guarded.breaker.allows(writing=True)
        for writes in zip_longest(*queues):  # one batch at a time for each tier
            jobs = [(*write, self._start_write(rt, *write)) for write in writes if write]
            for guarded, batch, job in reversed(jobs):
                with contextlib.suppress(TierError):
                    await guarded.finish(rt, job)
                    self._report("write", guarded, job, len(batch), 0)

    def _start_write(self, rt: Runtime, guarded: GuardedTier, batch: list[Item]) -> Job[None]:
        size = sum(len(item.value) for item in batch)
        patience = _patience(guarded, batch) + size / _BYTES_PER_TIMEOUT
        return guarded.start(
            rt, partial(guarded.tier.set_many, batch), writing=True, patience=patience
        )

    def _item(self, found: Found, guarded: GuardedTier, now: float, stay: float | None) -> Item:
        entry, blob = found.entry, found.blob
        if guarded.local and len(blob) < len(entry.payload) <= _LARGEST_KEPT_PLAIN:
            blob = self.envelope.write_entry(entry, compress=False)
        ttl = max(entry.deadline + self._afterlife - now, 0.001)
        if stay is not None:
            ttl = min(ttl, stay * random.uniform(0.9, 1))
        name = self.name(entry.key, entry.epoch)
        return Item(name, blob, None if ttl == math.inf else ttl, entry.kind == "embedding")

    async def delete(self, rt: Runtime, name: str) -> None:
        """Erase one entry from the tiers that answer, the lowest first so it is not promoted."""
        for guarded in reversed(self.guarded_tiers):
            job = guarded.start(rt, partial(guarded.tier.delete_many, [name]))
            with contextlib.suppress(TierError):
                await guarded.finish(rt, job)

    def _report(self, what: str, guarded: GuardedTier, job: Job[T], count: int, found: int) -> None:
        self._events.emit(Event(what, "", "", guarded.name, count, found, job.seconds))  # type: ignore[arg-type]


def batches(items: list[T], size: int) -> Iterator[list[T]]:
    for start in range(0, len(items), size):
        yield items[start : start + size]


def _patience(guarded: GuardedTier, batch: Sequence[object]) -> float:
    """A full batch gets three timeouts."""
    return 1 + 2 * (len(batch) - 1) / guarded.tier.batch_size


def _get_many(guarded: GuardedTier, names: list[str]) -> list[bytes | None]:
    blobs = guarded.tier.get_many(names)
    if len(blobs) != len(names):
        raise ValueError("get_many must return one value for each key")
    return blobs
