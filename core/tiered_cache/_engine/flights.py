"""Lets equal requests in one process share one model call."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from enum import Enum, auto

from .._concurrency import forks
from .._concurrency.runtime import Runtime
from .._storage.stack import Found

# A stream whose reader has stopped for this long may never be finished.
_STALL_SECONDS = 2.0
_LOOK_AGAIN_SECONDS = 0.25


class NoAnswer(Enum):
    FAILED = auto()
    """Another leader may do better."""
    GO_ALONE = auto()
    """Waiting any longer is pointless."""


class Flight:
    """One leader's call. Landing it takes no lock, since a stream may be collected at any time."""

    def __init__(self, key: bytes, rt: Runtime, table: dict[bytes, "Flight"]) -> None:
        self.key = key
        self.paused_at: float | None = None
        """When a streamed chunk went to a reader who has not come back yet."""
        self.on_landing: Callable[[], None] | None = None
        self._table = table
        self._thread = threading.current_thread()
        self._task = rt.task()
        self._outcome: Found | NoAnswer | None = None
        # Each follower brings its own future: most flights have none, and a batch has thousands.
        self._followers: list[Future[Found | NoAnswer]] = []
        self._unlanded = [True]

    @property
    def stalled(self) -> bool:
        paused_at = self.paused_at
        if paused_at is not None:
            return time.monotonic() - paused_at > _STALL_SECONDS
        task = self._task
        return task is not None and not task.get_loop().is_running()  # type: ignore[attr-defined]

    @property
    def landed(self) -> bool:
        return not self._unlanded

    def needs_caller(self, rt: Runtime) -> bool:
        """Say whether the caller would hold up this flight by waiting for it."""
        # On the leader's thread, only another task of the same loop can wait.
        same_thread = self._thread is threading.current_thread()
        return same_thread and (rt.blocking or self._task in (None, rt.task()))

    def land(self, outcome: Found | NoAnswer) -> None:
        try:
            self._unlanded.pop()
        except IndexError:
            return
        if self._table.get(self.key) is self:
            self._table.pop(self.key, None)
        if self.on_landing:
            self.on_landing()
        self._outcome = outcome  # first, for a follower that joins during the loop
        for follower in self._followers:
            follower.set_result(outcome)

    async def follow(self, rt: Runtime, give_up: float) -> Found | NoAnswer:
        self._followers.append(landing := Future[Found | NoAnswer]())
        if self._outcome is not None:
            return self._outcome
        if self.needs_caller(rt):
            return NoAnswer.GO_ALONE
        while (left := give_up - time.monotonic()) > 0:
            if await rt.wait(landing, min(left, _LOOK_AGAIN_SECONDS)):
                return landing.result()
            if self.stalled:
                self.land(NoAnswer.FAILED)
        return NoAnswer.GO_ALONE


class Flights:
    def __init__(self) -> None:
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        self._table: dict[bytes, Flight] = {}

    def join(self, rt: Runtime, key: bytes) -> tuple[Flight, bool]:
        """Return the key's flight, and whether the caller leads it."""
        own = Flight(key, rt, self._table)
        flight = self._table.setdefault(key, own)
        return flight, flight is own
