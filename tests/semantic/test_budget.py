"""The error budget, on made-up traffic whose right answers are known."""

import itertools
import string

import numpy as np

from tiered_cache import Cache
from tiered_cache.semantic import Semantic
from tiered_cache.semantic._budget import Budget
from tiered_cache.semantic._record import Lesson

TOPICS = 8


class Traffic:
    """Questions that scatter around a few topics, in words that no veto tells apart."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.centers = self.random.standard_normal((TOPICS, 32))
        self.vectors = {}
        marks = itertools.product(",;() ", repeat=6)
        self.texts = (f"What is{''.join(mark)} it?" for mark in marks)

    def cache(self, disk=None, **settings):
        self.semantic = Semantic(self.vectors.get, **{"max_error": 0.02} | settings)
        return Cache(disk=disk, semantic=self.semantic)

    def send(self, cache, count, label=lambda topic: topic):
        """Return how many were served, and how many of those wrongly."""
        before, wrong = self.semantic.report().hits, 0
        for text in itertools.islice(self.texts, count):
            topic = int(self.random.integers(TOPICS))
            self.vectors[text] = self.centers[topic] + self.random.normal(0, 0.5, 32)
            right = label(topic)
            wrong += cache.get_or_compute(text, lambda right=right: right) != right
        return self.semantic.report().hits - before, wrong


def test_it_serves_only_after_it_has_learned():
    traffic = Traffic()
    cache = traffic.cache()
    assert traffic.send(cache, 50) == (0, 0)
    hits, wrong = traffic.send(cache, 600)
    assert hits > 350 and wrong <= 0.02 * hits
    assert 0 < traffic.semantic.report().compared < 0.15 * hits


def test_it_serves_nothing_when_similar_questions_have_different_answers():
    traffic = Traffic()

    def mostly(topic):
        return topic if traffic.random.random() < 0.8 else -1

    hits, _ = traffic.send(traffic.cache(), 600, mostly)
    assert hits < 30


def test_it_serves_nothing_when_no_two_answers_are_equal(model):
    traffic = Traffic()
    assert traffic.send(traffic.cache(), 200, lambda topic: model()) == (0, 0)


def test_it_backs_off_when_the_answers_change_and_recovers():
    traffic = Traffic()
    cache = traffic.cache(audit=0.25, max_entries=200)
    assert traffic.send(cache, 400)[0] > 150
    _, wrong = traffic.send(cache, 300, lambda topic: string.ascii_letters[topic])
    assert wrong < 100
    traffic.send(cache, 900, lambda topic: string.ascii_letters[topic])
    hits, wrong = traffic.send(cache, 200, lambda topic: string.ascii_letters[topic])
    assert hits > 50 and wrong <= 4


def test_what_it_learned_survives_a_restart(disk):
    traffic = Traffic()
    traffic.send(traffic.cache(disk), 200)
    assert traffic.send(traffic.cache(disk), 30)[0] > 10


def test_answer_picks_what_is_compared(model):
    traffic = Traffic()
    cache = traffic.cache(answer=lambda reply: reply["label"], shadow=True)
    assert traffic.send(cache, 300, lambda topic: {"label": topic, "id": model()}) == (0, 0)
    report = traffic.semantic.report()
    assert report.compared > 100 and report.error_rate <= 0.02


def test_a_reversed_question_is_not_served_however_sure_the_budget_is():
    traffic = Traffic()
    cache = traffic.cache(audit=1e-9)
    traffic.send(cache, 200)
    for text in ("What is it not?", "What was it?", "What is it in 2024?", "What is it?"):
        traffic.vectors[text] = traffic.centers[0]
        served = cache.get_or_compute(text, lambda: 0 if text == "What is it?" else None)  # noqa: B023
        assert served == (0 if text == "What is it?" else None)
        cache.invalidate(key=cache.explain(text).key)
    assert traffic.semantic.report().vetoes.keys() == {"negation", "opposite", "number"}


def test_errors_just_under_the_budget_are_trusted_only_on_much_evidence():
    budget, signs = Budget(0.1), (0.9,) * 6
    for count, trusted in [(100, False), (3000, True)]:
        for number in range(count):
            budget.learn(Lesson(signs, True, False, 1, number % 14 == 0))
        assert budget.trusts(signs) is trusted


def test_a_few_lucky_matches_earn_no_trust():
    budget, safe, risky = Budget(0.2), (0.99,) * 6, (0.5,) * 6
    for signs in [risky] * 100 + [safe] * 3:
        budget.learn(Lesson(signs, True, False, 1, signs is risky))
    assert not budget.trusts(safe)
    for _ in range(200):
        budget.learn(Lesson(safe, True, False, 1, False))
    assert budget.trusts(safe) and not budget.trusts(risky)
