"""How the result of a plain function is stored and served."""

from typing import Any, TypeVar

from ._call import Call, Marker, Packed
from ._replies import usage_in

T = TypeVar("T")


class FunctionResult(Call[T]):
    def pack(self, reply: T) -> Packed:
        return Packed(reply, usage_in(reply))

    def unpack(self, value: Any, marker: Marker) -> T:
        return value  # type: ignore[no-any-return]
