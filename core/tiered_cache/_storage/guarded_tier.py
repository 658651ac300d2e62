"""One tier behind a deadline, its own threads and a breaker. It reports the tier's errors."""

import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from .._concurrency.runtime import BLOCKING, Runtime, drive
from .._concurrency.workers import Workers
from .._errors import TierError
from .._events import Event, Events
from ..tiers import Busy, Item, Tier
from .breaker import Breaker, State

T = TypeVar("T")

_THREADS = 32
# A burst may queue for this many timeouts before a call is dropped.
_QUEUE_PATIENCE = 4


class Job(Generic[T]):
    """One call of a tier."""

    __slots__ = ("finished", "function", "future", "inline", "started", "timeout", "writing")

    def __init__(
        self, function: Callable[[], T], writing: bool, timeout: float, inline: bool
    ) -> None:
        self.function = function
        self.inline = inline
        self.writing = writing
        self.timeout = timeout
        self.future: Future[T] | None = None
        self.started = self.finished = 0.0

    def __call__(self) -> T:
        self.started = time.perf_counter()
        try:
            return self.function()
        finally:
            self.finished = time.perf_counter()

    @property
    def seconds(self) -> float:
        return max(0.0, self.finished - self.started)


class GuardedTier:
    def __init__(self, tier: Tier, events: Events, root: str) -> None:
        self.tier = tier
        self.name = tier.name
        self.local = tier.reach == "process"
        self.breaker = Breaker(self._probe, self._announce)
        self.last_error = ""
        self._events = events
        self._probe_key = f"{root}probe"
        self._workers = Workers(tier.name, _THREADS)
        # Connecting includes a name look-up, which no socket timeout covers.
        self._connected = False
        self._failing = [False, False]  # for reads, and for writes

    @property
    def failing(self) -> bool:
        """The last read failed."""
        return self._failing[False] or self.breaker.state == "open"

    def start(
        self, rt: Runtime, function: Callable[[], T], *, writing: bool = False, patience: float = 1
    ) -> Job[T]:
        """Send a call on its way, if it needs a thread. `finish` gives its result."""
        inline = self.local or (rt.blocking and self._connected and self.tier.keeps_timeout)
        job = Job(function, writing, self.tier.timeout * patience, inline)
        if not inline and self.breaker.allows(writing):
            try:
                job.future = self._workers.submit(job)
            except RuntimeError as error:  # no thread can be started
                job.future = Future()
                job.future.set_exception(error)
        return job

    async def finish(self, rt: Runtime, job: Job[T]) -> T:
        """Return the call's result, or raise `TierError`."""
        if job.future is None and not (job.inline and self.breaker.allows(job.writing)):
            raise TierError(f"the {self.name} tier is failing: {self.last_error}")
        try:
            result = job() if job.future is None else await self._await(rt, job, job.future)
        except Busy:
            raise TierError(f"the {self.name} tier is overloaded") from None
        except Exception as error:
            self._failed(job, error)
            raise TierError(f"the {self.name} tier failed: {self.last_error}") from error
        if self._failing[job.writing] or not self._connected:
            self._failing[job.writing], self._connected = False, True
            self.breaker.succeeded(job.writing)
        return result

    def call(self, function: Callable[[], T], *, writing: bool = False, patience: float = 1) -> T:
        """Make a blocking call, or raise `TierError`."""
        job = self.start(BLOCKING, function, writing=writing, patience=patience)
        return drive(self.finish(BLOCKING, job))

    async def _await(self, rt: Runtime, job: Job[T], future: Future[T]) -> T:
        """Wait out the deadline, which runs from when a thread takes the job."""
        for _ in range(_QUEUE_PATIENCE):
            if job.started or not self.breaker.allows(job.writing):
                break
            if await rt.wait(future, job.timeout):
                return future.result()
        if future.cancel():
            raise Busy  # it never left the queue, which says nothing of the tier's health
        spent = time.perf_counter() - job.started if job.started else 0
        if await rt.wait(future, max(0, job.timeout - spent)):
            return future.result()
        raise TimeoutError(f"no answer within {job.timeout:g} s")

    def _failed(self, job: Job[Any], error: Exception) -> None:
        kind = type(error).__name__
        self.last_error = str(error) if isinstance(error, TierError) else f"{kind}: {error}"[:300]
        detail = "" if any(self._failing) else self.last_error  # one line for each outage
        self._failing[job.writing], self._connected = True, False
        timed_out = "Timeout" in kind or job.seconds >= job.timeout
        reason = "timeout" if timed_out else "error"
        self._events.emit(Event("error", tier=self.name, reason=reason, detail=detail))
        self.breaker.failed(job.writing, timed_out)

    def _probe(self, writing: bool) -> None:
        def write() -> None:
            self.tier.set_many([Item(self._probe_key, os.urandom(8), ttl=1)])

        future = self._workers.submit(write if writing else lambda: self.tier.head(self._probe_key))
        try:
            future.result(self.tier.timeout)
        finally:
            future.cancel()

    def _announce(self, state: State) -> None:
        detail = "works again" if state == "closed" else ""
        self._events.emit(Event("breaker", tier=self.name, reason=state, detail=detail))
