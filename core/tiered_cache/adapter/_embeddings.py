"""Caches vectors, for both frameworks."""

import copy
import sys
from array import array
from collections.abc import Awaitable, Callable, Mapping, Sequence, Sized
from contextlib import AbstractContextManager
from typing import Any, Literal

from msgspec import structs

from .._concurrency.runtime import ASYNCIO, BLOCKING, Runtime, as_async, drive
from .._engine.call import Call
from .._errors import Uncacheable
from .._keys.canonical import Keyer
from .._policy import Policy, Request
from .._storage.flatten import class_path
from .._storage.packed import Marker, Packed
from .._storage.stack import batches
from ._binding import Binding
from ._models import ModelCall

Vector = list[float]
Role = Literal["query", "document"]

# Bounds the memory of a large ingest, and what a failure halfway through loses.
_TEXTS_AT_ONCE = 1000
# What an embedder can return a batch in, and how to make one from its rows.
_CONTAINERS: dict[str, Callable[[list[Any]], Any]] = {
    "builtins:list": lambda rows: rows,
    "builtins:tuple": tuple,
    "numpy:ndarray": lambda rows: sys.modules["numpy"].array(rows),
}
_LIST = "builtins:list"


class _Floats(array):  # type: ignore[type-arg]
    """A stored list of floats. Lists are made last, or the collector would walk them often."""

    __slots__ = ()


class _UnknownBatch(Exception):
    """The embedder returned something that cannot be put together from single vectors."""


class Embedding(ModelCall[Vector]):
    """One call of an embedder, on any number of texts."""

    def __init__(
        self, binding: Binding, model: object, role: Role, arguments: Mapping[str, Any]
    ) -> None:
        super().__init__(binding, model, arguments, binding.options())
        self._binding = binding
        self._engine = binding.engine
        self._role = role
        self._shared: Request | None = None
        self._checked = False
        self._container = _LIST

    def run(
        self, texts: Sequence[str], embed: Callable[[list[str]], Sequence[Vector]]
    ) -> list[Vector]:
        return drive(self._run(BLOCKING, texts, as_async(embed)))

    async def arun(
        self, texts: Sequence[str], embed: Callable[[list[str]], Awaitable[Sequence[Vector]]]
    ) -> list[Vector]:
        return await self._run(ASYNCIO, texts, embed)

    # A text on its own can share a call with other callers.

    def run_one(self, text: str, embed: Callable[[], Vector]) -> Vector:
        return _as_list(self._binding.run(_Text(self, text), embed))

    async def arun_one(self, text: str, embed: Callable[[], Awaitable[Vector]]) -> Vector:
        return _as_list(await self._binding.arun(_Text(self, text), embed))

    async def _run(
        self, rt: Runtime, texts: Sequence[str], embed: Callable[[list[str]], Awaitable[Any]]
    ) -> list[Vector]:
        texts = list(texts)
        if not all(isinstance(text, str) for text in texts):  # tokens or images
            return await embed(texts)  # type: ignore[no-any-return]
        whole: list[Any] = []

        async def embed_some(some: list[str]) -> Any:
            rows = await embed(some)
            whole[:] = [rows] if len(some) == len(texts) else []
            self._container = class_path(type(rows))
            if self._container not in _CONTAINERS or getattr(rows, "dtype", None) == "O":
                raise _UnknownBatch
            return rows

        try:
            rows = await self._rows(rt, texts, embed_some)
        except _UnknownBatch:
            detail = "the batch is not a list, a tuple or an array of numbers"
            self._engine.emit("not_stored", self._shared, reason="unstorable", detail=detail)
            return whole[0] if whole else await embed(texts)  # type: ignore[no-any-return]
        return whole[0] if whole else _CONTAINERS[self._container](rows)  # type: ignore[no-any-return]

    async def _rows(
        self, rt: Runtime, texts: list[str], embed: Callable[[list[str]], Awaitable[Any]]
    ) -> list[Vector]:
        if not self._is_cacheable():  # then the model gets the batch as it was given
            calls = [_Text(self, text) for text in texts]
            return await self._engine.run_many(rt, calls, lambda _: embed(texts))
        vectors: dict[str, Vector] = {}
        for batch in batches(list(dict.fromkeys(texts)), _TEXTS_AT_ONCE):
            self._shared, self._checked = None, False
            vectors.update(zip(batch, await self._run_batch(rt, batch, embed), strict=True))
        given: dict[str, Vector] = {}
        return [_hand_out(text, vectors, given) for text in texts]

    async def _run_batch(
        self, rt: Runtime, batch: list[str], embed: Callable[[list[str]], Awaitable[Any]]
    ) -> list[Vector]:
        calls = [_Text(self, text) for text in batch]
        return await self._engine.run_many(rt, calls, lambda at: embed([batch[i] for i in at]))

    def _is_cacheable(self) -> bool:
        try:
            self.describe(Keyer(), self._engine.policy)
        except Exception:
            return False
        return True

    def describe(self, keyer: Keyer, policy: Policy) -> Request:
        if self._shared is None:
            request = self.request(keyer, policy, "embedding", self._role)
            settings = request.settings | request.settings.get("(call)", {})
            if settings.get("late_chunking") or "voyage-context" in request.model:
                raise Uncacheable("server_state", "each vector depends on the rest of its batch")
            self._shared = request
        return self._shared

    def check_unchanged(self) -> None:
        if not self._checked:
            super().check_unchanged()
            self._checked = True

    def pack(self, reply: Vector) -> Packed:
        if reply is None or (isinstance(reply, Sized) and len(reply) == 0):
            raise Uncacheable("empty", "the vector is empty")
        if self._container != _LIST or type(reply) is not list or {*map(type, reply)} != {float}:
            return Packed([self._container, reply])
        numbers = array("f", reply)
        if numbers.tolist() != reply:
            numbers = array("d", reply)
        return Packed([numbers.typecode, _little_endian(numbers).tobytes()])

    def unpack(self, value: Any, marker: Marker) -> Any:
        if value[0] not in _CONTAINERS:
            return _little_endian(_Floats(*value))
        self._container = value[0]
        return value[1]


class _Text(Call[Vector]):
    def __init__(self, whole: Embedding, text: str) -> None:
        self.options = whole.options
        if self.options.sample is not None:  # samples vary only answers
            self.options = structs.replace(self.options, sample=None)
        self._whole = whole
        self._text = text

    def describe(self, keyer: Keyer, policy: Policy) -> Request:
        shared = self._whole.describe(keyer, policy)
        return structs.replace(shared, input=(shared.input, keyer.flatten(self._text)))

    def watching(self) -> AbstractContextManager[object]:
        return self._whole.watching()

    def check_unchanged(self) -> None:
        self._whole.check_unchanged()

    def pack(self, reply: Vector) -> Packed:
        return self._whole.pack(reply)

    def unpack(self, value: Any, marker: Marker) -> Any:
        return self._whole.unpack(value, marker)


def _as_list(vector: Any) -> Vector:
    return vector.tolist() if type(vector) is _Floats else vector


def _hand_out(text: str, vectors: dict[str, Vector], given: dict[str, Vector]) -> Vector:
    """A repeated text gets a copy of the vector, as it would from the model."""
    if text in given:
        first = given[text]
        is_flat = type(first) is list and first and type(first[0]) is float
        return list(first) if is_flat else copy.deepcopy(first)
    vector = given[text] = _as_list(vectors.pop(text))
    return vector


def _little_endian(numbers: "array[float]") -> "array[float]":
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers
