"""What an adapter tells the engine about one call."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec import Struct

from ._errors import Uncacheable
from ._keys import Keyer, Request
from ._options import Options
from ._policy import Policy

if TYPE_CHECKING:
    from ._ticket import Receipt

T = TypeVar("T")

MARKER = "tiered_cache"
Marker = dict[str, Any]


class Packed(Struct, frozen=True):
    """A reply, ready to store.

    Attributes:
        value: What `Call.unpack` gets back: plain data, or objects of known classes.
        usage: What it cost, with `input_tokens` and `output_tokens` where they are known.
        tags: Labels that only the reply can tell, such as its source documents.
        ends_at: When something that the reply refers to expires, in seconds since 1970.
        lasts: The same, in seconds from now, where the reply gives no time.
    """

    value: object
    usage: dict[str, Any] = {}
    tags: Collection[str] = ()
    ends_at: float = math.inf
    lasts: float = math.inf


class Call(ABC, Generic[T]):
    """Translates one call: request in, reply out. A method raises `Uncacheable` to opt out."""

    options: Options

    co_tenant: str | None = None
    """A second tenant that the request may belong to. It then shares with neither."""

    may_outlive_block = False
    """It is part of a stream, which may be read after the `options` block that asked for it."""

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

    def check_unchanged(self) -> None:
        """Refuse the reply if what `describe` saw changed while the model worked."""

    def delivered(self, receipt: "Receipt", reply: T) -> None:
        """Hear that a reply was served or stored."""


def changed_meanwhile(what: str) -> Uncacheable:
    """Return what `Call.check_unchanged` raises."""
    return Uncacheable(
        "changed",
        f"{what} changed during the call. If it changes no output, list it in "
        "Policy(ignore_settings=...)",
    )
