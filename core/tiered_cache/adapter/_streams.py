"""Passes a live stream on while recording it, and replays a stored one."""

import contextlib
import inspect
import re
import time
import weakref
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from .._concurrency.runtime import ASYNCIO, BLOCKING, Runtime, drive
from .._engine.call import Call
from .._engine.engine import Engine
from .._engine.flights import NoAnswer
from .._engine.lookup import Lookup
from .._engine.receipts import collecting

T = TypeVar("T")
C = TypeVar("C")

_MOST_PIECES = 16
_SHORTEST_PIECE = 8
_SPACE = re.compile(r"\s")
_END: Any = object()


def pieces(text: str) -> Iterator[str]:
    """Cut text between words. Each piece costs the framework time, so there are few."""
    size, start = max(_SHORTEST_PIECE, len(text) // _MOST_PIECES + 1), 0
    while start < len(text):
        space = _SPACE.search(text, start + size, start + 2 * size)
        end = space.start() if space else start + 2 * size
        yield text[start:end]
        start = end


class StreamCall(Call[T], Generic[T, C]):
    """A call whose reply can come in chunks."""

    @abstractmethod
    def replay(self, reply: T) -> Iterable[C]:
        """Return a stored reply as chunks."""

    @abstractmethod
    def record(self, chunk: C) -> None:
        """Note a live chunk, before its reader can change it."""

    @abstractmethod
    def recorded(self) -> T:
        """Return the whole reply, once the stream has ended."""


class Relay(Generic[T, C]):
    """Takes a miss from its first chunk to its entry."""

    def __init__(self, engine: Engine, lookup: Lookup[T], call: StreamCall[T, C]) -> None:
        self._engine = engine
        self._lookup = lookup
        self._call = call
        self._started = False
        self._note_pause(time.monotonic())

    def chunks(self, source: Callable[[], Iterable[C]]) -> Iterator[C]:
        live: Any = None
        try:
            with self._step():
                live = iter(source())
            while True:
                with self._step():
                    chunk = next(live, _END)
                if chunk is _END:
                    break
                yield self._noted(chunk)
            drive(self._store(BLOCKING))
        except Exception:
            if not drive(self._falls_back(BLOCKING)):
                raise
            yield from self._call.replay(self._lookup.reply)
        finally:
            self._lookup.abandon()
            if hasattr(live, "close"):
                live.close()

    async def achunks(self, source: Callable[[], Any]) -> AsyncIterator[C]:
        live: Any = None
        try:
            with self._step():
                opened = source()
                live = aiter(await opened if inspect.isawaitable(opened) else opened)
            while True:
                with self._step():
                    chunk = await anext(live, _END)
                if chunk is _END:
                    break
                yield self._noted(chunk)
            await self._store(ASYNCIO)
        except Exception:
            if not await self._falls_back(ASYNCIO):
                raise
            for chunk in self._call.replay(self._lookup.reply):
                yield chunk
        finally:
            self._lookup.abandon()
            if hasattr(live, "aclose"):
                await live.aclose()

    @contextlib.contextmanager
    def _step(self) -> Iterator[None]:
        self._note_pause(None)
        with collecting(self._lookup.sources), self._call.watching():
            yield

    def _noted(self, chunk: C) -> C:
        self._started = True
        if self._lookup.storable:
            try:
                self._call.record(chunk)
            except Exception as error:
                self._give_up(error)
        self._note_pause(time.monotonic())
        return chunk

    def _note_pause(self, since: float | None) -> None:
        if self._lookup.flight:
            self._lookup.flight.paused_at = since

    async def _store(self, rt: Runtime) -> None:
        if self._lookup.storable:
            try:
                reply = self._call.recorded()
            except Exception as error:
                self._give_up(error)
            else:
                await self._engine.store(rt, [(self._lookup, reply)])

    def _give_up(self, error: Exception) -> None:
        self._lookup.storable = False
        self._engine.not_stored(error, self._lookup.request)
        if self._lookup.flight:
            self._lookup.flight.land(NoAnswer.GO_ALONE)

    async def _falls_back(self, rt: Runtime) -> bool:
        return not self._started and await self._engine.fall_back(rt, self._lookup)


def stream(
    engine: Engine, call: StreamCall[T, C], source: Callable[[], Iterable[C]]
) -> Iterator[C]:
    with Lookup(call) as lookup:
        drive(engine.look_up(BLOCKING, lookup))
        relay = None if lookup.hit else Relay(engine, lookup, call)
        yield from relay.chunks(source) if relay else call.replay(lookup.reply)


async def astream(
    engine: Engine, call: StreamCall[T, C], source: Callable[[], Any]
) -> AsyncIterator[C]:
    with Lookup(call) as lookup:
        await engine.look_up(ASYNCIO, lookup)
        if lookup.hit:
            for chunk in call.replay(lookup.reply):
                yield chunk
            return
        async with contextlib.aclosing(Relay(engine, lookup, call).achunks(source)) as chunks:  # type: ignore[type-var]
            async for chunk in chunks:
                yield chunk


async def open_stream(
    engine: Engine,
    rt: Runtime,
    call: StreamCall[T, C],
    compute: Callable[[], Awaitable[T]],
    chunks_in: Callable[[T], Any],
) -> tuple[T, Any]:
    """Serve or compute a reply that may turn out to hold a stream.

    Return it, with the chunks to read in place of those that `chunks_in` finds, if it finds any.
    """

    async def compute_one() -> list[T]:
        return [await compute()]

    with contextlib.ExitStack() as stack:
        await engine.look_up(rt, lookup := stack.enter_context(Lookup(call)))
        made = [] if lookup.hit else await engine.compute(rt, [lookup], compute_one)
        if not made or (live := chunks_in(lookup.reply)) is None:
            await engine.store(rt, made)
            return lookup.reply, None
        relay = Relay(engine, lookup, call)
        chunks = (relay.achunks if hasattr(live, "__aiter__") else relay.chunks)(lambda: live)
        weakref.finalize(chunks, stack.pop_all().close)  # even if it is never read
        return lookup.reply, chunks
