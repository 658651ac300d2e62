"""OpenTelemetry metrics and spans: `Cache(listeners=[Telemetry()])`."""

import threading
import time
from collections.abc import Iterator

from ._concurrency import forks
from ._errors import require
from ._events import Event
from ._metrics.savings import OTHER, Prices, Savings

require("opentelemetry.metrics", "otel")

from opentelemetry import metrics, trace  # noqa: E402
from opentelemetry.metrics import CallbackOptions, Observation  # noqa: E402

__all__ = ["Telemetry"]

_MAX_MODELS = 50
_MAX_NAME_CHARS = 100
_BUCKETS = [1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10]
_STATES = ("closed", "read_only", "open")


class Telemetry:
    """A listener that reports to OpenTelemetry. Make one, and give it to all of your caches.

    No label or attribute holds a prompt, an answer, a tenant, a tag or a key.

    Args:
        meter_provider: In place of the global one.
        tracer_provider: In place of the global one.
        prices: As for `Cache`.
    """

    def __init__(
        self,
        *,
        meter_provider: metrics.MeterProvider | None = None,
        tracer_provider: trace.TracerProvider | None = None,
        prices: Prices | None = None,
    ) -> None:
        self._tracer = trace.get_tracer("tiered_cache", tracer_provider=tracer_provider)
        self._savings = Savings(prices)
        self._models: set[str] = set()
        self._breakers: dict[str, str] = {}
        self.after_fork()
        forks.watch(self)

        meter = metrics.get_meter("tiered_cache", meter_provider=meter_provider)

        def counter(name: str, unit: str, description: str) -> metrics.Counter:
            return meter.create_counter(f"tiered_cache.{name}", unit, description)

        def seconds(name: str, description: str) -> metrics.Histogram:
            return meter.create_histogram(
                f"tiered_cache.{name}",
                "s",
                description,
                explicit_bucket_boundaries_advisory=_BUCKETS,
            )

        self._requests = counter("requests", "{request}", "Hits, misses and bypasses.")
        self._incidents = counter("incidents", "{reply}", "Replies not stored, or served stale.")
        self._time_saved = counter("saved.time", "s", "Model time that hits saved.")
        self._keys = counter("tier.keys", "{key}", "Keys found, missed and written in a tier.")
        self._errors = counter("tier.errors", "{error}", "Failed calls and damaged entries.")
        self._lookup = seconds("lookup.duration", "Time to a hit or a miss.")
        self._tier_call = seconds("tier.duration", "Time of one call of a tier.")
        meter.create_observable_counter(
            "tiered_cache.saved.tokens", [self._tokens], "{token}", "Tokens that hits saved."
        )
        meter.create_observable_counter(
            "tiered_cache.saved.cost", [self._cost], "{USD}", "Dollars that hits saved."
        )
        meter.create_observable_gauge(
            "tiered_cache.tier.breaker", [self._states], "{state}", "0 closed, 1 read-only, 2 open."
        )

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def __call__(self, event: Event) -> None:
        what = event.type
        if what in ("hit", "miss", "bypass"):
            self._request(event)
        elif what in ("read", "write"):
            self._tier(event)
        elif what in ("error", "damaged"):
            self._errors.add(1, {"tier": event.tier, "reason": event.reason or what})
        elif what == "breaker":
            self._breakers[event.tier] = event.reason
        else:
            self._incidents.add(event.count, {"type": what, "reason": event.reason or "none"})

    def _request(self, event: Event) -> None:
        model = (event.model or event.kind or "none")[:_MAX_NAME_CHARS]
        with self._lock:
            if len(self._models) < _MAX_MODELS:
                self._models.add(model)
            model = model if model in self._models else OTHER
            if event.type == "hit":
                self._savings.add(model, event.usage)
        # Every point has every label, as Prometheus expects.
        outcome = {"outcome": event.type, "tier": event.tier or "none"}
        labels = outcome | {
            "kind": event.kind or "none",
            "model": model,
            "reason": event.reason or "none",
        }
        self._requests.add(event.count, labels)
        if event.type == "hit":
            self._time_saved.add(max(0.0, event.saved_seconds), {"model": model})
        if event.type != "bypass":
            self._lookup.record(event.seconds, outcome)
        if event.kind != "embedding":  # one ingest would bury its trace under a span for each text
            self._span("lookup", event.seconds, labels)

    def _tier(self, event: Event) -> None:
        tier = event.tier
        self._breakers.setdefault(tier, "closed")
        counts = {"hit": event.found, "miss": event.count - event.found}
        for outcome, count in (counts if event.type == "read" else {"write": event.count}).items():
            if count:
                self._keys.add(count, {"tier": tier, "outcome": outcome})
        self._tier_call.record(event.seconds, {"tier": tier, "operation": event.type})
        if tier != "memory":
            self._span(event.type, event.seconds, {"tier": tier})

    def _span(self, name: str, seconds: float, labels: dict[str, str]) -> None:
        """An event tells of something that is over, so its span is dated back."""
        end = time.time_ns()
        attributes = {f"tiered_cache.{label}": value for label, value in labels.items()}
        start = end - int(seconds * 1e9)
        span = self._tracer.start_span(
            f"tiered_cache.{name}", attributes=attributes, start_time=start
        )
        span.end(end)

    def _tokens(self, _: CallbackOptions) -> Iterator[Observation]:
        for model, saved in self._savings.by_model().items():
            yield Observation(saved.input_tokens, {"model": model, "direction": "input"})
            yield Observation(saved.output_tokens, {"model": model, "direction": "output"})

    def _cost(self, _: CallbackOptions) -> Iterator[Observation]:
        for model, saved in self._savings.by_model().items():
            if saved.cost is not None:
                yield Observation(saved.cost, {"model": model})

    def _states(self, _: CallbackOptions) -> Iterator[Observation]:
        for tier, state in self._breakers.copy().items():
            yield Observation(_STATES.index(state), {"tier": tier})
