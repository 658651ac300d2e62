"""Wraps a framework's methods in place, as tracing libraries do."""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from .._blocks import keeping_options
from .._keys.classes import framework_of

Wrapper = Callable[[Any], Callable[..., Any]]

_stock: dict[object, bool] = {}
_MARK = "_tiered_cache_wrapper"


def wrap(kind: type, name: str, wrapper: Wrapper) -> None:
    """Replace a method with what `wrapper` makes of it, once."""
    original = inspect.getattr_static(kind, name)
    if wrapper not in (done := getattr(original, _MARK, ())):
        wrapped = functools.wraps(original)(wrapper(_as_function(original)))
        setattr(wrapped, _MARK, (*done, wrapper))
        _stock[wrapped] = is_stock(original)
        setattr(kind, name, wrapped)


def is_stock(method: Any) -> bool:
    """Say whether a method is a framework's base one, with no override or wrapper but ours."""
    if type(method) is not FunctionType:
        return False
    if (known := _stock.get(method)) is not None:
        return known
    if framework_of(method.__globals__.get("__name__")) and not hasattr(method, "__wrapped__"):
        _stock[method] = method.__qualname__.startswith("Base")
    return _stock.get(method, False)


def _as_function(method: Any) -> Any:
    """Another library's wrapper may be an object that has to be bound to its instance."""
    if type(method) is FunctionType:
        return method
    return lambda self, /, *args, **kwargs: method.__get__(self, type(self))(*args, **kwargs)


def streams_keep_options(original: Any) -> Callable[..., Any]:
    def stream(*args: Any, **kwargs: Any) -> Any:
        return keeping_options(original(*args, **kwargs))

    return stream
