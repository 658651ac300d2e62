"""Differences that change a question's meaning and hardly move its vector.

No such list is complete, so these only narrow what an error budget or a verifier gets to check.
"""

from collections import Counter
from itertools import pairwise

from ._wording import (
    AGENT,
    CONJUNCTION,
    CONTENT,
    LITERAL,
    ME,
    NAME,
    NEGATION,
    PREPOSITION,
    PURPOSE,
    REASON,
    RELATION,
    SOURCE,
    TARGET,
    YOU,
    Wording,
)

# With this many content words in common, a few others no longer show in the similarity.
_DILUTING = 7
# With this many, a word that moves is likely to attach to something else.
_INTRICATE = 5

Move = tuple[int, int]
"""A shared word's place in one question, and in the other."""


def veto(a: Wording, b: Wording) -> str | None:
    """Return why two questions must not share an answer, or None."""
    if a.having(LITERAL) != b.having(LITERAL):
        return "number"
    if a.whole == b.whole:
        return None
    if not _readable(a, b):
        return "language"
    if len(a.having(NEGATION)) != len(b.having(NEGATION)):
        return "negation"
    if _lacks_a_name(a, b) or _lacks_a_name(b, a):
        return "name"
    if _contradicts(a, b) or _contradicts(b, a):
        return "opposite"
    if _roles_differ(a, b) or _objects_differ(a, b) or _reordered(a, b):
        return "order"
    if _negated(a, b) and _negated(b, a) and _negated(a, b) != _negated(b, a):
        return "negation"
    if _diluted(a, b):
        return "context"
    if _narrows(a, b) or _narrows(b, a):
        return "qualifier"
    if _substituted(a, b) or bool(a.having(REASON)) != bool(b.having(REASON)):
        return "substitution"
    return None


def reverses(a: Wording, b: Wording, reason: str) -> bool:
    """One is the other turned around: no content word differs, but for the veto's reason."""
    own = sorted([_own_words(a, b), _own_words(b, a)])
    if reason == "opposite":
        return own == [1, 1] or (own == [0, 0] and len(a.words) == len(b.words))
    return (reason, own) in (("negation", [0, 1]), ("order", [0, 0]))


def _own_words(a: Wording, b: Wording) -> int:
    return (Counter(a.having(CONTENT)) - Counter(b.words)).total()


def _readable(a: Wording, b: Wording) -> bool:
    """Bare keywords show no language. They pass for English if the other text has most of them."""
    if a.english == b.english:
        return a.english
    unknown, english = (b, a) if a.english else (a, b)
    words = set(unknown.having(CONTENT))
    return 2 * len(words.intersection(english.words)) > len(words)


def _negated(a: Wording, b: Wording) -> set[int]:
    """Return the shared content words that directly follow a negation in `a`."""
    following = zip(a.traits, a.words[1:], strict=False)
    return {word for bits, word in following if bits & NEGATION}.intersection(b.having(CONTENT))


def _lacks_a_name(a: Wording, b: Wording) -> bool:
    return not set(a.having(NAME)) <= set(b.words)


def _contradicts(a: Wording, b: Wording) -> bool:
    mine, theirs = Counter(a.words), Counter(b.words)
    return any(mine[x] > theirs[x] and theirs[y] > mine[y] for x, y in a.opposed)


def _roles_differ(a: Wording, b: Wording) -> bool:
    """One says from where the other says to, or only one has the passive's "by"."""
    theirs = dict(zip(b.words, b.traits, strict=True))
    for word, mine in dict(zip(a.words, a.traits, strict=True)).items():
        changed = mine ^ theirs.get(word, mine)
        if changed & AGENT or (changed & SOURCE and changed & TARGET):
            return True
    return False


def _objects_differ(a: Wording, b: Wording) -> bool:
    """As in "I owe you" and "you owe me"."""

    def before(wording: Wording, person: int) -> set[int]:
        following = zip(wording.words, wording.traits[1:], strict=False)
        return {word for word, bits in following if bits & person}

    return bool(before(a, ME) & before(b, YOU) or before(a, YOU) & before(b, ME))


def _reordered(a: Wording, b: Wording) -> bool:
    """Words changed places. A phrase may move as a whole, and "A and B" may be "B and A"."""
    mine, theirs = _places(a), _places(b)
    moves = [(at, theirs[word]) for word, at in mine.items() if word in theirs]
    content = [move for move in moves if a.traits[move[0]] & CONTENT]
    if all(first[1] < second[1] for first, second in pairwise(content)):
        return False
    if any(k == i + 1 and m == j - 1 for (i, j), (k, m) in pairwise(content)):
        return True
    for at, to in moves:
        if (
            a.traits[at] & (CONTENT | RELATION)
            and any(i < at and j > to for i, j in content)
            and any(i > at and j < to for i, j in content)
        ):
            return True
    if len(content) < _INTRICATE:
        return False
    return _own_words(a, b) + _own_words(b, a) > 1 or not _moves_one_phrase(a, moves)


def _places(wording: Wording) -> dict[tuple[int, int], int]:
    seen: Counter[int] = Counter()
    places = {}
    for place, word in enumerate(wording.words):
        seen[word] += 1
        places[word, seen[word]] = place
    return places


def _moves_one_phrase(a: Wording, moves: list[Move]) -> bool:
    """All that happened is that a phrase such as "in 1972" moved, or two joined names swapped."""
    ranks = {to: rank for rank, to in enumerate(sorted(to for _, to in moves))}
    moved = [(at, ranks[to]) for rank, (at, to) in enumerate(moves) if ranks[to] != rank]
    runs = [[moved[0][0]]]
    for (before, was), (at, to) in pairwise(moved):
        if to == was + 1 and not any(before < other < at for other, _ in moves):
            runs[-1].append(at)
        else:
            runs.append([at])
    runs = [run for run in runs if not (len(run) == 1 and a.traits[run[0]] & CONJUNCTION)]
    if len(runs) != 2:
        return False
    if any(bits & CONJUNCTION for bits in a.traits[runs[0][-1] + 1 : runs[1][0]]):
        # Joined verbs or clauses can be steps, whose order matters.
        return all(a.traits[at] & NAME for run in runs for at in run)
    return any(a.traits[run[0]] & PREPOSITION for run in runs)


def _diluted(a: Wording, b: Wording) -> bool:
    shared = set(a.having(CONTENT)).intersection(b.having(CONTENT))
    return len(shared) >= _DILUTING and _own_words(a, b) + _own_words(b, a) > 1


def _narrows(a: Wording, b: Wording) -> bool:
    """It is the other question with something like "for children" added."""
    return not _own_words(b, a) and not set(a.having(PURPOSE)) <= set(b.words)


def _substituted(a: Wording, b: Wording) -> bool:
    """One phrase stands where another stood, beside the same word."""
    mine, theirs = _around_own_words(a, b), _around_own_words(b, a)
    return bool(mine and theirs and (mine[0] == theirs[0] or mine[1] == theirs[1]))


def _around_own_words(a: Wording, b: Wording) -> tuple[int | None, int | None] | None:
    """If the content words that only `a` has stand together, return their two neighbours."""
    own = set(a.having(CONTENT)) - set(b.words)
    places = [place for place, word in enumerate(a.words) if word in own]
    if not places or places[-1] - places[0] >= len(places):
        return None
    padded = (None, *a.words, None)
    return padded[places[0]], padded[places[-1] + 2]
