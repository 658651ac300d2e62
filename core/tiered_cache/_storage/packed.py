"""A reply in the form that is stored, and the marker that a hit carries."""

import math
from collections.abc import Collection
from typing import Any

from msgspec import Struct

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
        is_owned: It holds an id that works only in the account that paid for it.
    """

    value: object
    usage: dict[str, Any] = {}
    tags: Collection[str] = ()
    ends_at: float = math.inf
    lasts: float = math.inf
    is_owned: bool = False
