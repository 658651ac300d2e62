"""Counts of what semantic matching did, or would have done."""

import threading
from collections import Counter
from dataclasses import dataclass, field, replace

from .._concurrency import forks


@dataclass
class Report:
    """Attributes:
    questions: Exact misses that had a question to match.
    hits: Those that were served.
    withheld: Those that matched and went to the model anyway: in shadow mode, as an audit,
        or while the error budget had backed off.
    compared: The withheld matches whose fresh answer was seen.
    differed: Those whose fresh answer was not the matched one.
    vetoes: For each reason, how often it kept a question from being matched.
    failures: How often embedding or searching raised or took too long.
    """

    questions: int = 0
    hits: int = 0
    withheld: int = 0
    compared: int = 0
    differed: int = 0
    vetoes: Counter[str] = field(default_factory=Counter)
    failures: int = 0

    @property
    def match_rate(self) -> float:
        """The share of questions that hit, or would have."""
        return (self.hits + self.withheld) / self.questions if self.questions else 0.0

    @property
    def error_rate(self) -> float | None:
        """The share of compared answers that differed, or None before any was compared."""
        return self.differed / self.compared if self.compared else None


class Reporter:
    def __init__(self) -> None:
        self._report = Report()
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def count(self, what: str) -> None:
        with self._lock:
            vars(self._report)[what] += 1

    def count_veto(self, reason: str) -> None:
        with self._lock:
            self._report.vetoes[reason] += 1

    def snapshot(self) -> Report:
        with self._lock:
            return replace(self._report, vetoes=self._report.vetoes.copy())
