"""`estimate`: plays a log of requests against caches with different lifetimes."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from .._configuration import parse_duration
from .._errors import ConfigurationError
from .._metrics.savings import Prices, Savings, total_cost
from .._metrics.tables import Share, Table, dollars, duration
from ._output import Report, counted, progress
from ._request_log import BadLine, Logged, read_line

_LIFETIMES = ["5m", "1h", "1d", "7d", "none"]
# Requests are logged when they end, so a log in order still jumps back by a call's length.
_JITTER_SECONDS = 600


class _Trial:
    """One lifetime. It keeps a hash and a time for each distinct request, and no text."""

    def __init__(self, ttl: float | None, prices: Prices) -> None:
        self.ttl = ttl
        self._stored: dict[bytes, float] = {}
        self._savings = Savings(prices)
        self._hits = self._misses = 0

    def play(self, request: Logged) -> None:
        now, stored = request.time or 0.0, self._stored.get(request.key)
        # The distance either way, so that a log may also run from new to old.
        if stored is not None and abs(now - stored) < (self.ttl or math.inf):
            self._hits += 1
            self._savings.add(request.model, request.usage)
        else:
            self._misses += 1
            self._stored[request.key] = now

    def result(self) -> dict[str, Any]:
        models = self._savings.by_model()
        return {
            "ttl": self.ttl,
            "hits": self._hits,
            "misses": self._misses,
            "hit_rate": self._hits and self._hits / (self._hits + self._misses),
            "tokens_saved": sum(saved.tokens for saved in models.values()),
            "cost_saved": total_cost(models),
            "unpriced_hits": sum(saved.unpriced for saved in models.values()),
        }


def forecast(path: Path, lifetimes: list[str], prices: list[str], ignored: list[str]) -> Report:
    own_prices = dict(map(_price, prices))
    ttls = dict.fromkeys(parse_duration("--ttl", text) for text in lifetimes or _LIFETIMES)
    trials = [_Trial(ttl, own_prices) for ttl in ttls]
    bypasses, fields = Counter[str](), set[str]()
    total, earliest, latest, ahead, behind = 0, math.inf, -math.inf, False, False
    for request in _requests(path, set(ignored)):
        if request.time is not None:
            behind |= request.time < latest - _JITTER_SECONDS
            ahead |= request.time > earliest + _JITTER_SECONDS
            earliest, latest = min(earliest, request.time), max(latest, request.time)
        elif not total:
            trials = [_Trial(None, own_prices)]
        total += 1
        fields.update(request.fields if len(fields) < 100 else ())
        if request.bypass:
            bypasses[request.bypass] += 1
            continue
        for trial in trials:
            trial.play(request)
    if not total:
        raise ConfigurationError(f"{path} holds no requests.")

    results = [trial.result() for trial in trials]
    span = latest - earliest if latest >= earliest else None
    notes = []
    if span is None:
        notes.append("The log has no times, so only a cache that keeps for ever is forecast.")
    if ahead and behind:
        notes.append("The log is not in order of time, so the rates are too low. Sort it first.")
    if bypasses:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in bypasses.most_common())
        notes.append(f"Never cached, and not in the hit rate: {reasons}.")
    if any(result["unpriced_hits"] for result in results):
        notes.append("A cost is unknown where a line has no usage, or its model needs a --price.")
    notes.append(f"Requests were compared by {', '.join(sorted(fields))}. --ignore drops a field.")
    data = {"requests": total, "seconds": span, "bypasses": bypasses, "lifetimes": results}
    heading = counted(total, "request", "requests") + (f" over {duration(span)}:" if span else ":")
    return Report(data | {"notes": notes}, [heading, _table(results), *notes])


def _table(results: list[dict[str, Any]]) -> Table:
    rows = [
        [
            duration(result["ttl"]) if result["ttl"] else "for ever",
            Share(result["hit_rate"]),
            *(result["hits"], result["misses"], result["tokens_saved"]),
            dollars(result["cost_saved"], incomplete=result["unpriced_hits"] > 0),
        ]
        for result in results
    ]
    return Table(["Lifetime", "Hit rate", "Hits", "Misses", "Tokens saved", "Cost saved"], rows)


def _requests(path: Path, ignored: Collection[str]) -> Iterator[Logged]:
    timed = None
    with path.open("rb") as file, progress("Reading", path.stat().st_size or None) as advance:
        for number, line in enumerate(file, start=1):
            try:
                request = read_line(line, ignored)
                if request and timed not in (None, request.time is not None):
                    raise BadLine("some lines have a time and others none. Give one on all or none")
            except BadLine as why:
                raise ConfigurationError(f"{path}, line {number}: {why}.") from None
            if request:
                timed = request.time is not None
                yield request
            advance(len(line))


def _price(text: str) -> tuple[str, tuple[float, float]]:
    model, _, rates = text.rpartition("=")
    try:
        sent, received = map(float, rates.split(","))
        if model and 0 <= sent < math.inf and 0 <= received < math.inf:
            return model, (sent, received)
    except ValueError:
        pass
    raise ConfigurationError(f"--price must be like my-model=0.15,0.60; got {text!r}.")
