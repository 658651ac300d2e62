"""Views of a store's documents, for `Holdings`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._errors import Uncacheable


class Documents(Mapping[str, object]):
    """Args:
    find: Returns a document's content by its id, or None.
    ids: A dict with all of them as its keys, if that is at hand.
    """

    def __init__(self, find: Callable[[str], object], ids: dict[str, Any] | None = None) -> None:
        self._find = find
        self._ids = ids

    def __getitem__(self, id: str) -> object:
        try:
            found = self._find(id) if self._ids is None or id in self._ids else None
        except Exception as error:
            detail = f"looking a document up in its store raised {type(error).__name__}"
            raise Uncacheable("unkeyable", detail) from None
        if found is None:
            raise KeyError(id)
        return found

    def __iter__(self) -> Iterator[str]:
        if self._ids is None:
            raise Uncacheable("unkeyable", "it cannot be told which documents of a store it used")
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids or ())

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._ids or {})
