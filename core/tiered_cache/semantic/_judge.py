"""Decides which stored questions may answer a new one. No I/O."""

import random
import threading
from typing import NamedTuple

from cachetools import LRUCache

from .._concurrency import forks
from ._budget import Budget, signs_of
from ._index import Neighbors
from ._record import Lesson, Record
from ._rewording import Rewording
from ._semantic import Semantic
from ._vetoes import reverses, veto
from ._wording import Wording

_CANDIDATES = 16
_MATCHES = 3
_BUDGETS = 1000


class Match(NamedTuple):
    record: Record
    score: float


_Found = tuple[tuple[Match, ...], str | None]
"""The matches, or why there is none."""


class Verdict(NamedTuple):
    """Attributes:
    matches: Those that may be served, the best first.
    withhold: The model is asked anyway, to check the match.
    veto: Why there is no match, if it was not for lack of similarity.
    expected: The answer that the nearest question had.
    lesson: What the model's answer will teach, but for whether it differs.
    """

    matches: tuple[Match, ...] = ()
    withhold: bool = False
    veto: str | None = None
    expected: bytes = b""
    lesson: Lesson | None = None


class Judge:
    def __init__(self, settings: Semantic) -> None:
        self._settings = settings
        self._reset()
        forks.watch(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._budgets: LRUCache[bytes, Budget] = LRUCache(_BUDGETS)
        self._random = random.Random()

    def after_fork(self) -> None:
        self._random.seed()
        if self._lock.locked():
            self._reset()

    def learn(self, record: Record) -> None:
        if record.lesson and (max_error := self._settings.max_error):
            with self._lock:
                if record.group not in self._budgets:
                    self._budgets[record.group] = Budget(max_error)
                self._budgets[record.group].learn(record.lesson)

    def decide(
        self, wording: Wording, rewording: Rewording, near: Neighbors, may_audit: bool
    ) -> Verdict:
        settings = self._settings
        if settings.max_error is None and settings.verifier is None:
            matches, reason = self._reworded(rewording, near)
            return Verdict(matches, settings.shadow, reason)
        if settings.max_error is None:
            matches, reason = self._unvetoed(wording, rewording, near)
            return Verdict(matches, settings.shadow, reason)
        near = near.where([bool(record.answer) for record in near.records])
        if not near.records:
            return Verdict()
        nearest, signs = near.records[0], signs_of(near)
        agreeing = near.where([record.answer == nearest.answer for record in near.records])
        matches, reason = self._unvetoed(wording, rewording, agreeing)
        with self._lock:
            budget = self._budgets.get(nearest.group)
            trusted = bool(matches and budget and budget.trusts(signs))
            serving = trusted and not (settings.shadow or (budget and budget.backed_off))
        audited = serving and may_audit and self._random.random() < settings.audit
        lesson = Lesson(signs, bool(matches), trusted, 1 / settings.audit if audited else 1, False)
        withhold = audited or not serving
        return Verdict(matches if trusted else (), withhold, reason, nearest.answer, lesson)

    def _similar(self, near: Neighbors) -> list[Match]:
        scored = zip(near.records, near.scores.tolist(), strict=True)
        return [
            Match(r, min(score, 1.0)) for r, score in scored if score >= self._settings.threshold
        ]

    def _reworded(self, rewording: Rewording, near: Neighbors) -> _Found:
        similar = self._similar(near)
        matches = tuple(match for match in similar if rewording.of(match.record))
        if matches or not similar:
            return matches[:_MATCHES], None
        return (), "wording" if rewording.form else "verbatim"

    def _unvetoed(self, wording: Wording, rewording: Rewording, near: Neighbors) -> _Found:
        matches: list[Match] = []
        first_reason = None
        for match in self._similar(near)[:_CANDIDATES]:
            record = match.record
            if (reason := veto(wording, record.wording)) is None or rewording.of(record):
                matches.append(match)
                if len(matches) == _MATCHES:
                    break
                continue
            first_reason = first_reason or reason
            # It is the reverse of a known question, so a looser match to others proves nothing.
            if reverses(wording, record.wording, reason):
                break
        return tuple(matches), None if matches else first_reason
