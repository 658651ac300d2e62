"""Keeps the ledger in hand in step with the tiers' copies, and makes invalidations durable."""

import contextlib
import math
import random
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from .._concurrency import forks
from .._concurrency.runtime import BLOCKING, Runtime, drive
from .._concurrency.workers import Workers
from .._errors import ConfigurationError, InvalidationError, TierError
from .._storage.encryption import Seal
from .._storage.entry import Entry
from .._storage.guarded_tier import GuardedTier
from .ledger import Ledger, reconcile
from .replica import LedgerCopy
from .validity import Validity, validity

_REACH = ("process", "machine", "fleet")
_RETRY_UNREACHABLE_SECONDS = 0.8
_CONTENTION_SECONDS = 20


class LedgerKeeper:
    """The last of the widest-reaching tiers is the ledger's home. The others keep copies."""

    def __init__(
        self,
        guarded_tiers: Sequence[GuardedTier],
        root: str,
        seals: dict[bytes, Seal],
        clock: Callable[[], float],
        grace: float,
    ) -> None:
        holders = [guarded for guarded in guarded_tiers if not guarded.local] or guarded_tiers[-1:]
        holders = sorted(holders, key=lambda guarded: _REACH.index(guarded.tier.reach))
        self._copies = [LedgerCopy(guarded, f"{root}ledger", seals) for guarded in holders]
        self._home = self._copies[-1]
        self._shared = [
            c for c in self._copies if c.guarded.tier.reach == self._home.guarded.tier.reach
        ]
        self._clock = clock
        self._grace = grace
        self._workers = Workers("ledger", 4)
        self._lock = threading.Lock()
        self.ledger = Ledger(b"")
        # The ledger was polled at the first time, is due at the second, and too old at the third.
        self._polled = (math.inf, 0.0, 0.0)
        self._trusted_until = -math.inf
        self._has_stamped = False
        forks.watch(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    @property
    def spread_seconds(self) -> float:
        """How long it takes until every other instance has seen a change."""
        return 0.0 if self._home.guarded.local else max(copy.interval for copy in self._copies)

    @property
    def _is_outsider(self) -> bool:
        """It lacks the namespace's secret, and has no entries of its own.

        It then starts no ledger, which would let its invalidations seem to succeed.
        """
        return self._home.foreign and not self._has_stamped

    def validity(self, entry: Entry, labels: Sequence[int] = (), slack: float = 0) -> Validity:
        """Judge an entry by the ledger in hand. Cut off for long, it trusts only young ones."""
        now = self._clock()
        found = validity(entry, self.ledger, now, labels, slack)
        is_doubtful = now > self._trusted_until and now - entry.created > self._grace
        return "invalidated" if is_doubtful and found == "live" else found

    def safe_to_write(self, epoch: bytes, tiers: list[GuardedTier]) -> list[GuardedTier]:
        """Leave out the tiers where an entry of this epoch could overwrite a live one."""
        if epoch == self.ledger.epoch and self.ledger.born:
            return tiers
        # The epoch is over, or was made up while the ledger could not be read.
        agreeing = [c.guarded for c in self._copies if c.ledger and c.ledger.epoch == epoch]
        is_current = epoch == self.ledger.epoch
        return [tier for tier in tiers if is_current and (tier.local or tier in agreeing)]

    def peek(self) -> Ledger | None:
        """Read the stored ledger, or None if the namespace is unused. It blocks.

        Unlike a poll this never starts one, so a wrong name or secret leaves no trace.

        Raises:
            ConfigurationError: It is there, but not under this cache's secret.
        """
        with self._lock:
            now, home = self._clock(), self._home
            for copy in self._copies:
                copy.read(now)
                if not copy.reachable:
                    raise TierError(
                        f"the {copy.guarded.name} tier failed: {copy.guarded.last_error}"
                    )
            if home.ledger is None and home.is_present:
                raise ConfigurationError(
                    "The namespace is in use under another secret, or under none. "
                    "Set TIERED_CACHE_SECRET as the application does."
                )
            others = [copy.ledger for copy in self._copies[:-1] if copy.ledger]
            if not (others or home.ledger):
                return None
            return reconcile(home.ledger, others, home.guarded.name, True, now)

    def absorb(self, other: Ledger) -> Ledger:
        """Take on another cache's marks for good, and return the result. It blocks.

        Its floor stays behind: a `clear` over there must not empty this cache.
        """
        drive(self.current(BLOCKING, for_stamp=True))
        with self._lock:
            self.ledger = self.ledger.absorbing(Ledger(b"", seq=other.seq, marks=other.marks))
        self.invalidate([])
        return self.ledger

    def is_due(self, now: float) -> bool:
        polled, due, too_old = self._polled
        # While one caller polls, the others go on with what they have.
        return not polled <= now < due and not (polled <= now < too_old and self._lock.locked())

    async def current(self, rt: Runtime, *, for_stamp: bool = False, fresh: bool = False) -> Ledger:
        """Return a ledger that is young enough to judge by.

        A stamp from an old ledger is safe, but throws away an answer to a request that came
        just after an invalidation. So `for_stamp` polls the quick tiers whatever their age.
        `fresh` does the same for a caller that will store nothing.
        """
        now = self._clock()
        self._has_stamped |= for_stamp
        fresh |= for_stamp
        if self.is_due(now) or (fresh and not self._home.guarded.local):
            poll = partial(self._poll, now if fresh else -math.inf)
            if self._home.guarded.local:
                poll()
            else:
                await rt.offload(self._workers, poll)
        return self.ledger

    def _poll(self, quick_since: float) -> None:
        with self._lock:
            now = self._clock()
            due = [
                copy
                for copy in self._copies
                if not 0 <= now - copy.read_at < _relied_on(copy) * 0.75
                or (copy.read_at < quick_since and not copy.guarded.tier.slow)
            ]
            # Copies are written after the home and read before it, so they never look ahead.
            for copy in due:
                copy.read(now)
            if any(copy.has_news for copy in self._copies) or not self.ledger.epoch:
                if self._home not in due:
                    self._home.read(now)
                self._merge()
            with contextlib.suppress(TierError):
                self._publish(self._home, attempts=3)
            self._finish(now)

    def invalidate(self, labels: Sequence[int] | None) -> None:
        """Void the entries with any of the labels, or all for None. It blocks."""
        for copy in self._copies:
            copy.guarded.breaker.retry()  # the tier may be back, and this call is worth a wait
        give_up, pause = time.monotonic() + _CONTENTION_SECONDS, 0.005
        try:
            while not self._commit(labels):
                if time.monotonic() > give_up:
                    raise TierError("other instances kept changing the ledger")
                time.sleep(pause * random.uniform(0.5, 1.5))  # without the lock: requests go on
                pause = min(2 * pause, 0.5)
        except InvalidationError:
            raise
        except TierError as error:
            raise InvalidationError(
                f"The invalidation is not durable, because {error}. It holds on this "
                "instance; repeat it when the tier is back."
            ) from error

    def _commit(self, labels: Sequence[int] | None) -> bool:
        """Try once to mark the labels at home. Return False if another instance came first."""
        with self._lock:
            now, home = self._clock(), self._home
            for copy in self._copies:
                copy.read(now)
            if self._is_outsider:
                raise InvalidationError(
                    "This namespace is in use under a secret that was not given, so nothing "
                    "was invalidated. Give the same secret as the application does."
                )
            self._merge()
            self.ledger = self.ledger.invalidating(labels, self._clock())
            try:
                if not home.reachable:
                    raise TierError(
                        f"the {home.guarded.name} tier is failing: {home.guarded.last_error}"
                    )
                return self._publish(home, attempts=1)
            finally:
                self._finish(now)

    def _merge(self) -> None:
        home = self._home
        others = [copy.ledger for copy in self._copies[:-1] if copy.reachable and copy.ledger]
        if self.ledger.epoch:
            others.append(self.ledger)
        at_home = home.ledger if home.reachable else None
        merged = reconcile(at_home, others, home.guarded.name, home.reachable, self._clock())
        self.ledger = merged.held_by(c.guarded.name for c in self._copies[:-1] if c.reachable)
        for copy in self._copies:
            copy.has_news = False

    def _publish(self, copy: LedgerCopy, attempts: int) -> bool:
        """Bring one copy up to the ledger in hand, and return whether it now is."""
        for _ in range(attempts):
            if not copy.reachable or self._is_outsider:
                break
            ledger = self.ledger.held_by([copy.guarded.name])
            if copy.holds(ledger) or copy.replace(ledger):
                self.ledger = copy.ledger = ledger
                return True
            copy.read(self._clock())
            if copy is not self._home:
                self._home.read(self._clock())
            self._merge()
        return False

    def _finish(self, now: float) -> None:
        for copy in self._copies[:-1]:
            with contextlib.suppress(TierError):
                self._publish(copy, attempts=3)
        if confirmed := [copy.read_at for copy in self._shared if copy.reachable]:
            self._trusted_until = max(confirmed) + max(self._grace, self._home.interval)
        self._polled = (
            now,
            min(copy.read_at + _relied_on(copy) * 0.75 for copy in self._copies),
            min(copy.read_at + _relied_on(copy) for copy in self._copies),
        )


def _relied_on(copy: LedgerCopy) -> float:
    return copy.interval if copy.reachable else _RETRY_UNREACHABLE_SECONDS
