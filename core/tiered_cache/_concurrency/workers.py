"""A bounded pool of daemon threads.

The standard executor joins its threads at exit, so one call stuck on a frozen server would
keep the process from ending.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from . import forks

T = TypeVar("T")
_IDLE_SECONDS = 10


class Workers:
    def __init__(self, name: str, size: int) -> None:
        self._name = f"tiered-cache-{name}"
        self._size = size
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._unfinished = 0

    def submit(self, function: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            if self._threads <= self._unfinished and self._threads < self._size:
                threading.Thread(target=self._work, name=self._name, daemon=True).start()
                self._threads += 1
            self._unfinished += 1
            self._jobs.put((future, function))
        return future

    def _work(self) -> None:
        while True:
            try:
                self._run(*self._jobs.get(timeout=_IDLE_SECONDS))
            except Empty:
                with self._lock:
                    if self._threads > self._unfinished:
                        self._threads -= 1
                        return

    def _run(self, future: Future[T], function: Callable[[], T]) -> None:
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
        finally:
            with self._lock:
                self._unfinished -= 1
