"""Fills a cache before requests come: from its slower tiers, or by making the calls early."""

import contextlib
import contextvars
import inspect
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

from .. import _checks
from .._concurrency.runtime import BLOCKING, Runtime, drive
from .._concurrency.workers import Workers
from .._engine.engine import Engine
from .._errors import ConfigurationError, TierError
from .._events import Events
from .._storage.stack import Found, batches
from ..tiers import MemoryTier
from . import upkeep

T = TypeVar("T")

# Small, so that a slow tier has delivered the hottest entries when the time is up.
_BATCH = 32
# Filling memory to the brim would push out the hottest entries, which came first.
_MEMORY_SHARE = 0.75


class Preload:
    """Copies live entries to the tiers above them, hottest first. A sick tier is passed over."""

    def __init__(self, engine: Engine, seconds: _checks.Duration | None, limit: int | None) -> None:
        self.copied = 0
        self._engine = engine
        self._seconds = None if seconds is None else _checks.seconds("seconds", seconds)
        self._stop = time.monotonic() + (self._seconds or math.inf)
        self._room = math.inf if limit is None else _count("limit", limit)
        self._guarded_tiers = engine.stack.guarded_tiers
        top = self._guarded_tiers[0].tier
        self._bytes = top.max_bytes * _MEMORY_SHARE if isinstance(top, MemoryTier) else math.inf

    async def within_budget(self, rt: Runtime, workers: Workers) -> int:
        """Run on a thread, so that the caller goes on in time even if a tier hangs."""
        future = workers.submit(self.run)
        if await rt.wait(future, self._seconds):
            future.result()
        return self.copied

    def run(self, progress: Callable[[int], object] = lambda _: None) -> None:
        seen: set[str] = set()
        for page in self._candidates():
            for names in batches([name for name in page if name not in seen], _BATCH):
                if time.monotonic() > self._stop or min(self._room, self._bytes) <= 0:
                    return
                seen.update(names)
                self._copy(names)
                progress(len(names))

    def _candidates(self) -> Iterator[list[str]]:
        with contextlib.suppress(TierError):
            yield self._engine.popularity.hottest()
        for guarded in self._guarded_tiers[1:]:
            with contextlib.suppress(TierError):
                yield from upkeep.name_pages(self._engine, guarded)

    def _copy(self, names: list[str]) -> None:
        engine, stack = self._engine, self._engine.stack
        drive(engine.keeper.current(BLOCKING))
        live: dict[str, tuple[int, Found]] = {}
        for depth, guarded in enumerate(self._guarded_tiers):
            with contextlib.suppress(TierError):
                held = upkeep.fetch(engine, guarded, _without(names, live))
                for name, found in held.items():
                    if found and engine.keeper.validity(found.entry) == "live":
                        live[name] = depth, found
        rising: dict[tuple[int, str], list[Found]] = {}
        for depth, found in (live[name] for name in names if name in live):
            if self._room > 0 and self._bytes > 0:
                self._room -= 1
                size = max(len(found.blob), len(found.entry.payload))
                self._bytes -= size + 500  # with what Python adds to it
                rising.setdefault((depth, found.entry.kind), []).append(found)
        for (depth, kind), entries in rising.items():
            if above := [
                guarded
                for guarded in self._guarded_tiers[:depth]
                if guarded in stack.tiers_for(kind)
            ]:
                drive(stack.write(BLOCKING, entries, above, held_below=True))
                self.copied += len(entries)


def _without(names: list[str], done: dict[str, Any]) -> list[str]:
    return [name for name in names if name not in done]


async def run_ahead(
    rt: Runtime, events: Events, function: Callable[[T], Any], inputs: Iterable[T], concurrency: int
) -> list[tuple[T, Exception]]:
    """Call the function on each input, on a few threads or tasks. Return what failed."""
    if isinstance(inputs, str | bytes):
        raise ConfigurationError("inputs must be a list of prompts, not one string.")
    if rt.blocking:
        _checks.plain_function("The function for run_ahead", function)
    waiting = list(enumerate(inputs))[::-1]
    failures: dict[int, tuple[T, Exception]] = {}
    workers = Workers("run-ahead", _count("concurrency", concurrency))
    on_thread = not rt.blocking and not inspect.iscoroutinefunction(function)

    async def lane() -> None:
        while True:
            try:
                index, item = waiting.pop()
            except IndexError:
                return
            call = partial(contextvars.copy_context().run, partial(function, item))
            try:
                result = await rt.offload(workers, call) if on_thread else call()
                if inspect.isawaitable(result):
                    await result
            except Exception as error:
                failures[index] = item, error
                events.say(logging.WARNING, f"A call run ahead raised {type(error).__name__}.")

    lanes = [lane() for _ in range(min(concurrency, len(waiting)))]
    try:
        if rt.blocking:  # a thread does not inherit the caller's options by itself
            jobs = [partial(contextvars.copy_context().run, drive, each) for each in lanes]
            for future in [workers.submit(job) for job in jobs]:
                future.result()
        else:
            import asyncio

            await asyncio.gather(*lanes)
    finally:
        waiting.clear()  # an interrupted caller pays for no more calls
    return [failures[index] for index in sorted(failures)]


def _count(name: str, value: object) -> int:
    if type(value) is not int or value < 1:
        raise ConfigurationError(f"{name} must be a whole number of 1 or more; got {value!r}.")
    return value
