from pathlib import Path

import pytest
from google.oauth2.credentials import Credentials
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support.http import Server
from support.redis_server import until
from tiered_cache import Cache
from tiered_cache.otel import Telemetry

REPLY = {"text": "private answer", "usage": {"prompt_tokens": 10, "completion_tokens": 5}}


def ask(cache, model="gpt-4o"):
    request = {"model": model, "input": "private prompt"}
    cache.get_or_compute(request, lambda: REPLY, tenant="private tenant", tags=["private tag"])


def points(reader, name):
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    return [p for metric in scope.metrics if metric.name == name for p in metric.data.data_points]


def test_spans_join_the_callers_trace_and_nothing_private_is_sent(disk):
    spans, tracers, reader = InMemorySpanExporter(), TracerProvider(), InMemoryMetricReader()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    telemetry = Telemetry(meter_provider=MeterProvider([reader]), tracer_provider=tracers)
    ask(Cache(disk=disk))

    with tracers.get_tracer("app").start_as_current_span("handler") as handler:
        ask(Cache(disk=disk, listeners=[telemetry]))

    read, lookup, _ = finished = spans.get_finished_spans()
    assert (read.name, lookup.name) == ("tiered_cache.read", "tiered_cache.lookup")
    assert read.parent == lookup.parent == handler.get_span_context()
    assert lookup.attributes["tiered_cache.outcome"] == "hit"
    assert lookup.attributes["tiered_cache.tier"] == "disk"
    sent = reader.get_metrics_data().to_json() + "".join(span.to_json() for span in finished)
    assert "private" not in sent


def test_the_model_label_is_bounded():
    reader = InMemoryMetricReader()
    cache = Cache(listeners=[Telemetry(meter_provider=MeterProvider([reader]))])
    for number in range(80):
        ask(cache, f"tuned-{number}")
    counts = {p.attributes["model"]: p.value for p in points(reader, "tiered_cache.requests")}
    assert (len(counts), counts["(other)"]) == (51, 30)


def test_an_outage_shows_as_errors_and_an_open_breaker(redis):
    reader = InMemoryMetricReader()
    cache = Cache(redis=redis.url, listeners=[Telemetry(meter_provider=MeterProvider([reader]))])
    redis.kill()
    models = iter(range(1000))
    until(lambda: ask(cache, str(next(models))) or cache.stats().tiers["redis"].breaker == "open")
    states = {p.attributes["tier"]: p.value for p in points(reader, "tiered_cache.tier.breaker")}
    assert states == {"memory": 0, "redis": 2}
    errors = sum(p.value for p in points(reader, "tiered_cache.tier.errors"))
    assert errors == cache.stats().tiers["redis"].errors > 0


def test_the_prometheus_recipe():
    exporter = pytest.importorskip("opentelemetry.exporter.prometheus")
    from prometheus_client import generate_latest
    from prometheus_client.parser import text_string_to_metric_families

    meters = MeterProvider([exporter.PrometheusMetricReader()])
    cache = Cache(listeners=[Telemetry(meter_provider=meters)])
    for _ in range(3):
        ask(cache)
    families = list(text_string_to_metric_families(generate_latest().decode()))
    meters.shutdown()

    values = {(s.name, s.labels.get("outcome")): s.value for f in families for s in f.samples}
    assert values["tiered_cache_requests_total", "hit"] == 2
    assert values["tiered_cache_requests_total", "miss"] == 1
    assert values["tiered_cache_saved_cost_total", None] == pytest.approx(cache.stats().cost_saved)
    assert values["tiered_cache_tier_breaker", None] == 0


def test_the_google_cloud_recipe_as_it_is_printed(monkeypatch):
    otlp = pytest.importorskip("opentelemetry.proto.collector.metrics.v1.metrics_service_pb2")
    received = []

    class Receiver(Server):
        def answer(self, request, body):
            received.append((request.path, request.headers["Authorization"], body))
            request.reply(200)

    page = (Path(__file__).parents[2] / "docs" / "monitoring.md").read_text("utf-8")
    recipe = page.partition("### Google Cloud")[2].split("```")[1].removeprefix("python")
    monkeypatch.setattr("google.auth.default", lambda **_: (Credentials("token"), "my-project"))
    with Receiver() as receiver:
        exec(recipe.replace("https://telemetry.googleapis.com", receiver.url), names := {})
        for _ in range(3):
            ask(names["cache"])
        names["meters"].shutdown()

    path, authorization, body = received[-1]
    assert (path, authorization) == ("/v1/metrics", "Bearer token")
    [sent] = otlp.ExportMetricsServiceRequest.FromString(body).resource_metrics
    assert {"gcp.project_id", "location"} <= {pair.key for pair in sent.resource.attributes}
    metrics = {metric.name: metric for metric in sent.scope_metrics[0].metrics}
    assert sorted(p.as_int for p in metrics["tiered_cache.requests"].sum.data_points) == [1, 2]
