"""The walk that turns Python values into MessagePack data, for keys and for replies."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar, TypeVar

from msgspec import msgpack

from ._errors import Uncacheable

F = TypeVar("F", bound=Callable[..., Any])

MAX_DEPTH = 100
SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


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
        except OverflowError:
            raise Uncacheable(cls.reason, "an integer does not fit in 64 bits") from None
        except UnicodeEncodeError:
            raise Uncacheable(cls.reason, "a string is not valid Unicode") from None
