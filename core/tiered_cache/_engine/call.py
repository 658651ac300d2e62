"""What an adapter tells the engine about one call."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, TypeVar

from .._keys.canonical import Keyer
from .._options import Options
from .._policy import Policy, Request
from .._storage.packed import Marker, Packed
from .receipts import Receipt

T = TypeVar("T")

_UNWATCHED = nullcontext()


class Call(ABC, Generic[T]):
    """Translates one call: request in, reply out. A method raises `Uncacheable` to opt out."""

    options: Options

    tags: frozenset[str] = frozenset()
    """Tags that follow from the request itself. `describe` sets them."""

    server_tag: str | None = None
    """The one among them that stands for a server which may be given another model."""

    coalesces = True
    """False if the reply may never be stored, so that nobody should wait for it."""

    @abstractmethod
    def describe(self, keyer: Keyer, policy: Policy) -> Request:
        """Return the request in canonical form."""

    @abstractmethod
    def pack(self, reply: T) -> Packed:
        """Return what to store of a reply, without changing it."""

    @abstractmethod
    def unpack(self, value: Any, marker: Marker) -> T:
        """Return the reply for a hit. `value` is a fresh copy.

        Raising `Uncacheable` turns the hit into a miss: the entry does not suit this caller.
        """

    def repeat(self, key: bytes, request: Request) -> tuple[int, ...]:
        """Count the request in its run or batch. Return its numbers, unless it is the first."""
        return ()

    def watching(self) -> AbstractContextManager[object]:
        """Wrap the work of a miss, or each step of its stream."""
        return _UNWATCHED

    def proof(self, reply: T, is_owned: bool) -> bytes:
        """Return what `proven` needs to tell that the data behind a reply still stands."""
        return b""

    def proven(self, payload: bytes, proof: bytes) -> bytes:
        """Return a stored reply for the data as it is now, or refuse it."""
        return payload

    def reported_model(self, reply: T) -> str | None:
        """Return the model that a reply says it came from."""
        return None

    def check_unchanged(self) -> None:
        """Refuse the reply if what `describe` saw changed while the model worked."""

    def delivered(self, receipt: Receipt, reply: T) -> None:
        """Hear that a reply was served or stored."""
