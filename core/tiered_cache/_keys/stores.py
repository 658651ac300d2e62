"""Ties an answer to the documents that a store held when it was made."""

import hashlib
import os
import re
import threading
import weakref
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

from cachetools import LRUCache, cached
from msgspec import Struct, msgpack

from .._errors import Uncacheable
from .canonical import Keyer
from .classes import framework_behind

_GENERATED = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_GENERATED_BYTES = re.compile(_GENERATED.pattern.encode())
_WITNESSES = 8

_tokens: dict[int, bytes] = {}


class _Proof(Struct, array_like=True):
    size: int
    origin: bytes
    """Stands for the very objects that made the answer."""
    cited: dict[str, bytes]
    """A digest of each document that the answer cites."""
    newest: dict[str, bytes] = {}
    """The same for the last few documents, which tell two users' stores apart."""
    whole: list[bytes] = []
    """If the cited ones are not known, a digest of all: with random ids, and without."""


class Stores:
    """The stores that an answer may draw on, except those at an address on the network."""

    def __init__(self, stores: Iterable[object]) -> None:
        found = {_token(s): f.holdings(s) for s in stores if (f := framework_behind(type(s)))}
        self._all: list[Any] = [holdings.documents for holdings in found.values() if holdings]
        self._size = sum(map(len, self._all))
        self._origin = hashlib.sha256(b"".join(found)).digest()[:8]

    def proof(self, cited: Collection[str | None]) -> bytes:
        if not self._all:
            return b""
        if sum(map(len, self._all)) != self._size:
            raise Uncacheable("changed", "its store changed during the call")
        digests = self._digests(cited)
        if not cited or digests.keys() != {*cited}:
            return msgpack.encode(_Proof(self._size, self._origin, {}, whole=self._whole()))
        newest = self._digests(self._newest(_WITNESSES))
        return msgpack.encode(_Proof(self._size, self._origin, digests, newest))

    def check(self, stored: bytes, reply: bytes) -> dict[str, str]:
        """Refuse an answer unless its documents are here. Return the new ids of any of them."""
        if not self._all:
            return {}
        proof = msgpack.decode(stored, type=_Proof) if stored else None
        if not proof or self._size > proof.size:
            raise Uncacheable("changed", "its store holds other documents now")
        if proof.whole:
            exact, loose = self._whole()
            if exact != proof.whole[0] and (
                loose != proof.whole[1] or _GENERATED_BYTES.search(reply)
            ):
                raise Uncacheable("changed", "its store holds other documents now")
        is_same_store = proof.origin == self._origin
        # It can gain a document without growing, by losing another.
        if is_same_store and not proof.whole and not proof.newest.keys() >= {*self._newest(1)}:
            raise Uncacheable("changed", "its store holds other documents now")
        renamed = {}
        expected = proof.cited if is_same_store else proof.newest | proof.cited
        for id, digest in expected.items():
            if self._digest(id) != digest:
                # Indexing the same text again gives it another random id.
                renamed[id] = new = self._by_digest().get(digest, "") if _is_random(id) else ""
                if not _is_random(new) or self._digest(new) != digest:
                    raise Uncacheable("changed", "its store lacks a document that it stands on")
        return renamed

    def _newest(self, count: int) -> list[str]:
        return [id for store in self._all if store for id in islice(reversed(store), count)]

    def _digests(self, ids: Iterable[str | None]) -> dict[str, bytes]:
        return {id: digest for id in ids if id and (digest := self._digest(id))}

    def _digest(self, id: str) -> bytes | None:
        contents, keyer = [store.get(id) for store in self._all], Keyer()
        if all(content is None for content in contents):
            return None
        return hashlib.sha256(keyer.encode(keyer.flatten(contents))).digest()[:16]

    def _ids(self) -> list[str]:
        return list(dict.fromkeys(id for store in self._all for id in list(store)))

    def _whole(self) -> list[bytes]:
        exact = self._digests(self._ids())
        loose = [[not _is_random(id) and id, digest] for id, digest in exact.items()]
        return [hashlib.sha256(Keyer.encode(form)).digest() for form in (exact, loose)]

    @cached(LRUCache(8), key=lambda self: (self._origin, self._size), lock=threading.Lock())
    def _by_digest(self) -> dict[bytes | None, str]:
        return {self._digest(id): id for id in self._ids()}


def _token(store: object) -> bytes:
    if id(store) not in _tokens:
        weakref.finalize(store, _tokens.pop, id(store), None)
    return _tokens.setdefault(id(store), os.urandom(8))


def _is_random(id: object) -> bool:
    return type(id) is str and _GENERATED.fullmatch(id) is not None
