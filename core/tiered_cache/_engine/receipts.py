"""What a cached reply tells the run and the cached calls around it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from .._concurrency.runtime import Runtime
from .._storage.stack import Stack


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


def hand_out(receipt: Receipt) -> None:
    for receipts in _receipts.get():
        receipts.append(receipt)
