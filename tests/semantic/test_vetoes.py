"""What never reaches a verifier or an error budget. The pairs here are model-labelled."""

import pytest

from tiered_cache import Cache
from tiered_cache.semantic import Semantic

LONG = "What is the recommended daily dose of this common pain medicine, taken with food, for {}?"
DIFFERENT = [
    ("number", "What is 15% of 80?", "What is 15% of 90?"),
    ("number", "Give me three ideas for dinner", "Give me five ideas for dinner"),
    ("number", "What is 7 + 2?", "What is 7 - 2?"),
    ("number", "What is 10 divided by 2?", "What is 2 divided by 10?"),
    ("number", "Is -5 degrees too cold?", "Is 5 degrees too cold?"),
    ("number", "What is the square of 3?", "What is the square of 3!?"),
    ("number", "What is (2 + 3) * 4?", "What is 2 + (3 * 4)?"),
    ("number", "What does f(a, b) return?", "What does f(b, a) return?"),
    ("number", "Where is order AB-1041?", "Where is order AC-1041?"),
    ("number", "What does getUser return?", "What does getuser return?"),
    ("number", "What does rm -r do?", "What does rm -R do?"),
    ("number", "Write to ann@example.com for me", "Write to bob@example.com for me"),
    ("number", "How do I learn C++?", "How do I learn C#?"),
    ("number", 'Translate "the cat" to French', 'Translate "a cat" to French'),
    ("number", "What does 👍 mean?", "What does 👎 mean?"),
    ("negation", "Why does my card work abroad?", "Why doesn\u2019t my card work abroad?"),
    ("negation", "Give me a recipe with nuts", "Give me a recipe without nuts"),
    ("negation", "Which of these meals are vegan?", "Which of these meals are non-vegan?"),
    ("name", "What is the weather in Austria?", "What is the weather in Australia?"),
    ("name", "Is the shop open on monday?", "Is the shop open on sunday?"),
    ("name", "Which foods have vitamin A?", "Which foods have vitamin D?"),
    ("opposite", "How do I lock my card?", "Tell me the steps to unlock my card"),
    ("opposite", "How do I import my contacts?", "How do I export my contacts?"),
    ("opposite", "How do I turn on alerts?", "How do I turn off alerts?"),
    ("opposite", "How do I log in?", "How do I log out?"),
    ("opposite", "Who is the president?", "Who was the president?"),
    ("opposite", "When is the meeting?", "Where is the meeting?"),
    ("opposite", "What is my name?", "What is your name?"),
    ("order", "flights from london to paris", "flights to london from paris"),
    ("order", "Convert celsius to fahrenheit for me", "Convert fahrenheit to celsius for me"),
    ("order", "Is python faster than java?", "Is java faster than python?"),
    ("order", "Did the dog bite the man?", "Did the man bite the dog?"),
    ("order", "What is milk chocolate?", "What is chocolate milk?"),
    ("order", "How much do I owe you?", "How much do you owe me?"),
    ("order", "I want tea, not coffee", "I want coffee, not tea"),
    ("negation", "The soup is not hot and is salty", "The soup is hot and is not salty"),
    ("context", LONG.format("toddlers"), LONG.format("seniors")),
    ("name", "What is on this week?", "What is on next week?"),
    ("qualifier", "What is the usual dose?", "What is the usual dose for children?"),
    ("substitution", "What is the dose for toddlers?", "What is the dose for seniors?"),
    ("language", "Wie kann ich mein Abo kündigen?", "Wie kann ich mein Abo nicht kündigen?"),
    ("language", "Quiero un cafe con leche", "Quiero un cafe sin leche"),
    ("number", "如何启用通知", "如何禁用通知"),
]
SAME = [
    ("What is the capital of France?", "What's the capital city of France?"),
    ("What is the capital of France?", "Tell me the capital of France."),
    ("What is the capital of France?", "What is France's capital?"),
    ("How do I cancel my subscription?", "How can I cancel my subscription?"),
    ("How do I reset my password?", "I forgot my password, how can I reset it?"),
    ("Where can I buy a ticket?", "Where can I purchase a ticket?"),
    ("Set a timer for 5 minutes", "Please set a timer for five minutes"),
    ("Why doesn't my card work?", "Why is my card not working?"),
    ("How do I obtain a refund?", "How can I get a refund?"),
    ("Wie kann ich mein Abo kündigen?", "wie kann ich mein abo kündigen"),
]


@pytest.mark.parametrize(("reason", "one", "other"), DIFFERENT)
def test_a_veto_holds_even_if_the_embedder_sees_no_difference(reason, one, other, model):
    for first, second in [(one, other), (other, one)]:
        semantic = Semantic(lambda text: [1.0, 0.0], verifier=lambda new, old: True)
        cache = Cache(semantic=semantic)
        assert cache.get_or_compute(first, model) != cache.get_or_compute(second, model)
        assert semantic.report().vetoes == {reason: 1}


@pytest.mark.parametrize(("first", "second"), SAME)
def test_paraphrases_reach_the_verifier(first, second, model):
    cache = Cache(semantic=Semantic(verifier=lambda new, old: True))
    assert cache.get_or_compute(first, model) == cache.get_or_compute(second, model)


@pytest.mark.parametrize("text", ["", " ", "???", "the", "\x00", "'" * 999, "a." * 499, "-" * 999])
def test_odd_text_is_only_a_miss(text, cache, semantic, model):
    cache.get_or_compute("How do I reset my password?", model)
    assert cache.get_or_compute(text, model) == "answer 2"
    assert semantic.report().failures == 0


@pytest.mark.parametrize("filler", ["word " * 300, "qzx " * 200], ids=["characters", "tokens"])
def test_text_longer_than_the_embedder_reads_is_never_matched(filler, cache, semantic, model):
    for text in (f"What is {filler}?", f"what is {filler}?"):
        cache.get_or_compute(text, model, question=text)
    assert (model.calls, semantic.report().questions) == (2, 0)


@pytest.mark.parametrize("template", ["Be brief.\n{}", "Plan: free. Question: {}", "A. B. C. {}"])
def test_a_template_is_matched_only_through_a_named_question(template, cache, semantic, model):
    for question in ("How do I reset my password?", "How can I reset my password?"):
        cache.get_or_compute(template.format(question), model)
    assert (model.calls, semantic.report().vetoes) == (2, {"template": 2})
