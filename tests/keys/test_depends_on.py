"""State that changes by itself, and how the user says what stands for it."""

import itertools

import pytest
from langchain_core.language_models import LLM

from langchain_tiered_cache import cached
from tiered_cache import Cache, ConfigurationError, Policy


class Counting(LLM):
    label: str = "a"
    calls: int = 0
    _llm_type = "counting"

    def _call(self, prompt, stop=None, **keywords):
        self.calls += 1
        return f"{self.label} {self.calls}"


def test_a_count_is_no_different_from_a_setting(cache):
    llm = cached(Counting(), cache)
    assert [llm.invoke("q") for _ in range(2)] == ["a 1", "a 2"]
    assert cache.stats().not_stored == {"changed": 2}


@pytest.mark.parametrize("way", ["depends_on", "ignore_settings"])
def test_the_user_can_say_that_it_is(way):
    cache = Cache(policy=Policy(ignore_settings=["calls"] * (way == "ignore_settings")))
    llm = cached(Counting(), cache, depends_on="v1" if way == "depends_on" else None)
    assert [llm.invoke("q") for _ in range(2)] == ["a 1", "a 1"]
    llm.label = "b"
    assert llm.invoke("q") == "b 2"


def test_depends_on_can_take_the_arguments_and_stands_for_self(cache):
    class Shop:
        def __init__(self, name):
            self.name, self.versions, self.numbers = name, [1], itertools.count()

        @cache.memoize(depends_on=lambda self: self.versions)
        def ask(self, question):
            return next(self.numbers)

    one, two = Shop("one"), Shop("two")
    next(two.numbers)
    assert [one.ask("q"), one.ask("q"), two.ask("q")] == [0, 0, 1]
    one.versions.append(2)
    assert one.ask("q") == 1
    one.ask(object())
    assert cache.stats().bypasses == {"unkeyable": 1}


def test_a_function_takes_the_word_of_one_that_it_calls(cache):
    numbers, version = itertools.count(), [1]
    inner = cache.memoize(lambda: next(numbers), depends_on=version)
    outer = cache.memoize(lambda: inner() + 10)
    answers = [outer(), outer()]
    version.append(2)
    assert (answers, outer(), cache.stats().bypasses) == ([10, 10], 11, {})


def test_a_wrong_depends_on(cache):
    for wrong, message in [(object(), "plain data"), (lambda other: 1, "`other`")]:
        with pytest.raises(ConfigurationError, match=message):
            cache.memoize(lambda question: 1, depends_on=wrong)
    assert cache.memoize(lambda: 1, depends_on=lambda: 1 / 0)() == 1
    assert cache.stats().bypasses == {"unkeyable": 1}
