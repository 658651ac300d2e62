"""Tells whether two replies say the same, whatever their ids and token counts."""

import hashlib
from collections.abc import Callable
from typing import Any

from .._keys.canonical import Keyer, by_name

_DIGEST_BYTES = 8


def answer_digest(
    kind: str, reply: Any, pick: Callable[[Any], object] | None, salt: bytes
) -> bytes:
    said = pick(reply) if pick else _said(kind, reply)
    if isinstance(said, str):
        said = " ".join(said.split())
    flat = Keyer().flatten(said)
    body = Keyer.encode(by_name(flat) if type(flat) is dict else flat)
    return hashlib.blake2s(body, key=salt, digest_size=_DIGEST_BYTES).digest()


def _said(kind: str, reply: Any) -> object:
    """Both frameworks' replies are read by their attributes, as the core imports neither."""
    if kind == "query":
        return reply.response
    if kind in ("function", "structured"):
        return reply
    return [_generation(one) for one in (reply if isinstance(reply, list) else [reply])]


def _generation(generation: Any) -> object:
    message: Any = getattr(generation, "message", None)
    blocks = getattr(message, "blocks", None)
    if blocks is None:
        text = generation.text
        calls = [[call["name"], call["args"]] for call in getattr(message, "tool_calls", ())]
    else:
        text = message.content or ""
        calls = [[b.tool_name, b.tool_kwargs] for b in blocks if hasattr(b, "tool_name")]
        # Calls in a provider's own form have ids, so they never count as equal.
        calls = calls or message.additional_kwargs.get("tool_calls") or []
    return [" ".join(text.split()), calls]
