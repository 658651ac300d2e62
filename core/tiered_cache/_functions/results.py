"""How the result of a plain function is stored and served."""

import functools
from datetime import date
from typing import Any, TypeVar
from uuid import UUID

from .._engine.call import Call
from .._providers.replies import usage_in
from .._providers.scrubber import Scrubber, within
from .._storage.packed import Marker, Packed

T = TypeVar("T")

_ID_TYPES = (str, UUID, date)


class FunctionResult(Call[T]):
    _request: Any = None
    """The request or the arguments, as given. An id among them is in the key, and is kept."""

    def pack(self, reply: T) -> Packed:
        @functools.cache
        def ids() -> set[object]:
            return {item for item in within(self._request) if isinstance(item, _ID_TYPES)}

        scrubber = Scrubber(given=lambda item: isinstance(item, _ID_TYPES) and item in ids())
        return scrubber.packed(scrubber.result(reply), usage_in(reply))

    def unpack(self, value: Any, marker: Marker) -> T:
        return value  # type: ignore[no-any-return]
