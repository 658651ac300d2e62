"""The tier in this process's memory."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any

from cachetools import LRUCache

from .. import _checks
from .._concurrency import forks
from ._contract import HEAD_BYTES, Item, Tier

# What Python spends on an entry besides its value: the key, and a slot in three tables.
_OVERHEAD_BYTES = 450


def _size(value: bytes) -> int:
    return len(value) + _OVERHEAD_BYTES


class MemoryTier(Tier):
    """A least-recently-used cache, bounded in bytes.

    Vectors may fill whatever room is free, but take at most a quarter of it from answers.
    """

    name = "memory"
    reach = "process"

    def __init__(self, max_bytes: int = 64 * 2**20) -> None:
        self.max_bytes = _checks.byte_count("max_bytes", max_bytes)
        self._pinned: dict[str, bytes] = {}
        self._reset()
        forks.watch(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._answers: LRUCache[str, bytes] = LRUCache(self.max_bytes, _size)
        self._vectors: LRUCache[str, bytes] = LRUCache(self.max_bytes, _size)

    def after_fork(self) -> None:
        if self._lock.locked():  # a thread that no longer exists was halfway through a change
            self._reset()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.max_bytes,)

    @property
    def used_bytes(self) -> int:
        return int(self._answers.currsize + self._vectors.currsize)

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        with self._lock:
            return [
                self._answers.get(key) or self._vectors.get(key) or self._pinned.get(key)
                for key in keys
            ]

    def set_many(self, items: Sequence[Item]) -> None:
        with self._lock:
            for key, value, _, bulk in items:
                self._drop(key)
                if _size(value) <= self.max_bytes:
                    (self._vectors if bulk else self._answers)[key] = value
                while self.used_bytes > self.max_bytes:
                    greedy = self._vectors.currsize > self.max_bytes / 4 or len(self._answers) < 2
                    (self._vectors if greedy and self._vectors else self._answers).popitem()

    def delete_many(self, keys: Sequence[str]) -> None:
        with self._lock:
            for key in keys:
                self._drop(key)

    def _drop(self, key: str) -> None:
        for store in (self._answers, self._vectors, self._pinned):
            store.pop(key, None)

    def scan(self, prefix: str) -> Iterator[str]:
        with self._lock:
            keys = [*self._answers, *self._vectors, *self._pinned]
        return (key for key in keys if key.startswith(prefix))

    def swap(self, key: str, head: bytes | None, value: bytes) -> bool:
        with self._lock:
            held = self._answers.get(key) or self._pinned.get(key)
            if (held and held[:HEAD_BYTES]) != head:
                return False
            self._drop(key)
            self._pinned[key] = value
            return True
