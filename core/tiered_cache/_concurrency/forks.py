"""Lets objects shed the threads, locks and connections that a fork does not carry over."""

import os
import threading
from typing import Any
from weakref import WeakSet

_watched: WeakSet[Any] = WeakSet()
_forking: list[Any] = []
_lock = threading.Lock()  # held across a fork, since two threads may fork at once


def watch(owner: object) -> None:
    """Call the owner's `before_fork` and `after_fork_in_parent`, if any, and `after_fork`."""
    with _lock:
        _watched.add(owner)


def _before() -> None:
    _lock.acquire()
    _forking[:] = _watched
    _tell("before_fork")


def _after(method: str) -> None:
    try:
        _tell(method)
    finally:
        _forking.clear()
        _lock.release()


def _tell(method: str) -> None:
    for owner in _forking:
        if hook := getattr(owner, method, None):
            hook()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before,
        after_in_parent=lambda: _after("after_fork_in_parent"),
        after_in_child=lambda: _after("after_fork"),
    )
