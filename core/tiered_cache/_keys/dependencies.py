"""`depends_on`: the user's word for all that the cache cannot read."""

import inspect
from collections.abc import Mapping
from types import FunctionType
from typing import Any

from .._errors import ConfigurationError, Uncacheable
from .._origins import OURS, package_of
from .canonical import Keyer
from .classes import role_of
from .recast import BINDING


class Dependencies:
    def __init__(self, given: Any, parameters: Mapping[str, object]) -> None:
        self._given = given
        self._wanted: list[str] = []
        self.held_still: dict[str, object] = {}
        """The first values of the attributes that a call was seen to change, such as a count."""
        if inspect.iscoroutinefunction(given):
            raise ConfigurationError("depends_on must be a plain function, not async.")
        if not callable(given):
            try:
                self.value({})
            except Uncacheable as why:
                message = f"depends_on must be plain data, or a function that returns it: {why}."
                raise ConfigurationError(message) from None
            return
        try:
            asked = inspect.signature(given).parameters.values()
        except ValueError:  # a built-in function
            return
        named = (p for p in asked if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
        self._wanted = [p.name for p in named if p.default is p.empty]
        if unknown := [name for name in self._wanted if name not in parameters]:
            raise ConfigurationError(
                f"depends_on takes `{unknown[0]}`, which is no parameter of what is cached."
            )

    @classmethod
    def of(cls, given: object, parameters: Mapping[str, object] = {}) -> "Dependencies | None":
        return None if given is None else cls(given, parameters)

    @property
    def takes_arguments(self) -> bool:
        return bool(self._wanted)

    def value(self, arguments: Mapping[str, Any]) -> object:
        given = self._given
        try:
            value = given(*map(arguments.__getitem__, self._wanted)) if callable(given) else given
        except Exception as error:
            raise Uncacheable("unkeyable", f"depends_on raised {type(error).__name__}") from None
        try:
            return Keyer().concealed(value)
        except Uncacheable as why:
            raise Uncacheable(why.reason, f"in depends_on, {why.detail}") from None


def binding_in(thing: object) -> Any:
    """Return what ties a function or an object to its cache, if anything does."""
    state = getattr(thing, "__dict__", {})
    if type(thing) is FunctionType:  # a decorator on top copies its attributes
        return state.get(BINDING) if package_of(thing.__globals__.get("__name__")) in OURS else None
    holder = state.get("cache") if role_of(type(thing)) == "model" else None
    return state.get(BINDING) or getattr(holder, "__dict__", {}).get(BINDING)
