"""The blocking and the asyncio way to wait, so that the engine is written once.

The engine is `async def` throughout. Under `BLOCKING` it never suspends, and `drive` runs it
to its end on the caller's thread, with no event loop.
"""

import contextlib
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from .._origins import OURS, package_of
from .workers import Workers

T = TypeVar("T")


class Runtime:
    """The blocking runtime, and the interface of both."""

    blocking = True

    def task(self) -> object:
        return None

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def wait(self, future: Future[Any], timeout: float | None) -> bool:
        """Say whether the future finished in time. It is never cancelled."""
        with contextlib.suppress(TimeoutError):
            future.exception(timeout)
        return future.done()

    async def offload(self, workers: Workers, function: Callable[[], T]) -> T:
        """Call a blocking function without blocking an event loop."""
        if self.blocking:
            return function()
        try:
            future = workers.submit(function)
        except RuntimeError:  # no thread can be started, and blocking is better than failing
            return function()
        await self.wait(future, None)
        return future.result()


class _Asyncio(Runtime):
    # asyncio is imported on use: it would be a third of this package's import time.
    blocking = False

    def task(self) -> object:
        import asyncio

        return asyncio.current_task()

    async def sleep(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(seconds)

    async def wait(self, future: Future[Any], timeout: float | None) -> bool:
        import asyncio

        if future.done():
            return True
        loop = asyncio.get_running_loop()
        woken = loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        def wake_from_thread(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(wake)

        future.add_done_callback(wake_from_thread)
        timer = None if timeout is None else loop.call_later(timeout, wake)
        try:
            await woken
        finally:
            if timer:
                timer.cancel()
        return future.done()


BLOCKING = Runtime()
ASYNCIO: Runtime = _Asyncio()


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that was given the blocking runtime."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    except RuntimeError as error:
        # Python turns a StopIteration into this when it leaves one of our coroutines.
        if not (isinstance(cause := error.__cause__, StopIteration) and _left_ours(cause)):
            raise
        stop = cause
    else:
        coroutine.close()
        raise RuntimeError("A blocking call tried to suspend.")
    raise stop


def _left_ours(stop: StopIteration) -> bool:
    frame = stop.__traceback__.tb_frame if stop.__traceback__ else None
    return frame is not None and package_of(frame.f_globals.get("__name__")) in OURS


def as_async(function: Callable[..., T]) -> Callable[..., Coroutine[Any, Any, T]]:
    """Give a blocking function the shape that the engine awaits."""

    async def call(*arguments: Any) -> T:
        return function(*arguments)

    return call
