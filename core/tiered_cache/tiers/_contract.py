"""What the engine asks of a tier."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

HEAD_BYTES = 16
_swap_lock = threading.Lock()


class Busy(Exception):
    """A tier raises this when it has no room for a call just now. It counts as no outage."""


class Item(NamedTuple):
    """A value to store.

    Attributes:
        ttl: Seconds until the tier may drop it, or None for never. The engine checks the real
            deadline on every read, so dropping it late does no harm.
        bulk: It is one of many vectors, and worth less than an answer.
    """

    key: str
    value: bytes
    ttl: float | None = None
    bulk: bool = False


class Tier(ABC):
    """A store of bytes. Its methods block, may be called from any thread, and raise on failure.

    The engine owns deadlines, retries and logging. `tiered_cache.testing.TierContract` tests
    an implementation.
    """

    name: str = "custom"
    """Shown in markers and statistics."""

    reach: Literal["process", "machine", "fleet"] = "fleet"
    """Who else sees its content. A `process` tier must never block."""

    timeout: float = 1.0
    """Seconds that the engine waits for one call."""

    keeps_timeout: bool = False
    """The tier gives up by itself after `timeout`, so it needs no thread to watch it."""

    slow: bool = False
    """Calls cost tens of milliseconds or money, so the engine makes as few as it can."""

    batch_size: int = 1000
    """The most keys that one call is given."""

    stay: float | None = None
    """The longest that an entry stays here while a tier below holds it too."""

    vectors: bool = True
    """Whether embeddings are kept here."""

    @abstractmethod
    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        """Return the value of each key, in order, with None for those that are absent."""

    @abstractmethod
    def set_many(self, items: Sequence[Item]) -> None:
        """Store the items, replacing what their keys held."""

    @abstractmethod
    def delete_many(self, keys: Sequence[str]) -> None:
        """Erase the keys. An absent key is no error."""

    def prolong(self, ttls: Mapping[str, float]) -> None:  # noqa: B027
        """Keep these keys for at least so many seconds, if they are here and would expire.

        It must not write their values again, which could undo a refresh or a purge.
        """

    @abstractmethod
    def scan(self, prefix: str) -> Iterator[str]:
        """Yield the keys that start with `prefix`, which is text and not a pattern."""

    def head(self, key: str) -> bytes | None:
        """Return the first `HEAD_BYTES` of a value. It is how the ledger is polled."""
        [value] = self.get_many([key])
        return value[:HEAD_BYTES] if value else None

    def swap(self, key: str, head: bytes | None, value: bytes) -> bool:
        """Store `value`, never to be evicted, only if `self.head(key)` still equals `head`.

        This default is atomic within one process. A tier that several processes write to
        must override it, or simultaneous invalidations can overwrite each other.
        """
        with _swap_lock:
            unchanged = self.head(key) == head
            if unchanged:
                self.set_many([Item(key, value)])
            return unchanged

    def close(self) -> None:  # noqa: B027
        """Let go of connections. A later call may open them again."""


class LeasingTier(Tier):
    """A tier through which processes agree on who calls the model."""

    @abstractmethod
    def claim(self, key: str, token: bytes, seconds: float) -> bytes:
        """Take or renew a lease unless another token holds it. Return the holder's token."""

    @abstractmethod
    def release(self, key: str, token: bytes) -> None:
        """End a lease, if this token holds it."""
