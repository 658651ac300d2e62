"""Sees which requests wait for an equal one, so that a test can end the leader only then."""

import asyncio
import contextlib
import os
import tempfile
import time
from unittest import mock

from tiered_cache._engine.coalescing import Coalescer
from tiered_cache._engine.flights import Flight

from .redis_server import until

PATIENCE = 30  # seconds; it only keeps a failure from hanging


class Waiters:
    def __init__(self, folder):
        self.total = 0
        """How many waits have begun, which includes those that are over."""
        self._folder = folder
        self._current = set()

    def __len__(self):
        return len(self._current)

    def reach(self, count):
        """Return once just so many requests are waiting."""
        until(lambda: len(self) == count, PATIENCE)

    async def areach(self, count):
        give_up = time.monotonic() + PATIENCE
        while len(self) != count:
            assert time.monotonic() < give_up, f"{len(self)} requests are waiting, not {count}"
            await asyncio.sleep(0.01)

    def _spy_on(self, owner, method, pause):
        """A caller of the method waits from when it first asks its runtime for this pause."""
        original = getattr(owner, method)

        async def spied(instance, rt, *arguments):
            spy = _Spy(rt, pause, self._begin)
            try:
                return await original(instance, spy, *arguments)
            finally:
                self._current.discard(spy)

        return mock.patch.object(owner, method, spied)

    def _begin(self, spy):
        if spy not in self._current:
            self.total += 1
            self._current.add(spy)
            if self._folder:
                os.close(tempfile.mkstemp(dir=self._folder)[0])


class _Spy:
    def __init__(self, rt, pause, report):
        self._rt, self._pause, self._report = rt, pause, report

    def __getattr__(self, name):
        if name == self._pause:
            self._report(self)
        return getattr(self._rt, name)


@contextlib.contextmanager
def watching(folder=None):
    """With a folder, each wait leaves a file there for other processes to count."""
    waiters = Waiters(folder)
    with waiters._spy_on(Flight, "follow", "wait"), waiters._spy_on(Coalescer, "_lead", "sleep"):
        yield waiters


def until_waiting_in(folder, count):
    """Return once so many waits have begun in the processes that watch with this folder."""
    until(lambda: len(os.listdir(folder)) >= count, 2 * PATIENCE)
