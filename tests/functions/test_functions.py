"""`get_or_compute` and `memoize`."""

import asyncio
import os
from dataclasses import dataclass

import pytest

from support.doubles import Model, patient, stored
from tiered_cache import Cache, CacheMiss, ConfigurationError, Policy, options


@dataclass
class Weather:
    city: str
    degrees: float


def test_blocking_and_async_callers_share_answers(places, model):
    async def compute():
        return model()

    cache = Cache(**patient(**places))
    assert cache.get_or_compute("a", model) == "answer 1"
    assert asyncio.run(cache.aget_or_compute("a", compute)) == "answer 1"
    assert asyncio.run(cache.aget_or_compute("b", compute)) == "answer 2"
    assert asyncio.run(cache.aget_or_compute("c", model)) == "answer 3"
    assert cache.get_or_compute("b", model) == "answer 2"
    stats = cache.stats()
    assert (stats.hits, stats.misses) == (2, 3)
    assert not any(tier.errors for tier in stats.tiers.values())


def test_changing_a_reply_does_not_change_the_next(cache):
    for _ in range(3):
        reply = cache.get_or_compute("q", lambda: {"items": [1]})
        assert reply == {"items": [1]}
        reply["items"].append(2)


def test_an_error_reaches_the_caller_and_is_not_stored(cache, model):
    with pytest.raises(ZeroDivisionError):
        cache.get_or_compute("q", lambda: 1 / 0)
    assert cache.get_or_compute("q", model) == "answer 1"


def test_the_modes(cache, model):
    with pytest.raises(CacheMiss):
        cache.get_or_compute("q", model, mode="only")
    modes = ["use", "bypass", "only", "refresh", "use"]
    answers = [cache.get_or_compute("q", model, mode=mode) for mode in modes]
    assert answers == [f"answer {number}" for number in (1, 2, 1, 3, 3)]


def test_what_cannot_be_keyed_or_stored_goes_uncached_with_a_reason(cache, model):
    request, reply = object(), object()
    assert cache.get_or_compute(request, model) != cache.get_or_compute(request, model)
    assert cache.get_or_compute("q", lambda: reply) is reply
    assert cache.stats().bypasses == {"unkeyable": 2}
    assert cache.stats().not_stored == {"unstorable": 1}


@pytest.mark.parametrize(("policy", "limit"), [(None, 2**24), (Policy(max_entry_bytes=999), 999)])
def test_a_reply_over_the_size_limit_is_returned_and_not_stored(policy, limit):
    cache = Cache(policy=policy)
    assert len(cache.get_or_compute("over", lambda: bytes(limit + 1))) == limit + 1
    under = cache.get_or_compute("under", lambda: os.urandom(limit - 16))
    assert stored(cache, "over") is None
    assert stored(cache, "under") == under


def test_an_async_compute_is_refused_by_the_blocking_call(cache):
    with pytest.raises(ConfigurationError, match="not async"):
        cache.get_or_compute("q", asyncio.sleep)


def test_memoize_keys_by_argument_however_it_is_passed(cache, model):
    @cache.memoize(depends_on="the model")
    def ask(question, style="short", **settings):
        """Ask it."""
        return model()

    same = {ask("q"), ask("q", "short"), ask(style="short", question="q")}
    assert same == {"answer 1"}
    assert ask("q", "long") == "answer 2"
    assert ask("q", a=1, b=2) == ask("q", b=2, a=1) == "answer 3"
    assert ask("q", model="m", temperature=1.3) != ask("q", model="m", temperature=1.3)
    assert (ask.__name__, ask.__doc__) == ("ask", "Ask it.")


async def test_memoize_keeps_an_async_function_async_and_its_return_type(cache, model):
    @cache.memoize(name="weather", depends_on="the model", tags="forecasts")
    async def weather(city) -> Weather:
        model()
        return Weather(city, model.calls)

    assert await weather("Oslo") == await weather("Oslo") == Weather("Oslo", 1)
    with options(tenant="acme"):
        assert await weather("Oslo") == Weather("Oslo", 2)
        await cache.ainvalidate(tag="forecasts")
        assert await weather("Oslo") == Weather("Oslo", 3)


def test_functions_that_differ_only_in_what_they_close_over_share_nothing(cache):
    def times(factor):
        return cache.memoize(lambda number: number * factor)

    assert [times(factor)(10) for factor in (2, 3, 2)] == [20, 30, 20]
    assert cache.stats().hits == 1


def test_memoize_takes_an_unhashable_callable(cache):
    @dataclass
    class Asker:
        model: Model

        def __call__(self, question):
            return self.model()

    ask = cache.memoize(Asker(Model()), depends_on="the model")
    assert ask("q") == ask("q") == "answer 1"


def test_memoize_refuses_a_generator(cache):
    def words():
        yield "word"

    with pytest.raises(ConfigurationError, match="generator"):
        cache.memoize(words)


def test_a_stop_iteration_comes_out_as_it_is(cache):
    def inner():
        raise StopIteration
        yield

    with pytest.raises(StopIteration):
        cache.memoize(lambda: next(iter([])))()
    with pytest.raises(RuntimeError, match="generator raised"):
        cache.get_or_compute("q", lambda: next(inner()))
