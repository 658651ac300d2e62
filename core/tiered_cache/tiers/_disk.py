"""The tier in a local SQLite file."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from .. import _checks
from .._errors import ConfigurationError
from ._contract import HEAD_BYTES, Busy, Item, LeasingTier
from ._sqlite import Database

T = TypeVar("T")

# Recording every read would turn each hit into a write.
_USE_PRECISION_SECONDS = 3600
_PAGE = 1000
_INSERT = "INSERT OR REPLACE INTO entries (key, expires, used, value) VALUES (?, ?, ?, ?)"
_HEAD = f"SELECT substr(CAST(value AS BLOB), 1, {HEAD_BYTES}) FROM entries WHERE key = ?"


class DiskTier(LeasingTier):
    """A SQLite file that several processes can share, private to its owner.

    Past `max_bytes` it drops expired entries, then those used longest ago.
    """

    name = "disk"
    reach = "machine"
    keeps_timeout = True
    renews_damaged_file = True

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        max_bytes: int = 2**30,
        timeout: _checks.Duration = 2.0,
    ) -> None:
        self.path = _checked_path(path)
        self.max_bytes = _checks.byte_count("max_bytes", max_bytes)
        self.timeout = _checks.seconds("timeout", timeout)
        self._database = Database(self.path, self.timeout, self.renews_damaged_file)
        # A full, busy or damaged disk is an outage. A file of another program raises here.
        with contextlib.suppress(sqlite3.Error, OSError):
            self._database.run(lambda _: None)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), max_bytes=self.max_bytes, timeout=self.timeout), (self.path,)

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        now = time.time()
        query = (
            "SELECT key, expires, used, CAST(value AS BLOB) FROM entries "
            f"WHERE key IN ({','.join('?' * len(keys))})"
        )
        found, dusty = {}, []
        for key, expires, used, value in self._query(query, keys):
            if expires is None or expires > now:
                found[key] = value
                if used is not None and used < now - _USE_PRECISION_SECONDS:
                    dusty.append((now, key))
        if dusty:
            with contextlib.suppress(sqlite3.Error, TimeoutError):
                self._database.run(partial(self._note_use, dusty))
        return [found.get(key) for key in keys]

    def _note_use(self, rows: list[tuple[float, str]], db: sqlite3.Connection) -> None:
        db.execute("PRAGMA busy_timeout = 0")  # a hit does not wait for a writer
        try:
            with db:
                db.execute("BEGIN IMMEDIATE")
                db.executemany("UPDATE entries SET used = ? WHERE key = ?", rows)
        finally:
            db.execute(f"PRAGMA busy_timeout = {int(self.timeout * 1000)}")

    def set_many(self, items: Sequence[Item]) -> None:
        now = time.time()

        def write(db: sqlite3.Connection) -> None:
            for key, value, ttl, _ in items:
                if len(value) < self.max_bytes:
                    db.execute(_INSERT, (key, None if ttl is None else now + ttl, now, value))
                else:
                    db.execute("DELETE FROM entries WHERE key = ?", (key,))
            self._make_room(db, now)

        self._transact(write)

    def _make_room(self, db: sqlite3.Connection, now: float) -> None:
        drop = "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries WHERE {} LIMIT ?)"
        expired, oldest = drop.format("expires <= ?"), drop.format("used > 0 ORDER BY used")
        db.execute(expired, (now, 16))
        while _used_bytes(db) > self.max_bytes:
            if (
                not db.execute(expired, (now, 16)).rowcount
                and not db.execute(oldest, (1,)).rowcount
            ):
                break

    def delete_many(self, keys: Sequence[str]) -> None:
        rows = [(key,) for key in keys]
        self._transact(lambda db: db.executemany("DELETE FROM entries WHERE key = ?", rows))
        # The log still holds the erased bytes. Another process's checkpoint makes ours busy.
        give_up = time.monotonic() + self.timeout
        while self._query("PRAGMA wal_checkpoint(TRUNCATE)", ())[0][0]:
            if time.monotonic() > give_up:
                raise Busy
            time.sleep(0.005)

    def scan(self, prefix: str) -> Iterator[str]:
        query = "SELECT key FROM entries WHERE key >= ? AND key < ? ORDER BY key LIMIT ?"
        start = prefix
        while rows := self._query(query, (start, prefix + "\U0010ffff", _PAGE)):
            yield from (key for (key,) in rows)
            start = rows[-1][0] + "\x01"

    def head(self, key: str) -> bytes | None:
        self._database.follow_path()
        return self._database.run(partial(_head, key))

    def swap(self, key: str, head: bytes | None, value: bytes) -> bool:
        def write(db: sqlite3.Connection) -> bool:
            unchanged = _head(key, db) == head
            if unchanged:
                db.execute(_INSERT, (key, None, None, value))
            return unchanged

        def write_durably(db: sqlite3.Connection) -> bool:
            db.execute("PRAGMA synchronous = FULL")  # an invalidation must outlast a power cut
            try:
                return _in_transaction(write, db)
            finally:
                db.execute("PRAGMA synchronous = NORMAL")

        return self._database.run(write_durably)

    def claim(self, key: str, token: bytes, seconds: float) -> bytes:
        def write(db: sqlite3.Connection) -> bytes:
            now = time.time()
            query = "SELECT value FROM entries WHERE key = ? AND expires > ?"
            [holder] = db.execute(query, (key, now)).fetchone() or [token]
            if holder == token:
                db.execute(_INSERT, (key, now + seconds, None, token))
            return bytes(holder)

        return self._transact(write)

    def release(self, key: str, token: bytes) -> None:
        self._query("DELETE FROM entries WHERE key = ? AND value = ?", (key, token))

    def close(self) -> None:
        self._database.close()

    def _query(self, query: str, values: Sequence[object]) -> list[Any]:
        return self._database.run(lambda db: db.execute(query, values).fetchall())

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return self._database.run(partial(_in_transaction, work))


def _in_transaction(work: Callable[[sqlite3.Connection], T], db: sqlite3.Connection) -> T:
    with db:
        db.execute("BEGIN IMMEDIATE")
        return work(db)


def _head(key: str, db: sqlite3.Connection) -> bytes | None:
    row = db.execute(_HEAD, (key,)).fetchone()
    return (row and row[0]) or None


def _used_bytes(db: sqlite3.Connection) -> int:
    pages, free, size = (
        db.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)


def _checked_path(path: object) -> str:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str) or text in ("", ":memory:") or "\0" in text or "://" in text:
        raise ConfigurationError("disk must be the path of a file, such as '.llm-cache.db'.")
    full = os.path.abspath(os.path.expanduser(text))
    folder = os.path.dirname(full)
    if text.endswith(("/", os.sep)) or (os.path.exists(full) and not os.path.isfile(full)):
        example = os.path.join(text, "llm-cache.db")
        raise ConfigurationError(f"disk={text!r} is not a file. Name one, such as {example!r}.")
    if not os.path.isdir(folder):
        raise ConfigurationError(f"disk={text!r}: there is no folder {folder}. Create it first.")
    if not os.path.exists(full) and not os.access(folder, os.W_OK):
        raise ConfigurationError(f"disk={text!r}: {folder} is not writable. Choose another folder.")
    return full
