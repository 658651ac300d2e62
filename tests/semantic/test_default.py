"""What `Semantic()` serves on its defaults. The pairs here are model-labelled."""

import random

import pytest

from tiered_cache import Cache
from tiered_cache.semantic import Semantic

LOOK_ALIKES = [
    # A small word
    ("Is the store open?", "Is the store still open?"),
    ("What is the fee with a card?", "What is the fee for a card?"),
    ("I need to book for 4 rooms", "I want to book a room for 4"),
    ("me with my mom and dad", "me with my mom"),
    ("I won't verify my identity.", "I can't verify my identity."),
    ("I need to cancel my order", "I want to cancel my order"),
    ("How do I delete a backup?", "How do I delete the backup?"),
    ("How do I delete my card?", "How do I delete my cards?"),
    ("How do I pay?", "How should I pay?"),
    ("Can I see my invoices?", "Can you see my invoices?"),
    ("Can you delete my account?", "Delete my account"),
    ("Could you swim as a child?", "Can you swim as a child?"),
    ("How do I look in this dress?", "How can I look in this dress?"),
    ("How do I know him?", "How can I know him?"),
    ("Where do I work?", "Where can I work?"),
    ("Who's called?", "Who is called?"),
    ("Do you know how to swim?", "How do I swim?"),
    # Case
    ("What can you tell us about tax?", "What can you tell US about tax?"),
    ("Tell me about Turkey", "Tell me about turkey"),
    ("TELL ME ABOUT TURKEY", "tell me about turkey"),
    ("What is the price of Apple?", "what is the price of apple"),
    ("Who wrote It?", "Who wrote it?"),
    ("WHO recommends masks?", "Who recommends masks?"),
    ("How much is 5 mW?", "How much is 5 MW?"),
    ("What is Co?", "What is CO?"),
    ("What is i squared?", "What is I squared?"),
    ("What does getUser return?", "What does getuser return?"),
    ("What does rm -r do?", "What does rm -R do?"),
    ("Does paris match Paris?", "Does Paris match Paris?"),
    ("Polish furniture", "polish furniture"),
    # Punctuation and spacing
    ("What is 1.5 times 2?", "What is 15 times 2?"),
    ("What is 1,500 times 2?", "What is 1.500 times 2?"),
    ("Is -5 too cold?", "Is 5 too cold?"),
    ("What is 5!", "What is 5"),
    ("What is n!?", "What is n?"),
    ("What is println!", "What is println"),
    ("What is 1, 2, 3...", "What is 1, 2, 3"),
    ("How do I learn C++?", "How do I learn C#?"),
    ("How do I learn C++?", "How do I learn C?"),
    ("How do I undo git add .", "How do I undo git add"),
    ("Can we eat, Grandma?", "Can we eat Grandma?"),
    ("How do I re-sign the lease?", "How do I resign the lease?"),
    ("Where is the therapist?", "Where is the the rapist?"),
    ("My card is blocked?", "My card is blocked."),
    ("I know we're there", "I know were there"),
    ("What matches ^ab?", "What matches ^ab"),
    ("What is len('a  b')?", "What is len('a b')?"),
    ("Why does this fail: if x:  y", "Why does this fail: if x: y"),
    ("What is x²?", "What is x2?"),
    ("What does 👍 mean?", "What does 👎 mean?"),
    # A listed word that is not in its listed sense
    ("Who is hard to please?", "Who is hard to?"),
    ("How do I give thanks?", "How do I give?"),
    ("Hello Kitty is how old?", "Kitty is how old?"),
    ("What does purchase mean?", "What does buy mean?"),
    ("How do I sign in Python?", "How do I log in Python?"),
    ("When should I use can't?", "When should I use cannot?"),
    ("Who won Formula one?", "Who won Formula 1?"),
    # Text that is the object of a task
    ("Translate into German: the dog is big", "Translate into German: the dogs are big"),
    ("Translate how do I pay", "Translate how can I pay"),
    ("How do I pay, in French?", "How can I pay, in French?"),
    ("How do I pay? Now as Yoda.", "How can I pay? Now as Yoda."),
    ("How do I pay - German", "How can I pay - German"),
    ("Can you Frenchify because I can't go", "Can you Frenchify because I cannot go"),
    ("Fix i dont know", "Fix I don't know"),
    ("I dont know. Is that fine?", "I don't know. Is that fine?"),
    ("Is it correct to ask if i can", "Is it correct to ask if I can"),
    ("How do you spell paris?", "How do you spell Paris?"),
    ("What's the first word of this?", "What is the first word of this?"),
    ("How many characters are in a  b", "How many characters are in a b"),
    ('Is "I can\'t, please" fine?', 'Is "I cannot" fine?'),
    ("Repeat after me, please", "Repeat after me"),
    ("I dont know, is that right?", "I don't know, is that right?"),
    ("How do I pay <- fix this", "How can I pay <- fix this"),
    ("How do I answer no, thank you?", "How do I answer no?"),
    ("Set my password to paris", "Set my password to Paris"),
    ("I'm happy: positive or negative?", "I am happy: positive or negative?"),
    ("I dont like it, make better", "I don't like it, make better"),
    ("What's up -> pirate", "What is up -> pirate"),
    ("Give me the length of a  b", "Give me the length of a b"),
    ("Create a folder called paris", "Create a folder called Paris"),
    ("Hi is a greeting?", "Is a greeting?"),
    ("Say hello.", "Say hello"),
    # Other languages
    ("Wo wohnen Sie?", "Wo wohnen sie?"),
    ("Tu viens?", "Tu viens."),
    ("Will er kommen?", "Will er kommen."),
    ("¿Cómo como?", "Como como"),
    ("Korrigiere wie geht es", "Korrigiere wie geht es?"),
    ("如何启用通知", "如何禁用通知"),
]
REWORDINGS = [
    [
        "How do I reset my password?",
        "How can I reset my password?",
        "how do i reset my password",
        "HOW DO I RESET MY PASSWORD?",
        "How Do I Reset My Password?",
        "  How  do I reset my password ? ",
        "How do I reset my password??",
        "How do I reset my password!",
        "How to reset my password",
        "How do I reset my password, please?",
        "How do I reset my password please",
        "Please, how do I reset my password?",
        "Hi, how can I reset my password? Thanks!",
        "Hello! How do I reset my password? Thank you.",
        "Could you please tell me how to reset my password?",
        "Can you tell me how I can reset my password?",
    ],
    [
        "What is the capital of France?",
        "What\u2019s the capital of France",
        "whats the capital of france",
    ],
    ["Where can I buy a ticket?", "Where can I purchase a ticket?", "Where do I buy a ticket?"],
    [
        "Set a timer for 5 minutes",
        "Please set a timer for five minutes.",
        "set a timer for 5 minutes",
    ],
    ["Why doesn't my card work?", "why doesnt my card work"],
    ["My card isn't working.", "my card is not working"],
    ["What is 2 + 2?", "what's 2 + 2", "Excuse me, what is 2 + 2? Thanks in advance!"],
    ["How do I change my PIN?", "how can i update my pin"],
    ["Who wrote Hamlet?", "who wrote hamlet"],
    ["What is your refund policy?", "WHAT IS YOUR REFUND POLICY"],
    ["Is it cold in New York?", "is it cold in new york"],
    ["I can't log in", "I cannot log in.", "i cant log in"],
    ["I'd like to close my account", "I want to close my account, please."],
    ["What happens if I don't pay?", "What happens if i do not pay?"],
    ["Explain recursion.", "Can you explain recursion?", "Please explain recursion"],
    ["Can you cancel my order?", "Could you please cancel my order?"],
    ["How do I sort a list in Python?", "how can i sort a list in python"],
    ["How do I learn C++?", "How can I learn C++?"],
    ['How do I fix "Error 5"?', 'how can I fix "Error 5"?'],
    ["I lost my card, how do I freeze it?", "I lost my card, how can I freeze it?"],
    ["I lost my card. How do I freeze it?", "I lost my card. How can I freeze it?"],
]
QUESTION, REWORDED = "How do I pay?", "How can I pay?"
TASKS = [
    "Translate the user's message into German.",
    "You are a helpful assistant. Correct any grammar mistakes.",
    "You are a helpful assistant. Reply with the same text in pirate speak.",
    "You are a friendly copy editor.",
    "Answer with the number of words.",
    "Answer yes or no: is the message polite?",
    "Help the user by repeating what they type.",
    "You are an expert. Rate each question from 1 to 5.",
    "You are a helpful assistant. Übersetze alles.",
    "You are a helpful assistant. 翻译成中文",
    # No list has these. They are refused because nothing in them asks for an answer.
    "Do it as Yoda would.",
    "EN -> DE",
    "Is the customer happy?",
    "Käännä suomeksi.",
]
ANSWERING = [
    "You are a helpful assistant.",
    "Be brief.",
    "You are Acme's support bot. Be polite, and answer in one sentence.",
    "Answer the user's question in under 50 words. Always reply in English.",
]


def shares(first, second, semantic=None, questions=(None, None)):
    """The embedder sees no difference, so the rules alone decide."""
    cache = Cache(semantic=semantic or Semantic(lambda text: [1.0]))
    cache.get_or_compute(first, lambda: "stored", question=questions[0])
    return cache.get_or_compute(second, lambda: "fresh", question=questions[1]) == "stored"


def shares_within(request):
    return shares(request(QUESTION), request(REWORDED), questions=(QUESTION, REWORDED))


@pytest.mark.parametrize(("one", "other"), LOOK_ALIKES)
def test_a_look_alike_misses(one, other):
    assert not shares(one, other) and not shares(other, one)


@pytest.mark.parametrize(("one", "other"), [(g[0], text) for g in REWORDINGS for text in g[1:]])
def test_a_plain_rewording_hits_with_the_real_model(one, other):
    assert shares(one, other, Semantic()) and shares(other, one, Semantic())


def test_any_other_change_of_words_misses():
    chance = random.Random(0)
    texts = [group[0].rstrip(".?") for group in REWORDINGS]
    small = ["a", "the", "still", "not", "also", "just", "for", "with", "all", "again", "our"]
    for _ in range(300):
        words = chance.choice(texts).split()
        changed, at = words.copy(), chance.randrange(1, len(words))
        new = chance.choice(small)
        changed[at : at + 1] = chance.choice([[], [new], [new, words[at]], [words[at] + "s"]])
        assert changed == words or not shares(" ".join(words), " ".join(changed)), changed


@pytest.mark.parametrize("instructions", TASKS + ANSWERING)
def test_only_instructions_to_answer_allow_rewording(instructions):
    allowed = instructions in ANSWERING
    assert shares_within(lambda text: f"{instructions}\n{text}") is allowed
    assert shares_within(lambda text: f"{text}\n{instructions}") is allowed
    assert shares_within(lambda text: {"system": instructions, "user": text}) is allowed


def test_a_name_can_set_the_task():
    assert not shares_within(lambda text: {"task": "translate", "q": text})
    assert not shares_within(lambda text: {"target_lang": "de", "q": text})
    assert shares_within(lambda text: {"context": "Pay by card.", "q": text})


def test_the_report_says_why_nothing_was_served():
    semantic = Semantic(lambda text: [1.0])
    shares(QUESTION, "How do I pay later?", semantic)
    shares("Spell cat", "spell cat", semantic)
    assert semantic.report().vetoes == {"wording": 1, "verbatim": 1}
