"""Files in keys, and a check that a miss used no file which its key lacks."""

import hashlib
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from types import FrameType
from typing import Any

from .._errors import Uncacheable
from .._origins import is_installed, package_of, python_folders, words

# A file that changed this recently could change again and keep its timestamp.
_SETTLED_NS = 2 * 10**9
_ON_PATHS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
_ELSEWHERE = {
    "subprocess.Popen": "runs a program",
    "os.system": "runs a program",
    "builtins.input": "reads the terminal",
}
_EVENTS = _ON_PATHS.union(_ELSEWHERE)
# These read their own code, data and settings.
_SELF_SERVING = words(
    """linecache logging mimetypes netrc
    platform distro ssl zoneinfo uuid ctypes tempfile botocore google huggingface_hub nltk
    tiktoken tiktoken_ext transformers truststore langsmith tiered_cache"""
)
_UPKEEP = (
    "tiered_cache.tiers",
    "tiered_cache.semantic",
    "tiered_cache._keys.outside",
    "importlib.metadata",
    __name__,
)
_SYSTEM = ("/dev/", "/proc/", "/sys/")

_watches: ContextVar[tuple["FileWatch", ...]] = ContextVar("tiered_cache_files", default=())
# A thread pool does not pass that variable on.
_in_all_threads: set["FileWatch"] = set()


def digest_of(path: str | os.PathLike[str]) -> bytes | None:
    """Return the digest of a plain file, or None. Reading a pipe could take for ever."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(found.st_mode):
        return None
    for watch in _watches.get():  # an answer within another is built on this file
        watch.used.add(os.path.abspath(path))
    if not found.st_size:
        return hashlib.sha256().digest()
    version = found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    settled = time.time_ns() - found.st_ctime_ns > _SETTLED_NS
    return (_digest if settled else _digest.__wrapped__)(os.fspath(path), version)


@lru_cache(maxsize=1024)
def _digest(path: str, version: object) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


class FileWatch:
    """Hears which files some work opens. A path that it works out cannot be known beforehand."""

    def __init__(self) -> None:
        self.used: set[str] = set()
        self._made: set[str] = set()
        self._deed: str | None = None

    @contextmanager
    def listening(self, *, vouched: bool, starts_threads: bool) -> Iterator[None]:
        """Work that is vouched for is hidden from the watches around it too."""
        if starts_threads and not vouched:
            _in_all_threads.add(self)
        if not vouched:
            _install()
        token = _watches.set(() if vouched else (*_watches.get(), self))
        try:
            yield
        finally:
            _watches.reset(token)
            _in_all_threads.discard(self)

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _ELSEWHERE:
            self._deed = _ELSEWHERE[event]
        elif isinstance(arguments[0], str | bytes | os.PathLike) and arguments[0] != ":memory:":
            path = os.path.abspath(os.fsdecode(arguments[0]))
            if event == "open" and arguments[2] & os.O_TRUNC:
                self._made.add(path)
            if not path.startswith((*_SYSTEM, *python_folders())):
                self.used.add(path)

    def check(self, keyed: set[str]) -> None:
        if self._deed:
            raise Uncacheable("unkeyable", f"it {self._deed}")
        for path in sorted(self.used - keyed):
            if path not in self._made or os.path.exists(path):  # else it was a scratch file
                name = os.path.basename(path)
                raise Uncacheable("unkeyable", f"it uses the file or folder {name!r} unnamed")


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and (watches := _watches.get() or [*_in_all_threads]):
        libraries, target = _libraries_at_work(sys._getframe(1)), str(arguments[0])
        is_setting = target.startswith(os.path.expanduser(f"~{os.sep}.")) and any(
            name in target for name in libraries - sys.stdlib_module_names
        )
        for watch in () if is_setting or libraries & _SELF_SERVING else watches:
            watch.hear(event, arguments)


def _libraries_at_work(frame: FrameType | None) -> set[str]:
    """Return the packages that stand between the application's code and a frame."""
    found = set()
    while frame and is_installed(module := frame.f_globals.get("__name__", "")):
        if frame.f_code.co_name == "_find_and_load" or module.startswith(_UPKEEP):  # or an import
            return {"tiered_cache"}
        if package_of(module) == "tiered_cache":  # it called the work
            break
        found.add(package_of(module))
        frame = frame.f_back
    return found


@cache
def _install() -> None:
    sys.addaudithook(_audit)
