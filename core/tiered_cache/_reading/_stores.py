"""Ties an answer to the documents that a store held when it was made."""

import hashlib
import re
import threading
from collections.abc import Collection, Iterable

from cachetools import LRUCache, cached
from msgspec import Struct, msgpack

from .._errors import Uncacheable
from .._keys import Keyer
from ._classes import framework_behind

_GENERATED = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _Proof(Struct, array_like=True):
    size: int
    cited: dict[str, bytes]
    """A digest of each document that the answer cites."""
    whole: bytes = b""
    """If those are not known, a digest of all the documents."""


class Stores:
    """The stores that an answer may draw on, except those at an address on the network."""

    def __init__(self, stores: Iterable[object]) -> None:
        found = {id(s): f.holdings(s) for s in stores if (f := framework_behind(type(s)))}
        self._all = [holdings.documents for holdings in found.values() if holdings]
        self._size = sum(map(len, self._all))
        self._version = (self._size, *found)

    def proof(self, cited: Collection[str | None]) -> bytes:
        if not self._all:
            return b""
        if sum(map(len, self._all)) != self._size:
            raise Uncacheable("changed", "its store changed during the call")
        digests = {id: digest for id in cited if id and (digest := self._digest(id))}
        if cited and digests.keys() >= {*cited}:
            return msgpack.encode(_Proof(self._size, digests))
        return msgpack.encode(_Proof(self._size, {}, self._whole()))

    def check(self, stored: bytes) -> dict[str, str]:
        """Refuse an answer unless its documents are here. Return the new ids of any of them."""
        if not self._all:
            return {}
        proof = msgpack.decode(stored, type=_Proof) if stored else None
        if not proof or self._size > proof.size or (proof.whole and proof.whole != self._whole()):
            raise Uncacheable("changed", "its store holds other documents now")
        renamed = {}
        for id, digest in proof.cited.items():
            if self._digest(id) != digest:
                # Indexing the same text again gives it another random id.
                renamed[id] = new = self._by_digest().get(digest, "") if _is_random(id) else ""
                if not _is_random(new) or self._digest(new) != digest:
                    raise Uncacheable("changed", "its store has lost a document that it cites")
        return renamed

    def _digest(self, id: str) -> bytes | None:
        contents, keyer = [store.get(id) for store in self._all], Keyer()
        if all(content is None for content in contents):
            return None
        return hashlib.sha256(keyer.encode(keyer.flatten(contents))).digest()[:16]

    def _ids(self) -> list[str]:
        return list(dict.fromkeys(id for store in self._all for id in list(store)))

    def _whole(self) -> bytes:
        return hashlib.sha256(Keyer.encode([[id, self._digest(id)] for id in self._ids()])).digest()

    @cached(LRUCache(8), key=lambda self: self._version, lock=threading.Lock())
    def _by_digest(self) -> dict[bytes | None, str]:
        return {self._digest(id): id for id in self._ids()}


def _is_random(id: object) -> bool:
    return type(id) is str and _GENERATED.fullmatch(id) is not None
