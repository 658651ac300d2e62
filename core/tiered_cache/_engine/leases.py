"""Lets equal requests in several processes share one model call."""

import contextlib
import os
import threading
import time
from collections.abc import Sequence
from functools import partial
from queue import Empty, SimpleQueue
from weakref import WeakValueDictionary

from .._concurrency import forks
from .._concurrency.runtime import BLOCKING, Runtime, drive
from .._errors import TierError
from .._storage.guarded_tier import GuardedTier
from ..tiers import LeasingTier
from .flights import Flight

# Short, so that a killed leader is soon replaced. A living one renews it.
LEASE_SECONDS = 3.0
_RENEW_SECONDS = LEASE_SECONDS / 4

# Of every cache in this process, since two of them may share a tier.
_flights_by_token: WeakValueDictionary[bytes, Flight] = WeakValueDictionary()


class Leases:
    def __init__(self, guarded: GuardedTier, tier: LeasingTier, root: str) -> None:
        self._guarded = guarded
        self._tier = tier
        self._prefix = f"{root}lease/"
        self.after_fork()
        forks.watch(self)

    @classmethod
    def among(cls, guarded_tiers: Sequence[GuardedTier], root: str) -> "Leases | None":
        for guarded in reversed(guarded_tiers):
            if isinstance(guarded.tier, LeasingTier):
                return cls(guarded, guarded.tier, root)
        return None

    def after_fork(self) -> None:
        self._held: dict[Flight, tuple[str, bytes]] = {}
        self._dropped: SimpleQueue[Flight] = SimpleQueue()
        self._lock = threading.Lock()
        self._tending = False

    async def claim(self, rt: Runtime, name: str, flight: Flight) -> bytes | None:
        """Return the token of whoever else holds the lease, or None to go ahead."""
        key, token = self._prefix + name.rpartition("/")[2], os.urandom(12)
        claim = partial(self._tier.claim, key, token, LEASE_SECONDS)
        try:
            holder = await self._guarded.finish(rt, self._guarded.start(rt, claim, writing=True))
        except TierError:
            return None
        if holder != token:
            leader = _flights_by_token.get(holder)
            return None if leader and leader.needs_caller(rt) else holder
        _flights_by_token[token] = flight
        with self._lock:
            self._held[flight] = key, token
            flight.on_landing = partial(self._dropped.put, flight)
            if not self._tending:
                tender = threading.Thread(
                    target=self._tend, name="tiered-cache-leases", daemon=True
                )
                with contextlib.suppress(RuntimeError):  # no thread: the lease just runs out
                    tender.start()
                    self._tending = True
        return None

    async def release(self, rt: Runtime, flight: Flight) -> None:
        flight.on_landing = None
        if lease := self._held.pop(flight, None):
            job = self._guarded.start(rt, partial(self._tier.release, *lease), writing=True)
            with contextlib.suppress(TierError):
                await self._guarded.finish(rt, job)

    def _tend(self) -> None:
        """Renew the leases of calls in flight, and release those of calls that failed."""
        while True:
            renew_at = time.monotonic() + _RENEW_SECONDS
            with contextlib.suppress(Empty):
                while (left := renew_at - time.monotonic()) > 0:
                    drive(self.release(BLOCKING, self._dropped.get(timeout=left)))
            with self._lock:
                if not self._held:
                    self._tending = False
                    return
            for flight, lease in self._held.copy().items():
                if flight.stalled or flight.landed:
                    drive(self.release(BLOCKING, flight))
                elif flight in self._held:
                    with contextlib.suppress(TierError):
                        renew = partial(self._tier.claim, *lease, LEASE_SECONDS)
                        self._guarded.call(renew, writing=True)
