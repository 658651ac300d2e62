"""Ids that a stored reply must not repeat, and how a hit gets new ones."""

import re
import string
from random import SystemRandom
from uuid import uuid4

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Such as `call_`, `chatcmpl-tool-` and `toolu_bdrk_01`.
_PREFIX = re.compile(r"toolu_([a-z]+_)?01|([a-z]{2,}[_-])*")
_ALIAS = re.compile(r"(.+)_h[0-9a-z]{9}")
_LOWER = string.digits + string.ascii_lowercase
_ALPHABETS = (string.digits, _LOWER[:16], _LOWER, _LOWER + string.ascii_uppercase)
_SHORTEST_RANDOM_PART, _USUAL_RANDOM_PART = 8, 24

# Not the shared generator, which applications seed.
_choices = SystemRandom().choices


class FreshId(str):
    """Marks an id in a reply to store. Each hit has another of the same shape in its place."""

    __slots__ = ()


class AliasedId(str):
    """Marks an id that is needed again later. Each hit has another alias in its place."""

    __slots__ = ()


def fresh_id(id: str) -> str:
    """Return a random id with the prefix, length and alphabet of the given one."""
    if _UUID.search(id):
        return _UUID.sub(lambda _: str(uuid4()), id)
    prefix = match[0] if (match := _PREFIX.match(id)) else ""
    used, length = set(id[len(prefix) :]), len(id) - len(prefix)
    alphabet = next((letters for letters in _ALPHABETS if used.issubset(letters)), _ALPHABETS[-1])
    length = length if length >= _SHORTEST_RANDOM_PART else _USUAL_RANDOM_PART
    return prefix + "".join(_choices(alphabet, k=length))


def alias_id(id: str) -> str:
    """Return a unique id from which any process can recover the given one.

    The suffix keeps OpenAI's call ids within the 40 characters that it accepts.
    """
    return f"{original_id(id)}_h{''.join(_choices(_LOWER, k=9))}"


def original_id(id: str) -> str:
    match = _ALIAS.fullmatch(id) if type(id) in (str, AliasedId) else None
    return match[1] if match else id
