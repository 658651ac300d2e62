"""Splits a request into its question, and all the rest, which must be exactly equal."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec import structs

from .._keys.canonical import request_key, tagged
from .._policy import Request

_USERS = ("human", "user")
_TOOLS = ("tool", "function")
# How a ReAct agent passes a tool's result off as the user's turn.
_TOOL_RESULT = "Observation:"
_MOST_SENTENCES = 3
_MOST_WORDS = 60

Path = tuple[Any, ...]


class Question(NamedTuple):
    text: str
    around: Request
    """The request with a gap in place of the question."""
    rest: bytes
    """The key of that."""
    key_with: Callable[[str], bytes]
    """Gives the key that the request would have with another question."""


def question_in(request: Request, named: str | None, scope: object) -> Question | None:
    """Return None if nothing in the request may be matched by meaning."""
    texts = _open_texts(request, named)
    if named is not None:
        texts = [(path, text) for path, text in texts if named in text]
    if len(texts) != 1:
        return None
    [(path, text)] = texts
    if not (named or text).strip() or named == "" or text.startswith(_TOOL_RESULT):
        return None
    before, question, after = text.rpartition(named or text)

    def holding(content: object) -> Request:
        return structs.replace(request, input=_replaced(request.input, path, content))

    def key_with(other: str) -> bytes:
        return request_key(holding(before + other + after), scope)

    around = holding(tagged("question", before, after))
    return Question(question, around, request_key(around, scope), key_with)


def may_hold_context(text: str) -> bool:
    """It looks like a filled template, whose bulk would drown out its question in a vector."""
    text = text.strip()
    return (
        "\n" in text
        or len(re.findall(r"\w:\s", text)) > 1  # as in "Context: ... Question: ..."
        or len(re.findall(r"[.?!]\s+\S", text)) >= _MOST_SENTENCES
        or len(text.split()) > _MOST_WORDS
    )


def _open_texts(request: Request, named: str | None) -> list[tuple[Path, str]]:
    """Return the strings that could hold the question, each with its place in the input."""
    kind, input = request.kind, request.input
    if kind in ("chat", "structured"):
        return _last_user_texts(input)
    if kind in ("completion", "query", "function") and type(input) is str:
        return [((), input)]
    return list(_strings(input, ())) if kind == "function" and named else []


def _last_user_texts(messages: list[dict[str, Any]]) -> list[tuple[Path, str]]:
    if not messages or messages[-1].get("role", messages[-1]["type"]) not in _USERS:
        return []
    if len(messages) > 1 and messages[-2]["type"] in _TOOLS:
        return []
    path, content = (len(messages) - 1, "content"), messages[-1]["content"]
    if type(content) is str:
        return [(path, content)]
    texts: list[tuple[Path, str]] = []
    for at, block in enumerate(content):
        if type(block) is str:
            texts.append(((*path, at), block))
        elif type(block) is dict and block.get("type", block.get("block_type")) == "text":
            texts.append(((*path, at, "text"), block["text"]))
        else:
            return []
    return texts


def _strings(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if type(value) is str:
        yield path, value
    elif type(value) in (list, dict):
        for step, item in value.items() if type(value) is dict else enumerate(value):
            yield from _strings(item, (*path, step))


def _replaced(value: Any, path: Path, new: object) -> Any:
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = _replaced(value[path[0]], path[1:], new)
    return copy
