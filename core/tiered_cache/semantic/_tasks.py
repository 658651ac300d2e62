"""Tells whether a request wants its question answered, or wants something done with its words."""

import re
from collections.abc import Iterator
from typing import Any

from .._policy import Request
from ._vocabulary import LANGUAGES

_LANGUAGE = f"(?:{'|'.join(sorted(LANGUAGES))})"
_PIECE = "(?:text|sentence|phrase|word|wording|string|question|query|message|input|prompt)s?"

# The beginnings of words that set a task on a text, wherever they stand.
_TASK = r"""(?:translat|translit|transcri|proofread|paraphras|rephras|reword|rewrit|gramma|spell
    |misspel|punctuat|capitali[sz]|pronoun|phonet|syllab|rhym|anagram|palindrom|plagiar|sentiment
    |toxic|orthograph|etymolog|locali[sz]|tokeni[sz]|lemmati|copyedit|typos?\b|verbatim
    |(?:upper|lower|title|camel|snake)[\s-]?case|tradu[cisz]|[üu]e?bersetz|vertaal|[ck]orrig)"""

_IN_A_QUESTION = re.compile(
    rf"""\b(?:{_TASK}|(?:say|said|says|words?|worded|wording|sentences?|phras\w+|letters|characters
    |length\sof|spaces|the\sstring|reversed|alphabet|of\sspeech
    |vowels?|consonants?|quot\w+|(?:in)?correct\w*|mistakes?|wrong\swith|polite\w*|rude|tone
    |(?:in)?formal\w*|offensive|slang|idioms?|synonyms?|antonyms?|plural|tense|contractions?
    |apostrophes?|commas?|caps|capitals|backwards?|echo|morse|binary|base\s?64|ascii|hash|regex
    |sounds?\s(?:better|natural|right|ok\w*)|(?:what|which)\slanguage|you\sto|the\sfollowing
    |(?:this|that)\s{_PIECE}|(?:in|into|to|from)\s{_LANGUAGE}|{_LANGUAGE}\s(?:for|of|version))\b)
    |(?:[^\w\s]|good|proper|natural|better)\s*{_LANGUAGE}\b
    |\b(?:password|passphrase|username)\s(?:to|is)\s
    # A clause that points back at the one before it, as in "..., is that right?"
    |(?:[,;(<>\u2013\u2014]|\s-)\s*(?:\S+\s){{0,3}}(?:this|that|it|above)\b""",
    re.VERBOSE,
)
# Instructions that set one of these tasks may call themselves an assistant's all the same.
_IN_INSTRUCTIONS = re.compile(
    rf"""\b(?:{_TASK}|(?:correct(?:s|ed|ing|ions?|ness|or)?|judg\w+|classif\w+|categori[sz]\w+
    |moderat\w+|evaluat\w+|assess\w*|critiq\w+|grad(?:e|es|er|ing)|scor(?:e|es|ing)|count(?:s|ing)?
    |quot\w+|repeat\w*|echo\w*|mirror|parrot|restate|edit(?:or|ors|ing)|revis\w+|polish|proof\w*
    |interpreter|linguist\w*|tutor|teacher|examiner|learners?|writing|wording|phras\w+|words?
    |(?:first|last)\s(?:letter|token|character)|(?:any|out)\serrors|tone\sof|rating|feedback|decide
    |yes\sor\sno|(?:answer|reply|respond)\s(?:only\s)?with|fix\s(?:it|them)|how\spolite
    |sentences?|letters|characters|vowels?|consonants?|mistakes?|politeness|rude\w*|formality
    |fluen\w+|caps|capitals|backwards?|revers\w+|encod\w+|cipher|morse|base\s?64|emojis?|annotat\w+
    |(?:fix|edit|improve|review|rate|rank|check|copy|convert|render|turn|put|make|label|tag|detect
    |analy[sz]e|extract|parse|transform|format|simplify|shorten|expand|complete|continue|return
    |print|output|say|write|hash|compare|summari[sz]e|flag|mark|identify)\w*\s(?:\S+\s){{0,4}}?
    (?:{_PIECE}|errors|everything|whatever|tone|back)
    |what(?:ever)?\s(?:i|they|the\s\w+)\s(?:say|write|type|send|wrote|said|typed)s?
    |(?:the|this|their|any|each|every|all|user'?s?)\s(?:\S+\s)?(?:text|input|message)s?
    |(?:following|same|given)\s{_PIECE}|(?:is|does)\s(?:the|this)\s(?:\S+\s)?{_PIECE}
    |lang|locale|target\slanguage|whether|{_PIECE}\sis\s\w+\sor|length\sof
    |{_LANGUAGE}|(?:what|which|another)\slanguage)\b)""",
    re.VERBOSE,
)
# These speak of the reply, not of the question.
_OF_THE_REPLY = re.compile(
    rf"""\b(?:(?:answer|reply|respond)\w*\s(?:only\s|always\s)?in\s{_LANGUAGE}
    |(?:in|to|under|within|than|most|maximum|use)\s(?:\d+|a|one|two|three|four|five|a\sfew)
    \s(?:short\s)?(?:word|sentence|character)s?|correct\sanswers?
    |(?:answer|respond\sto|reply\sto)\s(?:the|each|every)\s(?:\S+\s)?{_PIECE}
    |(?:rewrite|repeat)\W+(?:an|the)\soriginal\sanswer)\b""",
    re.VERBOSE,
)
# Instructions are known to want an answer only if they say so.
_ANSWERING = re.compile(
    r"""\b(?:answer\w*|questions|(?:question|q|context)(?=:)
    |faq|assist\w*|help\w*|support|service|chatbot|bot|agent
    |expert|advis[eo]r|concierge|brief\w*|concise\w*|terse|friendly)\b""",
    re.VERBOSE,
)
_GREETING = re.compile(r"\s*(?:(?:hi|hello|hey)\W*)?", re.I)
_PROSE = re.compile(r"\s|:$|[^\x00-\x7f]")
_OTHER_SCRIPT = re.compile(r"[^\W\d\x00-\u024f]{2}")
_INSTRUCTING = re.compile(r"system|instruction|preamble|prompt$|template(?:_str)?$")


def wants_an_answer(question: str, rest: Request) -> bool:
    """`rest` is the request with a gap in place of the question."""
    if _IN_A_QUESTION.search(question.lower()):
        return False
    instructions = []
    for text, instructs in _texts(rest):
        # This makes words of `fix_grammar` and `FixGrammar` too.
        words = " ".join(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", text).lower().split())
        if _IN_INSTRUCTIONS.search(_OF_THE_REPLY.sub("", words)) or _OTHER_SCRIPT.search(words):
            return False
        if instructs:
            instructions.append(words)
    return not instructions or any(map(_ANSWERING.search, instructions))


def _texts(request: Request) -> Iterator[tuple[str, bool]]:
    """Yield each string that could name a task, and whether it is read as instructions."""
    for _, text, _ in _strings(request.source):
        yield text, False
    for name, text, is_key in _strings(request.settings):
        if is_key:
            if name == "properties":  # the fields of a schema
                yield text, False
        elif _PROSE.search(text) or name in ("name", "title"):
            yield text, bool(_INSTRUCTING.search(name))
    for name, text, is_key in _strings(request.input):
        prose = not is_key and (name in ("content", "text", "") or bool(_PROSE.search(text)))
        label = "context: " if name == "context" else ""
        yield label + text, prose and not _GREETING.fullmatch(text)


def _strings(value: Any, name: str = "") -> Iterator[tuple[str, str, bool]]:
    """Yield the name that each string stands under, the string, and whether it is a dict's key."""
    if type(value) is str:
        yield name, value, False
    elif type(value) is dict:
        for key, item in value.items():
            yield name, str(key), True
            yield from _strings(item, str(key))
    elif type(value) in (list, tuple):
        for item in value:
            yield from _strings(item, name)
