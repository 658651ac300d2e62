"""Decides whether a request that missed calls the model, or waits for an equal one."""

import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any

from cachetools import LRUCache

from .._concurrency.runtime import Runtime
from .._storage.entry import Entry
from .._storage.stack import Found, Stack
from .flights import Flight, Flights, NoAnswer
from .leases import Leases
from .lookup import Lookup

# After this many leaders brought nothing, the rest call at once rather than queue up.
_LEADERS = 2
_FIRST_POLL, _LONGEST_POLL = 0.005, 0.1
_REMEMBERED_RENEWALS = 10_000

Accept = Callable[[Found], bool]
Refresh = Callable[[], Awaitable[object]]


class Coalescer:
    def __init__(self, stack: Stack, root: str, max_wait: float) -> None:
        self._stack = stack
        self._max_wait = max_wait
        self._flights = Flights()
        self._leases = Leases.among(stack.guarded_tiers, root)
        self._renewals: LRUCache[object, None] = LRUCache(_REMEMBERED_RENEWALS)
        self._renewals_lock = threading.Lock()

    async def share(
        self, rt: Runtime, lookup: Lookup[Any], accept: Accept, refresh: Refresh, may_wait: bool
    ) -> Found | None:
        """Return another caller's answer, or None if this one must call the model.

        A leader is left with `lookup.flight`. `refresh` renews the ledger after a wait.
        """
        give_up = time.monotonic() + (self._max_wait if may_wait else 0)
        for _ in range(_LEADERS):
            flight, leading = self._flights.join(rt, lookup.key)
            if leading:
                lookup.flight = flight
                return await self._lead(rt, lookup, flight, accept, refresh, give_up)
            outcome = await flight.follow(rt, give_up)
            if outcome is NoAnswer.GO_ALONE:
                break
            await refresh()
            if isinstance(outcome, Found) and accept(outcome):
                return outcome
        return None

    def join(self, rt: Runtime, lookup: Lookup[Any]) -> Flight | None:
        """For one of a batch: lead this process without a lease, or return the flight to follow."""
        flight, leading = self._flights.join(rt, lookup.key)
        lookup.flight = flight if leading else None
        return None if leading else flight

    async def follow(self, rt: Runtime, flight: Flight) -> Found | None:
        outcome = await flight.follow(rt, time.monotonic() + self._max_wait)
        return outcome if isinstance(outcome, Found) else None

    async def _lead(
        self,
        rt: Runtime,
        lookup: Lookup[Any],
        flight: Flight,
        accept: Accept,
        refresh: Refresh,
        give_up: float,
    ) -> Found | None:
        """Lead this process, and wait while another process holds the lease."""
        stack, key = self._stack, lookup.key
        name = stack.name(key, lookup.ledger.epoch)
        guarded_tiers = stack.tiers_for(lookup.request.kind)
        quick = [guarded for guarded in guarded_tiers if not guarded.tier.slow] or guarded_tiers
        holders: set[bytes] = set()
        pause = _FIRST_POLL
        while True:
            holder = self._leases and await self._leases.claim(rt, name, flight)
            # Also after winning: the last leader may have finished since the first read.
            found = await stack.read(rt, [key], lookup.ledger, accept, quick, counted=False)
            if found:
                await self.release(rt, lookup)
                flight.land(found[key])
                return found[key]
            if not holder:
                return None
            holders.add(holder)
            if len(holders) > _LEADERS or time.monotonic() >= give_up:
                flight.land(NoAnswer.GO_ALONE)
                lookup.flight = None
                return None
            await rt.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_POLL)
            await refresh()

    async def release(self, rt: Runtime, lookup: Lookup[Any]) -> None:
        if self._leases and lookup.flight:
            await self._leases.release(rt, lookup.flight)

    def may_renew(self, lookup: Lookup[Any], entry: Entry) -> bool:
        """Give one leader one try at renewing an entry that is near its end."""
        renewal = entry.key, entry.created
        with self._renewals_lock:
            is_first = lookup.flight is not None and renewal not in self._renewals
            if is_first:
                self._renewals[renewal] = None
        return is_first
