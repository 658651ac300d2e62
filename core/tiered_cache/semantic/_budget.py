"""Learns which matches are safe enough for an error budget, from answers that can be compared."""

import math
from collections import deque

import numpy as np

from ._embedder import Floats
from ._index import Neighbors
from ._record import Lesson

_REMEMBERED = 4000
_FEWEST_LESSONS = 50
# A cutoff that rests on a few lucky matches says nothing of the next ones.
_FEWEST_SAFE_MATCHES = 10
_REFIT_EVERY = 25
_NEWTON_STEPS = 12
_RIDGE = 0.3
# Risks are estimates, so the plan allows for this many standard deviations more errors.
_DEVIATIONS = 2
# The alarm weighs "errors are at the budget" against "they are this many times higher".
_ALARMING_FACTOR = 5
_ALARM, _ALARM_CEILING = 4.0, 6.0


def signs_of(near: Neighbors) -> tuple[float, ...]:
    """Describe how well the neighbors support the answer of the nearest."""
    kinds: dict[bytes, int] = {}
    answers = np.array([kinds.setdefault(record.answer, len(kinds)) for record in near.records])
    scores, agreeing = near.scores, near.scores[answers == 0]
    rival = scores[answers != 0].max(initial=scores[-1])
    second = agreeing[1] if len(agreeing) > 1 else scores[-1]
    # Kernel ridge regression: a vote in which near-copies do not count twice.
    kernel = np.exp(near.vectors @ near.vectors.T - 1) + _RIDGE * np.eye(len(scores))
    votes = np.bincount(answers, np.linalg.solve(kernel, np.exp(scores - 1)))
    support = math.log1p((agreeing > rival).sum())
    signs = scores[0], scores[0] - rival, second - rival, support, votes[0]
    return *map(float, signs), float(votes[1:].max(initial=0))


class Budget:
    """A logistic model of the risk that a match is wrong, and an alarm in case it misleads."""

    def __init__(self, max_error: float) -> None:
        self._max_error = max_error
        self._lessons: deque[Lesson] = deque(maxlen=_REMEMBERED)
        self._unfitted = 0
        self._weights: Floats | None = None
        self._cutoff = -math.inf
        self._alarm = 0.0
        self.backed_off = False
        """Audits found too many errors, so every match is audited until they stop."""

    def learn(self, lesson: Lesson) -> None:
        self._lessons.append(lesson)
        self._unfitted += 1
        if lesson.trusted:
            self._audited(lesson.wrong)

    def _audited(self, wrong: bool) -> None:
        """A cumulative sum test, which forgets a good past as soon as errors come."""
        good = self._max_error
        bad = min(_ALARMING_FACTOR * good, (1 + good) / 2)
        evidence = math.log(bad / good if wrong else (1 - bad) / (1 - good))
        self._alarm = min(max(self._alarm + evidence, 0), _ALARM_CEILING)
        self.backed_off = self._alarm >= _ALARM or (self.backed_off and self._alarm > 0)

    def trusts(self, signs: tuple[float, ...]) -> bool:
        if self._unfitted >= _REFIT_EVERY and len(self._lessons) >= _FEWEST_LESSONS:
            self._fit()
        weights = self._weights
        return weights is not None and bool(weights @ (*signs, 1) <= self._cutoff)

    def _fit(self) -> None:
        self._unfitted, lessons = 0, self._lessons
        signs = np.array([(*lesson.signs, 1) for lesson in lessons])
        wrong = np.array([lesson.wrong for lesson in lessons], dtype=float)
        traffic = np.array([lesson.weight * lesson.allowed for lesson in lessons])
        self._weights = _logistic_fit(signs, wrong)
        odds = signs @ self._weights
        order = np.argsort(odds)
        odds, wrong, traffic = odds[order], wrong[order], traffic[order]
        risks = _probability(odds)
        # The model's risks are scaled up to the most errors that the count so far could hide.
        seen = np.cumsum(wrong) + 1
        doubt = np.maximum(1, (seen + _DEVIATIONS * np.sqrt(seen)) / (np.cumsum(risks) + 1))
        errors, served = doubt * np.cumsum(traffic * risks), np.cumsum(traffic)
        proven = np.cumsum(traffic > 0) >= _FEWEST_SAFE_MATCHES
        proven[:-1] &= odds[:-1] < odds[1:]  # a cutoff lets in all of a tie
        [within] = np.nonzero((errors <= self._max_error * served) & proven)
        self._cutoff = float(odds[within[-1]]) if len(within) else -math.inf


def _probability(odds: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(odds / 2)


def _logistic_fit(signs: Floats, wrong: Floats) -> Floats:
    """Newton's method. The penalty pulls the risk toward a half until lessons say otherwise."""
    mean = signs.mean(axis=0)
    # A sign that has hardly varied must not be stretched until its noise decides.
    spread = np.maximum(signs.std(axis=0), 0.02)
    mean[-1], spread[-1] = 0, 1
    scaled = (signs - mean) / spread
    penalty = np.diag([1.0] * (len(mean) - 1) + [0.1])
    weights = np.zeros(len(mean))
    for _ in range(_NEWTON_STEPS):
        risks = _probability(scaled @ weights)
        curvature = (scaled.T * (risks * (1 - risks))) @ scaled + penalty
        weights -= np.linalg.solve(curvature, scaled.T @ (risks - wrong) + penalty @ weights)
    weights /= spread
    weights[-1] -= weights @ mean
    return weights
