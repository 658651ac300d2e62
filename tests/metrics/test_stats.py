import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from genai_prices import Usage, calc_price
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from support.models import chat_model, index_llm
from support.processes import in_new_process
from tiered_cache import Cache, ConfigurationError, options
from tiered_cache.otel import Telemetry


def hit(cache, model, sent=1000, received=100, times=1):
    reply = {"usage": {"prompt_tokens": sent, "completion_tokens": received}}
    for _ in range(1 + times):
        cache.get_or_compute({"model": model, "input": sent}, lambda: reply)


def listed(model, sent, received, provider=None):
    usage = Usage(input_tokens=sent, output_tokens=received)
    return float(calc_price(usage, model, provider_id=provider).total_price)


def test_stats_telemetry_and_the_provider_agree_on_a_mixed_run_with_threads(provider, redis):
    import langchain_tiered_cache
    import llamaindex_tiered_cache

    reader = InMemoryMetricReader()
    telemetry = Telemetry(meter_provider=MeterProvider([reader]))
    cache = Cache(redis=redis.url, listeners=[telemetry])
    chat = langchain_tiered_cache.cached(chat_model(provider.url), cache)
    llm = llamaindex_tiered_cache.cached(index_llm(provider.url), cache)
    provider.delay = 0.02

    def ask(number):
        with options(mode="bypass" if number % 20 == 0 else "use"):
            (chat.invoke if number % 2 else llm.complete)(f"question {number % 6}")

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(ask, range(120)))

    stats = cache.stats()
    assert (stats.hits, stats.misses, stats.bypasses) == (108, 6, {"mode": 6})
    assert stats.misses + stats.bypasses.total() == provider.calls
    assert stats.hit_rate == 108 / 114
    assert stats.tokens_saved == 108 * 18
    assert stats.cost_saved == pytest.approx(108 * listed("gpt-4o-mini", 11, 7))
    assert stats.time_saved > 0

    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope.metrics}

    def total(name, **labels):
        chosen = points[f"tiered_cache.{name}"]
        return sum(p.value for p in chosen if labels.items() <= p.attributes.items())

    assert [total("requests", outcome=o) for o in ("hit", "miss", "bypass")] == [108, 6, 6]
    assert total("requests", reason="coalesced") == stats.coalesced
    assert total("saved.tokens") == stats.tokens_saved
    assert total("saved.cost") == pytest.approx(stats.cost_saved)
    assert total("saved.time") == pytest.approx(stats.time_saved)
    for name, tier in stats.tiers.items():
        assert total("tier.keys", tier=name, outcome="hit") == tier.hits
        assert total("tier.keys", tier=name, outcome="miss") == tier.misses


@pytest.mark.parametrize(
    ("model", "known_as"),
    [
        ("gpt-4o", ("gpt-4o", None)),
        ("openai/gpt-4o", ("gpt-4o", None)),
        ("models/gemini-2.5-flash", ("gemini-2.5-flash", None)),
        ("us.anthropic.claude-3-5-sonnet-20240620-v1:0", (None, "aws")),
    ],
)
def test_a_model_is_priced_under_its_usual_names(cache, model, known_as):
    hit(cache, model, times=3)
    expected = 3 * listed(known_as[0] or model, 1000, 100, known_as[1])
    assert cache.stats().cost_saved == pytest.approx(expected)


def test_many_short_prompts_are_not_priced_as_one_long_one(cache):
    model = "gemini-2.5-pro"
    hit(cache, model, sent=150_000, times=4)
    hit(cache, model, sent=250_000)
    expected = 4 * listed(model, 150_000, 100) + listed(model, 250_000, 100)
    assert cache.stats().cost_saved == pytest.approx(expected)


@pytest.mark.parametrize("model", ["my-own-model", "deepseek-r1:7b"])
def test_an_unknown_model_is_not_free(cache, model):
    assert cache.stats().cost_saved == 0
    hit(cache, model)
    assert (cache.stats().cost_saved, cache.stats().tokens_saved) == (None, 1100)
    assert "unknown" in str(cache.stats())
    assert "$" not in str(cache.stats())

    hit(cache, "gpt-4o")
    stats = cache.stats()
    assert stats.cost_saved == pytest.approx(listed("gpt-4o", 1000, 100))
    assert stats.models[model].unpriced == 1
    assert "+ unknown" in str(stats)


def test_a_reply_without_usage_is_not_free(cache):
    hit(cache, "gpt-4o", sent=0, received=0)
    assert cache.stats().cost_saved is None


def test_given_prices_win():
    cache = Cache(prices={"gpt-4o": (1, 10), "local": (0, 0)})
    hit(cache, "gpt-4o", times=2)
    hit(cache, "local")
    assert cache.stats().cost_saved == pytest.approx(0.004)
    assert cache.stats().models["local"].cost == 0


@pytest.mark.parametrize("prices", [{"m": 1}, {"m": (1,)}, {"m": (-1, 1)}, {"m": ("1", 2)}, [1]])
def test_bad_prices_are_refused(prices):
    with pytest.raises(ConfigurationError, match="million input and output"):
        Cache(prices=prices)


def test_a_models_name_stays_text(cache):
    hit(cache, "<b>[red]x\x1b[2J")
    stats = cache.stats()
    assert "<b>[red]x\\x1b[2J" in str(stats)
    assert "&lt;b&gt;[red]x\\x1b[2J" in stats._repr_html_()
    assert '<meter value="0.500">' in stats._repr_html_()


def test_a_snapshot_is_plain_data_and_stands_still(cache):
    hit(cache, "gpt-4o")
    stats = cache.stats()
    hit(cache, "gpt-4o")
    data = json.loads(json.dumps(stats.as_dict()))
    assert (data["hits"], data["hit_rate"], data["models"]["gpt-4o"]["hits"]) == (1, 0.5, 1)
    assert data["tiers"]["memory"]["hits"] == 1


def test_importing_and_hitting_load_nothing_heavy():
    def loaded():
        import sys

        from tiered_cache import Cache

        cache = Cache()
        for _ in range(2):
            cache.get_or_compute({"model": "gpt-4o"}, lambda: {"usage": {"prompt_tokens": 1}})
        heavy = {"typer", "rich", "genai_prices", "opentelemetry", "asyncio", "numpy"}
        return sorted(heavy.intersection(sys.modules))

    assert in_new_process(loaded) == []
