"""One request's way through the cache, and what nested requests tell the one around them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, NamedTuple, TypeVar

from ._call import Call
from ._flights import Flight, NoAnswer
from ._keys import Request
from ._ledger import Ledger
from ._runtime import Runtime
from ._stack import Found, Stack
from ._values import Types

T = TypeVar("T")


class Receipt(NamedTuple):
    """Stands for a reply that was served or stored."""

    stack: Stack
    name: str
    tenant: str | None
    labels: list[int]
    stamp: int
    deadline: float
    is_replay: bool
    """The mode forbids a model call, so nothing could take its place."""

    async def reject(self, rt: Runtime) -> None:
        """Erase a reply that its caller could not use.

        This leaves no mark in the ledger. An instance that still has the reply in memory
        fails on it in the same way, and erases its own copy.
        """
        await self.stack.delete(rt, self.name)


_receipts: ContextVar[tuple[list[Receipt], ...]] = ContextVar("tiered_cache_receipts", default=())


@contextmanager
def collecting(receipts: list[Receipt]) -> Iterator[None]:
    """Gather a receipt for each cached reply that is used within the block."""
    token = _receipts.set((*_receipts.get(), receipts))
    try:
        yield
    finally:
        _receipts.reset(token)


class Ticket(Generic[T]):
    """The outcome of a look-up. After a miss, `Engine.store` or `abandon` must follow."""

    hit = False
    reply: T
    """Set on a hit, and once it is stored."""
    storable = False
    """It is a miss whose reply is wanted. The fields below are then set."""
    request: Request
    key: bytes
    labels: tuple[int, ...]
    types: Types
    ledger: Ledger
    """As it was when the miss happened."""
    flight: Flight | None = None
    fallback: Found | None = None
    """An expired or nearly expired entry, to serve if the model fails."""
    is_repeat = False
    """An equal request came before it in its run, and it wants another answer."""
    probe: object = None
    """What the matcher made of the question, for when the reply is stored."""

    def __init__(self, call: Call[T]) -> None:
        self.call = call
        self.replaces = call.options.mode == "refresh"
        """Its reply ends the stored one on every instance."""
        self.started = time.perf_counter()
        self.sources: list[Receipt] = []
        """The cached replies that this one is built from."""

    def issue(self, receipt: Receipt) -> None:
        self.call.delivered(receipt, self.reply)
        for receipts in _receipts.get():
            receipts.append(receipt)

    def abandon(self) -> None:
        """Free the requests that wait for this one. It never blocks, and may be repeated."""
        if self.flight:
            self.flight.land(NoAnswer.FAILED)

    __del__ = abandon
