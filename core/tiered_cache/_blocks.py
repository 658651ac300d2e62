"""`options(...)` blocks: which one a call is in, and whether it may have lost one."""

import inspect
import sys
import threading
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import EllipsisType, FrameType
from typing import Any, TypeVar, cast

from msgspec import structs

from . import _checks
from ._options import OPTION_NAMES, Mode, Options, Shared

C = TypeVar("C")

_END: Any = object()
_LOST = (
    "this thread does not see an options(...) block that is open in another. Run its work with "
    "contextvars.copy_context().run, or open the block within the thread"
)
_MIXED = "a generator yields within options(tenant=...), inside or around another tenant's block"


class _Block:
    __slots__ = ("may_yield", "options", "outer", "thread", "void")

    def __init__(self, options: Options, outer: "_Block | None", may_yield: bool = False) -> None:
        self.options = options
        self.outer = outer
        self.may_yield = may_yield
        """Its tenant was named in a generator, whose reader sees the block between steps."""
        self.thread = threading.get_ident()
        self.void = False
        """It has ended, but could not be taken off the context that it began in."""


_NO_BLOCK = _Block(Options(), None)
_current: ContextVar[_Block] = ContextVar("tiered_cache_options", default=_NO_BLOCK)
# The open blocks of every thread: with a tenant, with a sample, and with other options.
_owned: set[_Block] = set()
_sampling: set[_Block] = set()
_steering: set[_Block] = set()


class Tenants:
    """Tells a cache whether a tenant has been named, anywhere, since it was made."""

    _latest = object()

    def __init__(self) -> None:
        self._at_start = None if _owned else Tenants._latest

    @staticmethod
    def note() -> None:
        Tenants._latest = object()

    @property
    def in_use(self) -> bool:
        return self._at_start is not Tenants._latest


def _innermost() -> _Block:
    block = _current.get()
    while block.void and block.outer:
        block = block.outer
    return block


def current_options() -> Options:
    block = _innermost()
    if (_sampling or _steering) and threading.current_thread() is not threading.main_thread():
        return _in_worker(block)
    return block.options


def _in_worker(block: _Block) -> Options:
    """A thread pool does not pass on the block that its work was started in."""
    chosen, thread = block.options, threading.get_ident()
    unseen = [*_sampling] if chosen.sample is None else []
    unseen += [*_steering] if block is _NO_BLOCK else []
    for other in unseen:
        if other.thread == thread:
            continue
        lost = other.options
        if other in _sampling or lost.ttl is not None or lost.mode in ("refresh", "bypass"):
            return chosen.doubting("lost_options", _LOST)
        chosen = structs.replace(chosen, tags=chosen.tags | lost.tags)  # a spare tag does no harm
    return chosen


@contextmanager
def _within(block: _Block) -> Iterator[None]:
    token = _current.set(block)
    try:
        yield
    finally:
        found: _Block | None = _current.get()
        while found and found is not block:
            found = found.outer
        # A generator's block may end out of turn, or in a context other than its first.
        block.void = block is not _innermost()
        try:
            if found:
                _current.reset(token)
        except ValueError:
            block.void = True


@contextmanager
def using(chosen: Options) -> Iterator[None]:
    outer = _innermost()
    with _within(_Block(chosen, outer, outer.may_yield)):
        yield


@contextmanager
def options(
    *,
    tenant: str | Shared | None = None,
    tags: str | Collection[str] | None = None,
    ttl: _checks.Duration | EllipsisType | None = ...,
    mode: Mode | None = None,
    sample: int | None = None,
    question: str | None = None,
) -> Iterator[None]:
    """Apply settings to every cached call in the block. Nested blocks merge.

    Args:
        tenant: Whose request this is. Tenants never share an answer. `SHARED` is for all.
        tags: Labels for `Cache.invalidate`.
        ttl: The lifetime of what is stored. None keeps it for ever.
        mode: `use` the cache, `refresh` the answer, `bypass` the cache, or use `only` the
            cache and raise `CacheMiss` rather than call the model.
        sample: Keeps a separate answer to the same request for each number.
        question: The part of the last user message that may be matched by meaning.
    """
    given = dict(zip(OPTION_NAMES, (tenant, tags, ttl, mode, sample, question), strict=True))
    outer = _innermost()
    block = _Block(outer.options.merged(given), outer, outer.may_yield)
    if tenant is not None:
        block.may_yield = _is_generator(sys._getframe(1))
        if _may_mix(block, outer):
            block.options = block.options.doubting("no_tenant", _MIXED)
    if tenant is not None and not block.options.shared:
        _owned.add(block)
        Tenants.note()
    if sample is not None:
        _sampling.add(block)
    elif tags or ttl is not ... or mode in ("refresh", "bypass"):
        _steering.add(block)
    try:
        with _within(block):
            yield
    finally:
        for blocks in (_owned, _sampling, _steering):
            blocks.discard(block)


def _is_generator(frame: FrameType | None) -> bool:
    """Say whether the code that opened a block can pause in it. A context manager cannot."""
    generator = False
    while frame:
        if frame.f_globals.get("__name__") == "contextlib":
            generator = False
        elif generator:
            return True
        elif frame.f_code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR):
            generator = True
        else:
            return False
        frame = frame.f_back
    return generator


def _may_mix(block: _Block, outer: _Block) -> bool:
    """Say whether one tenant's code could go on running under the other's block."""
    ours, theirs = block.options, outer.options
    differ = theirs.tenant is not None and theirs.tenant != ours.tenant
    return differ and (block.may_yield or (outer.may_yield and not ours.shared))


class _Carried:
    """The block that a stream was asked for in, and those that it opens itself."""

    def __init__(self) -> None:
        self._block = _innermost()

    def __enter__(self) -> None:
        self._token = _current.set(self._block)

    def __exit__(self, *_: object) -> None:
        self._block = _current.get()
        _current.reset(self._token)


def keeping_options(chunks: C) -> C:
    """Have a generator run under the present options, wherever and whenever it is read."""
    if _innermost() is _NO_BLOCK:
        return chunks
    carry: Any = _acarry if inspect.isasyncgen(chunks) else inspect.isgenerator(chunks) and _carry
    return cast(C, carry(chunks, _Carried())) if carry else chunks


def _carry(chunks: Any, carried: _Carried) -> Iterator[C]:
    try:
        while True:
            with carried:
                chunk = next(chunks, _END)
            if chunk is _END:
                return
            yield chunk
    finally:
        with carried:
            chunks.close()


async def _acarry(chunks: Any, carried: _Carried) -> AsyncIterator[C]:
    try:
        while True:
            with carried:
                chunk = await anext(chunks, _END)
            if chunk is _END:
                return
            yield chunk
    finally:
        with carried:
            await chunks.aclose()
