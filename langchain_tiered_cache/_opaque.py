"""`lookup` and `update` when they are called directly, with no model in sight."""

from collections.abc import Sequence
from typing import Any

from langchain_core.outputs import Generation

from tiered_cache import Policy, Request
from tiered_cache.adapter import (
    Binding,
    Call,
    Keyer,
    Marker,
    Options,
    Packed,
    Runtime,
    Ticket,
    Uncacheable,
)

from ._internals import comes_from_langchain

_REMEMBERED_MISSES = 256


class _OpaqueCall(Call[Sequence[Generation]]):
    coalesces = False

    def __init__(self, prompt: str, llm_string: str, options: Options, trusted: bool) -> None:
        self.options = options
        self._strings = [prompt, llm_string]
        self._trusted = trusted

    def describe(self, keyer: Keyer, policy: Policy) -> Request:
        if not self._trusted:
            raise Uncacheable(
                "unidentified",
                "the model behind this look-up cannot be seen. Call TieredCache directly from "
                "LangChain, upgrade tiered-cache, or use cached(model, cache)",
            )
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
        self._misses: dict[tuple[str, str, Options], Ticket[Any]] = {}

    async def lookup(
        self, rt: Runtime, prompt: str, llm_string: str
    ) -> Sequence[Generation] | None:
        options = self._binding.options()
        call = _OpaqueCall(prompt, llm_string, options, not comes_from_langchain(llm_string))
        ticket = await self._binding.engine.look_up(rt, call, sees_failure=False)
        if ticket.storable:
            if len(self._misses) >= _REMEMBERED_MISSES:
                self._misses.clear()
            self._misses.setdefault((prompt, llm_string, options), ticket)
        return ticket.reply if ticket.hit else None

    async def update(
        self, rt: Runtime, prompt: str, llm_string: str, generations: Sequence[Generation]
    ) -> None:
        engine, options = self._binding.engine, self._binding.options()
        if options.mode == "bypass" or comes_from_langchain(llm_string):
            return
        ticket = self._misses.pop((prompt, llm_string, options), None)
        if ticket is None:
            call = _OpaqueCall(prompt, llm_string, options.merged({"mode": "refresh"}), True)
            ticket = await engine.look_up(rt, call, sees_failure=False)
            ticket.replaces = False  # or each update would rewrite the ledger
        await engine.store(rt, ticket, generations)
