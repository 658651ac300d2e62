"""Wraps a framework's methods in place, as tracing libraries do."""

import functools
from collections.abc import Callable
from typing import Any

from .._blocks import keeping_options

Wrapper = Callable[[Any], Callable[..., Any]]

_MARK = "_tiered_cache_wrapper"


def wrap(kind: type, name: str, wrapper: Wrapper) -> None:
    """Replace a method with what `wrapper` makes of it, once."""
    original = vars(kind)[name]
    if wrapper not in (done := getattr(original, _MARK, ())):
        wrapped = functools.wraps(original)(wrapper(_as_function(original)))
        setattr(wrapped, _MARK, (*done, wrapper))
        setattr(kind, name, wrapped)


def _as_function(method: Any) -> Any:
    """Another library's wrapper may be an object that has to be bound to its instance."""
    if type(method).__name__ == "function":
        return method
    return lambda self, /, *args, **kwargs: method.__get__(self, type(self))(*args, **kwargs)


def streams_keep_options(original: Any) -> Callable[..., Any]:
    def stream(*args: Any, **kwargs: Any) -> Any:
        return keeping_options(original(*args, **kwargs))

    return stream
