"""When to stop using a failing tier, and when to use it again."""

import threading
import time
import weakref
from collections.abc import Callable
from typing import Literal

from .._concurrency import forks

State = Literal["closed", "read_only", "open"]

_FAILURES_TO_TRIP = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class Breaker:
    """Trips on one timeout or on three errors in a row.

    A tier that only refuses writes, as a full Redis does, goes on serving reads. Recovery is
    probed from a thread, so no caller waits on a tier that is known to be sick.
    """

    def __init__(self, probe: Callable[[bool], object], announce: Callable[[State], None]) -> None:
        self.state: State = "closed"
        self._probe = probe
        self._announce = announce
        self._failures = [0, 0]  # of reads, and of writes
        self._lock = threading.Lock()
        self._probing = False
        forks.watch(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._probing = False
        self.state = "closed"

    def allows(self, writing: bool) -> bool:
        return self.state == "closed" or (self.state == "read_only" and not writing)

    def succeeded(self, writing: bool) -> None:
        self._failures[writing] = 0

    def failed(self, writing: bool, timed_out: bool) -> None:
        with self._lock:
            self._failures[writing] += 1
            if not timed_out and self._failures[writing] < _FAILURES_TO_TRIP:
                return
            still_reads = writing and not timed_out and self.state != "open"
            start, self._probing = not self._probing, True
            changed = self._become("read_only" if still_reads else "open")
        if changed:
            self._announce(self.state)
        if start:
            probing = (weakref.ref(self),)
            try:
                threading.Thread(
                    target=_probe, args=probing, name="tiered-cache-probe", daemon=True
                ).start()
            except RuntimeError:  # with no thread to probe, it would stay open for ever
                self._probing = False
                self.reset()

    def reset(self) -> None:
        """Trust the tier again, which also ends the probing."""
        with self._lock:
            self._become("closed")

    def retry(self) -> None:
        """Probe at once, on the caller's thread."""
        if self.state != "closed":
            self._step_up()

    def try_recovery(self) -> bool:
        """Probe reads, then writes. Return whether probing is over."""
        self._step_up()
        with self._lock:
            self._probing = self.state != "closed"
            return not self._probing

    def _step_up(self) -> None:
        for sick, better in (("open", "read_only"), ("read_only", "closed")):
            if self.state == sick:
                try:
                    self._probe(sick == "read_only")
                except Exception:
                    return
                with self._lock:
                    changed = self.state == sick and self._become(better)  # type: ignore[arg-type]
                if changed:
                    self._announce(self.state)

    def _become(self, state: State) -> bool:
        changed, self.state = state != self.state, state
        if state == "closed":
            self._failures = [0, 0]
        return changed


def _probe(reference: "weakref.ref[Breaker]") -> None:
    pause = _FIRST_PAUSE
    while True:
        time.sleep(pause)
        breaker = reference()
        if breaker is None or breaker.try_recovery():
            return
        del breaker  # a cache that nobody uses any more can be collected
        pause = min(2 * pause, _LONGEST_PAUSE)
