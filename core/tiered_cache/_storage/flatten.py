"""The walk that turns Python values into MessagePack data, for keys and for replies."""

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar, TypeVar

from msgspec import msgpack

from .._errors import Uncacheable

F = TypeVar("F", bound=Callable[..., Any])

MAX_DEPTH = 100
SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
# Extension types for the scalars that MessagePack lacks. The numbers are part of the format.
ANY_TEXT, ANY_INTEGER = 7, 8
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def per_class(function: F) -> F:
    """Remember what a function of classes returns."""
    return lru_cache(maxsize=1024)(function)  # type: ignore[return-value]


def class_path(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


@per_class
def is_pydantic(kind: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and issubclass(kind, pydantic.BaseModel)


class Flattener(ABC):
    """Copies lists, dicts and scalars, and hands every other exact type to `other`.

    msgspec would encode many more types by itself, but as their plain look-alikes: a tuple
    as a list, a dataclass as a dict. Neither a key nor a reply may lose that difference.
    """

    reason: ClassVar[str]

    def flatten(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind in SCALARS:
            return value
        if depth > MAX_DEPTH:
            raise Uncacheable(self.reason, f"a value is nested more than {MAX_DEPTH} deep")
        depth += 1
        if kind is list:
            return [v if type(v) in SCALARS else self.flatten(v, depth) for v in value]
        if kind is dict:
            flat = {}
            for name, item in value.items():
                if type(name) not in SCALARS:
                    return self.other(value, depth)
                flat[name] = item if type(item) in SCALARS else self.flatten(item, depth)
            return flat
        return self.other(value, depth)

    @abstractmethod
    def other(self, value: Any, depth: int) -> Any: ...

    @classmethod
    def encode(cls, flat: object) -> bytes:
        try:
            return msgpack.encode(flat)
        except (OverflowError, UnicodeEncodeError):
            return msgpack.encode(_widened(flat), enc_hook=lambda wide: wide.extension)


class _Wide:
    """An extension value that can be a dict's key."""

    def __init__(self, code: int, text: bytes) -> None:
        self.extension = msgpack.Ext(code, msgpack.encode(text))


def _widened(flat: Any) -> Any:
    """Replace integers beyond 64 bits and text with lone surrogates."""
    if isinstance(flat, list | tuple):
        return [_widened(item) for item in flat]
    if type(flat) is dict:
        return {_widened(name): _widened(item) for name, item in flat.items()}
    if type(flat) is int and not -(2**63) <= flat < 2**64:
        return _Wide(ANY_INTEGER, b"%x" % flat)
    if type(flat) is str and _SURROGATE.search(flat):
        return _Wide(ANY_TEXT, flat.encode(errors="surrogatepass"))
    return flat
