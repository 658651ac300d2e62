"""Caching of plain functions: `get_or_compute` and `memoize`."""

import dis
import functools
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeVar

from .._engine.surveyed_call import SurveyedCall
from .._errors import ConfigurationError, Uncacheable
from .._keys.canonical import Keyer, by_name
from .._keys.dependencies import Dependencies
from .._keys.media import check_request_media
from .._keys.objects import Reader
from .._options import Options
from .._policy import Policy, Request
from .._providers.clients import describe_client
from .._storage.codec import Types
from .._storage.packed import Packed
from .results import FunctionResult

T = TypeVar("T")


class FunctionCall(SurveyedCall[T], FunctionResult[T]):
    """The request is the caller's own account of all that decides the result."""

    def __init__(self, request: Any, options: Options, returns: Types) -> None:
        self.options = options
        self._request = request
        self._returns = returns

    def describe(self, keyer: Keyer, policy: Policy) -> Request:
        keyer.types.update(self._returns)
        try:
            return function_request(None, {}, keyer.flatten(self._request), policy)
        except Uncacheable:
            if not keyer.met_code:
                raise
        survey = self.take_survey(keyer, policy, self._read, None)
        return function_request(None, survey.variables, survey.parts["request"], policy)

    def _read(self, reader: Reader) -> dict[str, Any]:
        return {"request": reader.named("request", self._request)}


class MemoizedCall(FunctionCall[T]):
    advice = "@cache.memoize(depends_on=lambda: version)"

    def __init__(
        self, memoized: "Memoized", arguments: dict[str, Any], options: Options, returns: Types
    ) -> None:
        super().__init__(arguments, options, returns)
        self._memoized = memoized

    def describe(self, keyer: Keyer, policy: Policy) -> Request:
        keyer.types.update(self._returns)
        memoized = self._memoized
        survey = self.take_survey(keyer, policy, self._read, memoized.dependencies, self._request)
        arguments = dict(survey.parts)
        source = [memoized.name, arguments.pop("(function)"), arguments.pop("(run)")]
        return function_request(source, survey.variables, arguments, policy)

    def pack(self, reply: T) -> Packed:
        if self.survey and (given := self.survey.reader.random_ids):
            reader = Reader(self.survey.reader.policy)
            reader.named("result", reply)
            if not set(given).isdisjoint(reader.random_ids):
                raise Uncacheable("unstorable", "it returns a message that it was given")
        return super().pack(reply)

    def _read(self, reader: Reader) -> dict[str, Any]:
        memoized, parts = self._memoized, {}
        reader.adopt(memoized.module)
        for name, value in by_name(self._request).items():
            parts[name] = (reader.named if name in ("self", "cls") else reader.given)(name, value)
        function: object = memoized.function
        if reader.vouched and memoized.name:
            function = getattr(function, "__self__", None)
        parts["(function)"] = reader.named(memoized.label, function)
        return parts | {"(run)": self.run_settings(reader)}


def function_request(
    source: object, settings: dict[str, Any], flat: Any, policy: Policy
) -> Request:
    model = None
    # The top level holds named arguments, whose order says nothing.
    if type(flat) is dict and all(type(name) is str for name in flat):
        flat, model = by_name(flat), flat.get("model")
    if type(model) is not str:
        return Request("function", source, "", settings, flat)
    check_request_media(flat, policy)
    return Request("function", source, model, settings, flat)


class Memoized:
    """One function, and what was said of it."""

    def __init__(self, function: Callable[..., Any], name: str | None, depends_on: object) -> None:
        if not callable(function):
            raise ConfigurationError("memoize takes a function. Give a name as memoize(name=...).")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigurationError("A generator cannot be memoized. Return a list instead.")
        self.function = function
        self.name = name
        self.label = getattr(function, "__name__", "function")
        self.module = _module_of(function)
        self._signature = inspect.signature(function)
        self.dependencies = Dependencies.of(depends_on, self._signature.parameters)

    def arguments(self, positional: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        bound = self._signature.bind(*positional, **named)
        bound.apply_defaults()
        arguments: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            if self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                # Spread, so that the policy sees a `temperature` among them.
                arguments |= {f"*{k}" if k in bound.arguments else k: v for k, v in value.items()}
                # An SDK's method, which has no `module`, is known to ignore their order.
                if self.module and list(value) != sorted(value) and _may_read(self.function, name):
                    arguments["(order)"] = list(value)
            else:
                arguments[name] = value
        return arguments


def _may_read(function: object, parameter: str) -> bool:
    if type(function) is not FunctionType or hasattr(function, "__wrapped__"):
        return True
    return not _operands(function.__code__).isdisjoint((parameter, "locals", "vars", "f_locals"))


@functools.lru_cache(maxsize=256)
def _operands(code: CodeType) -> frozenset[str]:
    found = (step.argval for step in dis.get_instructions(code))
    parts = (part for one in found for part in (one if type(one) is tuple else [one]))
    return frozenset(part for part in parts if type(part) is str)


def _module_of(function: Any) -> str | None:
    """A library's method, such as an SDK's `create`, is no part of the application."""
    while isinstance(function, functools.partial):
        function = function.func
    is_method = isinstance(function, MethodType)
    return (
        None
        if is_method and describe_client(function.__self__)
        else getattr(function, "__module__", None)
    )
