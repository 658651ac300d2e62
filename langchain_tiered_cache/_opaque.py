"""`lookup` and `update` when they are called directly, with no model in sight."""

import threading
from collections.abc import Sequence
from typing import Any

from cachetools import LRUCache
from langchain_core.outputs import Generation

from tiered_cache import Policy, Request
from tiered_cache.adapter import (
    Binding,
    Call,
    Keyer,
    Lookup,
    Marker,
    Options,
    Packed,
    Runtime,
    Uncacheable,
)

from . import _compat

_REMEMBERED_MISSES = 256


def _doubt(prompt: str, llm_string: str) -> str | None:
    """LangChain's own two strings can lack the model's name, its endpoint and its arguments."""
    if name := _compat.moved():
        return f"this version of LangChain has moved `{name}`. Upgrade tiered-cache"
    if prompt.startswith('[{"lc"') or llm_string.startswith("[('") or "}---[" in llm_string:
        return "the model behind this look-up is hidden. Give LangChain the TieredCache itself"
    return None


class _OpaqueCall(Call[Sequence[Generation]]):
    coalesces = False

    def __init__(self, prompt: str, llm_string: str, options: Options) -> None:
        self.options = options
        self._strings = [prompt, llm_string]

    def describe(self, keyer: Keyer, policy: Policy) -> Request:
        if doubt := _doubt(*self._strings):
            raise Uncacheable("unidentified", doubt)
        return Request("opaque", None, "", {}, keyer.flatten(self._strings))

    def pack(self, reply: Sequence[Generation]) -> Packed:
        return Packed(list(reply))

    def unpack(self, value: Any, marker: Marker) -> Sequence[Generation]:
        return list(value)


class OpaqueStrings:
    """Takes the caller's two strings as the key, unless they are LangChain's unreliable ones."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        # So that an update which follows an invalidation is stamped as of its look-up.
        self._misses: LRUCache[object, Lookup[Any]] = LRUCache(_REMEMBERED_MISSES)
        self._lock = threading.Lock()

    async def lookup(
        self, rt: Runtime, prompt: str, llm_string: str
    ) -> Sequence[Generation] | None:
        options = self._binding.options()
        call = _OpaqueCall(prompt, llm_string, options)
        await self._binding.engine.look_up(rt, lookup := Lookup(call), sees_failure=False)
        if lookup.storable:
            with self._lock:
                self._misses.setdefault((prompt, llm_string, options), lookup)
        return lookup.reply if lookup.hit else None

    async def update(
        self, rt: Runtime, prompt: str, llm_string: str, generations: Sequence[Generation]
    ) -> None:
        engine, options = self._binding.engine, self._binding.options()
        if options.mode == "bypass" or _doubt(prompt, llm_string):
            return
        with self._lock:
            lookup = self._misses.pop((prompt, llm_string, options), None)
        if lookup is None:
            call = _OpaqueCall(prompt, llm_string, options.merged({"mode": "refresh"}))
            await engine.look_up(rt, lookup := Lookup(call), sees_failure=False)
            lookup.replaces = False  # or each update would rewrite the ledger
        await engine.store(rt, [(lookup, generations)])
