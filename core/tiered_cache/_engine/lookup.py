"""One request's way through the cache."""

import time
from typing import Generic, Self, TypeVar

from .._invalidation.ledger import Ledger
from .._policy import Request
from .._storage.codec import Types
from .._storage.stack import Found
from .call import Call
from .flights import Flight, NoAnswer
from .receipts import Receipt

T = TypeVar("T")


class Lookup(Generic[T]):
    """What is known of a request so far. Leaving its block frees those that wait for it."""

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

    def abandon(self) -> None:
        """Free the requests that wait for this one. It never blocks, and may be repeated."""
        if self.flight:
            self.flight.land(NoAnswer.FAILED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.abandon()
