"""One connection to the cache's SQLite file, which outlives forks, damage and deletion."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from .._concurrency import forks
from .._errors import ConfigurationError
from .._events import logger

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"TcLm")
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (
    key TEXT PRIMARY KEY, expires REAL, used REAL, value BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS entries_by_expiry ON entries (expires);
CREATE INDEX IF NOT EXISTS entries_by_use ON entries (used);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = 1;
COMMIT;
"""


def error_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class Database:
    def __init__(self, path: str, timeout: float, renews: bool) -> None:
        self.path = path
        self._renews = renews
        self._timeout = timeout
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._snapshot = False
        forks.watch(self)

    def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        if not self._lock.acquire(timeout=self._timeout):
            raise TimeoutError("the disk is busy")
        try:
            return work(self._connection or self._open())
        except sqlite3.DatabaseError as error:
            if error_code(error) == sqlite3.SQLITE_CORRUPT and self._renews:
                self._discard()
            elif error_code(error) in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_IOERR):
                self._disconnect()
            raise
        finally:
            self._lock.release()

    def follow_path(self) -> None:
        """Let go of a file that was deleted or replaced, since nobody else can see it."""
        if self._snapshot or self._inode != self._current_inode():
            self.close()

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def before_fork(self) -> None:
        # A child that inherits a connection believes it holds the parent's file locks.
        self._lock.acquire()
        self._disconnect()

    def after_fork(self) -> None:
        self._lock.release()

    after_fork_in_parent = after_fork

    def _current_inode(self) -> int | None:
        try:
            return os.stat(self.path).st_ino
        except OSError:
            return None

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _open(self) -> sqlite3.Connection:
        give_up = time.monotonic() + self._timeout
        while True:
            try:
                self._connection = self._connect()
                return self._connection
            except sqlite3.DatabaseError as error:
                if error_code(error) == sqlite3.SQLITE_NOTADB and self._renews:
                    self._step_aside()
                elif error_code(error) == sqlite3.SQLITE_BUSY and time.monotonic() < give_up:
                    time.sleep(0.005)  # the switch to WAL ignores the busy timeout
                else:
                    raise

    def _connect(self) -> sqlite3.Connection:
        # Exclusive, because closing an existing file would drop this process's locks on it.
        with contextlib.suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        self._inode = self._current_inode()
        # In a read-only folder SQLite cannot make its log, and so reads only a file that it is
        # told will not change. `follow_path` opens such a snapshot afresh, in case it does.
        writable = os.access(os.path.dirname(self.path), os.W_OK)
        self._snapshot = not writable and not os.path.exists(f"{self.path}-wal")
        connection = sqlite3.connect(
            Path(self.path).as_uri() + ("?immutable=1" if self._snapshot else ""),
            uri=True,
            timeout=self._timeout,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        owner, tables = connection.execute(
            "SELECT application_id, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
        ).fetchone()
        if owner != _APPLICATION_ID:
            if owner or tables:
                raise ConfigurationError(
                    f"{self.path} is another program's database. Give disk= a file of its own."
                )
            os.chmod(self.path, 0o600)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.executescript(_SCHEMA)
            connection.execute("PRAGMA wal_checkpoint")  # so that the file's header names its owner
        connection.executescript(
            "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;"
            "PRAGMA journal_size_limit = 4194304;"
        )

    def _discard(self) -> None:
        """Delete a damaged file. A copy set aside would keep bytes that `purge` cannot reach."""
        same_file = self._inode == self._current_inode()  # else another process has done it
        self._disconnect()
        if same_file and not self._is_ours():
            self._step_aside()
        elif same_file:
            for suffix in ("-wal", "-shm", ""):
                with contextlib.suppress(OSError):
                    os.remove(self.path + suffix)

    def _is_ours(self) -> bool:
        with contextlib.suppress(OSError), open(self.path, "rb") as file:
            return int.from_bytes(file.read(72)[68:]) == _APPLICATION_ID
        return True

    def _step_aside(self) -> None:
        # It may be the user's own file, named by mistake.
        logger.warning("%s is not a cache file. Using %s.new", self.path, self.path)
        self.path += ".new"
