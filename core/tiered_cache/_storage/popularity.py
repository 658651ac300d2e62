"""Learns which answers the fleet uses most, and has the faster tiers keep those for longer.

It is best effort, and stays clear of the breakers: a failure here must not turn a tier off.
"""

import contextlib
import heapq
import time
from collections.abc import Callable, Collection
from operator import itemgetter
from typing import Any

from msgspec import DecodeError, msgpack

from .._concurrency.workers import Workers
from .._events import logger
from ..tiers import Item
from .entry import DamagedError, Entry
from .stack import Stack

SHARE_SECONDS = 60.0
_SLOW_TIER_FACTOR = 10  # a bucket takes one write a second to each name
_HALF_LIFE = 3600
_LIST_LIFETIME = 7 * 86400
_LISTED = 5000
_COUNTED = 20_000
_HOT_SCORE = 2.5  # three recent hits
_MOST_STAYS = 24
_PURPOSE = b"heat"


class Popularity:
    """A score is a count of hits that halves every hour. One list holds the fleet's highest."""

    def __init__(self, stack: Stack, root: str, clock: Callable[[], float]) -> None:
        self._stack = stack
        self._clock = clock
        self._key = f"{root}heat"
        self.home = next(
            (guarded for guarded in stack.guarded_tiers if guarded.tier.reach == "fleet"), None
        )
        self._slow = self.home is not None and self.home.tier.slow
        self._hits: dict[bytes, list[Any]] = {}
        self._workers = Workers("popularity", 1)
        self._schedule()

    def count(self, entry: Entry) -> None:
        """Runs on every hit. It takes no lock, so racing threads can lose a count."""
        if seen := self._hits.get(entry.key):
            seen[0] += 1
        elif entry.kind != "embedding" and len(self._hits) < _COUNTED:
            self._hits[entry.key] = [1, entry.epoch, entry.deadline]
        if time.monotonic() > self._due:
            self._schedule()
            with contextlib.suppress(RuntimeError):  # no thread can be started
                self._workers.submit(self._share)

    def close(self) -> None:
        """Share the last counts, if that is quick."""
        if self.home and self._hits and not self._slow:
            with contextlib.suppress(RuntimeError, TimeoutError):
                self._workers.submit(self._share).result(self.home.tier.timeout)

    def hottest(self) -> list[str]:
        """Return the names of entries, hottest first. Raises `TierError`."""
        scores = self.home.call(self._read, patience=4) if self.home else {}
        return [self._stack.prefix + digest.hex() for digest in scores]

    def forget(self, names: Collection[str]) -> None:
        """Take erased entries off the list. Raises `TierError`."""

        def rewrite() -> None:
            scores, prefix = self._read(), self._stack.prefix
            kept = {d: score for d, score in scores.items() if prefix + d.hex() not in names}
            if len(kept) < len(scores):
                self._write(kept)

        self._hits = {}
        if self.home and names:
            self.home.call(rewrite, patience=4)

    def _schedule(self) -> None:
        self._due = time.monotonic() + SHARE_SECONDS * (_SLOW_TIER_FACTOR if self._slow else 1)

    def _share(self) -> None:
        hits, self._hits = self._hits.copy(), {}  # a copy, since a hit may still be adding to it
        if not (hits and self.home and self.home.breaker.state == "closed"):
            return
        try:
            scores, hot = self._read(), {}
            for key, (count, epoch, deadline) in hits.items():
                name = self._stack.name(key, epoch)
                digest = bytes.fromhex(name.removeprefix(self._stack.prefix))
                score = scores[digest] = scores.get(digest, 0) + count
                if score >= _HOT_SCORE:
                    hot[name] = score, deadline
            self._write(scores)
            self._prolong(hot)
        except Exception as error:
            logger.debug("Hit counts were not shared: %s.", type(error).__name__)

    def _read(self) -> dict[bytes, float]:
        assert self.home
        [blob] = self.home.tier.get_many([self._key])
        try:
            body = self._stack.envelope.unwrap(blob or b"", _PURPOSE)
            written, scores = msgpack.decode(body, type=tuple[float, dict[bytes, float]])
        except (DamagedError, DecodeError):
            return {}
        decay = 0.5 ** (max(0.0, self._clock() - written) / _HALF_LIFE)
        return {digest: score * decay for digest, score in scores.items()}

    def _write(self, scores: dict[bytes, float]) -> None:
        """Two instances that write at once lose one's counts, which only blurs the ranking."""
        assert self.home
        ranked = dict(heapq.nlargest(_LISTED, scores.items(), key=itemgetter(1)))
        body = msgpack.encode((float(self._clock()), ranked))
        blob = self._stack.envelope.wrap(body, _PURPOSE, compress=False)
        self.home.tier.set_many([Item(self._key, blob, _LIST_LIFETIME)])

    def _prolong(self, hot: dict[str, tuple[float, float]]) -> None:
        for tier in (guarded.tier for guarded in self._stack.guarded_tiers[:-1]):
            if hot and (stay := tier.stay):
                now = self._clock()
                ttls = {
                    name: min(stay * min(score, _MOST_STAYS), deadline - now)
                    for name, (score, deadline) in hot.items()
                }
                tier.prolong(ttls)
