"""Caching of plain functions: `get_or_compute` and `memoize`."""

import contextlib
import inspect
import logging
import os
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from ._call import changed_meanwhile
from ._clients import describe_client
from ._errors import ConfigurationError, Uncacheable
from ._events import Events
from ._keys import Keyer, Request, by_name, tagged
from ._options import Options
from ._policy import Policy
from ._reading._classes import is_inert
from ._reading._outline import Outliner
from ._results import FunctionResult
from ._values import Types

T = TypeVar("T")

_identities: WeakKeyDictionary[Any, object] = WeakKeyDictionary()


class FunctionCall(FunctionResult[T]):
    def __init__(
        self, source: "Memoized | None", request: object, options: Options, returns: Types
    ) -> None:
        self.options = options
        self._source = source
        self._request = request
        self._returns = returns

    def describe(self, keyer: Keyer, policy: Policy) -> Request:
        keyer.types.update(self._returns)
        flat, model = keyer.flatten(self._request), None
        # The top level holds named arguments, whose order says nothing.
        if type(flat) is dict and all(type(name) is str for name in flat):
            flat, model = by_name(flat), flat.get("model")
        self._policy = policy
        source = self._described = self._source and self._source.source(policy)
        return Request("function", source, model if type(model) is str else "", {}, flat)

    def check_unchanged(self) -> None:
        if self._source and self._source.source(self._policy) != self._described:
            raise changed_meanwhile("a variable that the function reads")


class Memoized:
    """Names one function and its arguments."""

    def __init__(self, function: Callable[..., Any], name: str | None, events: Events) -> None:
        if not callable(function):
            raise ConfigurationError("memoize takes a function. Give a name as memoize(name=...).")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigurationError("A generator cannot be memoized. Return a list instead.")
        self._signature = inspect.signature(function)
        self._identity = name or _identity(function, events)
        inner = inspect.unwrap(function)
        self._reader = inner if name is None and isinstance(inner, FunctionType) else None

    def source(self, policy: Policy) -> object:
        return [self._identity, self._reader and Outliner(policy).surroundings(self._reader)]

    def arguments(self, positional: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        bound = self._signature.bind(*positional, **named)
        bound.apply_defaults()
        arguments: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            if self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                # Spread, so that the policy sees a `temperature` among them.
                arguments |= {f"*{k}" if k in bound.arguments else k: v for k, v in value.items()}
            else:
                arguments[name] = value
        return arguments


class _ClosureKeyer(Keyer):
    def opaque(self, value: object, depth: int) -> Any:
        if is_inert(value):
            return None
        client = describe_client(value)
        return tagged("client", *client) if client else super().opaque(value, depth)


def _identity(function: Callable[..., Any], events: Events) -> object:
    """Fingerprint a function once, so that a counter it closes over does not move its keys."""
    with contextlib.suppress(KeyError, TypeError):  # a callable object may be unhashable
        return _identities[function]
    try:
        identity = _ClosureKeyer().flatten(function)
    except Uncacheable as why:
        # Two such functions may differ in what we cannot see, so they must share nothing.
        identity = os.urandom(16)
        events.say(
            logging.WARNING,
            f"Other processes will not share the results of {getattr(function, '__name__', '?')}: "
            f"{why}. Name it with memoize(name=...) to share them.",
        )
    with contextlib.suppress(TypeError):
        _identities[function] = identity
    return identity
