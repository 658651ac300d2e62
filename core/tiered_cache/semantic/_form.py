"""Writes a question in its plain form, which it shares only with its harmless rewordings.

Each rule names a difference that is known to be harmless, and the place where it is. All that no
rule names stays as it was written.
"""

import re
import unicodedata
from collections.abc import Iterable

from ._vocabulary import (
    ABBREVIATIONS,
    BEFORE_LITERALS,
    EVERYDAY,
    NUMBERS,
    PHRASES,
    TWO_SENSES,
    UNITS,
    VERBS,
)


def _any_of(words: Iterable[str]) -> str:
    return rf"(?:{'|'.join(sorted(words))})(?![\w'-])"


# Prose ends at the first quote, colon, symbol or line break. What follows may be code.
_WORD = r"[^\W\d_]+(?:['\u2019-][^\W\d_]+)*"
_NUMBER = r"[$€£]?-?\d+(?:(?:[.,:]| ?[-+*/] ?)\d+)*%?"
_PROSE = re.compile(rf"(?:(?:(?:{_WORD}|{_NUMBER})[,.?!]*|[,?])(?:[ \t\xa0]+|\Z))*")

# With no comma and before "is", the word itself is the subject.
_ADDRESSED = r"(?:[,.!] | (?!is ))"
_GREETING = re.compile(
    rf"^(?:(?:hi|hello|hey)(?: there)?|good (?:morning|afternoon|evening)|excuse me){_ADDRESSED}",
    re.I,
)
_THANKS = re.compile(
    r"(?:(?<!\bno)(?<!\byes),|(?<=[.?!])) "
    r"(?:please|(?:thanks|thank you)(?: a lot| in advance| so much| very much)?)(?=[.?!]*$)[.!]*",
    re.I,
)
_PLEASE = re.compile(r"\b(me|(?:my|the|a) \w+(?: (?!to|of|for)\w+)?) please(?=[.?!]*$)", re.I)
_BACKGROUND = re.compile(r"(?:(?:I|My|We|Our)\b[^.?!]*(?:[.!] (?=\w)|, (?=how )))*")
_BREAK = re.compile(r"[.?!:;]\s+\S|[-=]>|<-")

_VERB = _any_of(VERBS)
_WH = "(?:how|what|when|where|which|who|why)"
_PERSON = "(?:i|we|you|he|she|it|they|there|this|that)"
_SUBJECT = rf"(?:{_PERSON}|(?:my|our|your|the) \w+(?: \w+)?)"
_CLAUSE = rf"(?:^|\b(?:{_WH}|and|because|but|if|since) )"
_BEFORE_VERB = rf"(^|^{_WH} |{_CLAUSE}{_SUBJECT} )"
_FRAME = r"^((?:how do i|where can i|can i|can you|i want to|i need to) |)"
_BEFORE_I = re.compile(rf"{_WH}|am|and|because|but|can|'?t$|cannot|did|do|have|if|may|ould$|will")
# Before one of these, "what's" may be "what has".
_PARTICIPLE = r"(?:\w+e[dn]|\w+ght|come|done|gone|got|had|hit|left|lost|made|paid|sent|told|won)\b"

_QUESTION = re.compile(
    rf"""{_WH}\s|(?:is|are|does|did|should)\s|(?:can|could|would)\s(?!you\s)
    |(?:can|could|would|will)\syou\s(?:please\s|kindly\s)?{_VERB}
    |do\s(?:i|we|you|they)\s|will\s(?:i|we|it|my|the)\s
    |(?:am|has|have|may|must|was|were)\s(?:{_PERSON}|my|the)\s""",
    re.VERBOSE,
)
_REQUEST = re.compile(rf"{_VERB}|write (?:an?|me) |check my |send me ")
_STATEMENT = re.compile(r"(?:i|my|we|our) (?:[^,]|,(?=\d))+")


def _rules(*rules: tuple[str, str]) -> list[tuple[re.Pattern[str], str]]:
    return [(re.compile(pattern), plain) for pattern, plain in rules]


_CONTRACTIONS = _rules(
    (rf"{_BEFORE_VERB}(?:can'?t|cannot)\b", r"\1can not"),
    (rf"{_BEFORE_VERB}won'?t\b", r"\1will not"),
    (rf"{_BEFORE_VERB}(do|does|did|is|are|was|were|ha[sd]|have|(?:c|w|sh)ould)n'?t\b", r"\1\2 not"),
    (rf"({_CLAUSE})i'?m\b", r"\1i am"),
    (rf"({_CLAUSE}(?:what|we|you|they))'re\b", r"\1 are"),
    (rf"({_CLAUSE}(?:i|we|you|they))'ve\b", r"\1 have"),
    (rf"({_CLAUSE}{_PERSON})'ll\b", r"\1 will"),
    (rf"(^{_WH})'?s (?!{_PARTICIPLE})", r"\1 is "),
    (rf"({_CLAUSE}(?:it|there))'s (?!{_PARTICIPLE})", r"\1 is "),
    (r"^i'd like\b", "i would like"),
)
_OPENINGS = _rules(
    (r"^(?:can|could|would|will) you (?:please|kindly) ", "can you "),
    (rf"^could (i|you) (?={_VERB})", r"can \1 "),
    (r"^can i please ", "can i "),
    (r"^can you (?=(?:describe|explain|give me|help me|recommend|show me|suggest|tell me) )", ""),
    (r"^i would like (?=to |an? )", "i want "),
    (r"^(?:tell me|explain|i want to know),? (?=(?:how|what|where|which|who|why)\b)", ""),
    # "How do I look?" asks for no method.
    (
        r"^how (?:can i|i can|to) (?!(?:appear|be|come|compare|ever|feel|have|rank|seem|smell"
        r"|sound|stand|help you)\b|look(?! up| for)|know(?! if| wh))(?=[a-z])",
        "how do i ",
    ),
    (r"^where do i (?=(?:buy|change|download|find|get|purchase|see|view) )", "where can i "),
)
# Only as the question's own verb: "a purchase" is not "a buy".
_SYNONYMS = _rules(
    (rf"{_FRAME}(?<= )purchase ", r"\1buy "),
    (rf"{_FRAME}remove (?=my account$)", r"\1delete "),
    (rf"{_FRAME}(?:modify|update) (?=my (?:address|email address|password|pin)$)", r"\1change "),
    (rf"{_FRAME}obtain (?=(?:an?|my) )", r"\1get "),
    (rf"{_FRAME}locate (?=(?:an?|the|my) )", r"\1find "),
    (rf"{_FRAME}begin (?=an? |\w+ing\b)", r"\1start "),
    (rf"{_FRAME}switch (?=(?:on|off) )", r"\1turn "),
    (rf"{_FRAME}(?:sign in|login)(?= to my |$)", r"\1log in"),
    (rf"{_FRAME}(?:sign out|logout)(?= of my |$)", r"\1log out"),
    (rf"{_FRAME}setup (?=(?:an?|the|my) )", r"\1set up "),
)
_AMOUNT = re.compile(rf"(?<= ){_any_of(NUMBERS)}(?= {_any_of(UNITS)})")


def plain_form(text: str) -> str | None:
    """Return None for text that is not known to be an English question, request or statement."""
    text = unicodedata.normalize("NFC", text).strip()
    prose = _leading(_PROSE, text)
    rest = text.removeprefix(prose)
    prose = _GREETING.sub("", re.sub(r"\s+", " ", prose).replace("\u2019", "'"))
    if not rest:
        prose = _PLEASE.sub(r"\1", _THANKS.sub("", prose))
    background = _leading(_BACKGROUND, prose)
    prose = prose.removeprefix(background)
    # One part may say what to do with the other.
    if _BREAK.search(prose + rest):
        return None
    prose, polite = re.subn(rf"^(?:please|kindly){_ADDRESSED}", "", prose, flags=re.I)
    prose = _applied(_CONTRACTIONS, _without_idle_capitals(prose))
    asks = bool(_QUESTION.match(prose))
    states = bool(_STATEMENT.fullmatch(prose)) and not rest
    if not (asks or states or _REQUEST.match(prose)):
        return None
    if not rest:
        prose = _without_closing_mark(prose, asks or bool(polite))
    prose = _applied(_SYNONYMS, _applied(_OPENINGS, prose))
    return background + _AMOUNT.sub(lambda found: NUMBERS[found[0]], prose) + rest


def _leading(pattern: re.Pattern[str], text: str) -> str:
    found = pattern.match(text)
    return found[0] if found else ""


def _applied(rules: list[tuple[re.Pattern[str], str]], text: str) -> str:
    for pattern, plain in rules:
        text = pattern.sub(plain, text)
    return text


def _without_idle_capitals(prose: str) -> str:
    words = prose.split(" ")
    bare = [word.lower().rstrip(",.?!") for word in words]
    capitals = [word[0].isupper() for word in prose.split() if word[:1].isalpha()]
    uniform = all(capitals) and len(capitals) >= (3 if prose.isupper() else 4)

    def is_repeated(at: int) -> bool:
        return not uniform and bare.count(bare[at]) > 1

    def idle(at: int) -> bool:
        word, before = bare[at], bare[at - 1] if at else ""
        if at == 0 and words[0] == words[0].capitalize():
            return True
        if word == "i" or word.startswith("i'"):  # alone, it may be a numeral or a variable
            return uniform or word != "i" or bool(_BEFORE_I.search(before))
        if (at == 0 and uniform) or (f"{before} {word}" in PHRASES and not is_repeated(at)):
            return True
        # Two spellings of one word may be the point.
        if word in TWO_SENSES or before in BEFORE_LITERALS or is_repeated(at):
            return False
        if uniform and prose.isupper():
            return word not in ABBREVIATIONS and (word in EVERYDAY or len(word) > 3)
        return words[at] == words[at].capitalize() and (len(word) > 3 or word in EVERYDAY)

    return " ".join(word.lower() if idle(at) else word for at, word in enumerate(words))


def _without_closing_mark(prose: str, asks: bool) -> str:
    """The mark stays where it makes a statement a question, or may be part of "5!" or "Yahoo!"."""
    body = prose.rstrip(" .?!")
    mark = prose.removeprefix(body).lstrip()
    if mark == "." or (asks and mark.startswith("?") and "." not in mark):
        return body
    last = body.rpartition(" ")[2]
    return body if set(mark) == {"!"} and len(last) > 2 and last in EVERYDAY else prose
