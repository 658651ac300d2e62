"""Says whether a rebuilt value can stand in for the original. `==` is too lenient for that."""

import dataclasses
from datetime import datetime, time
from decimal import Decimal
from types import MemberDescriptorType
from typing import Any

from .flatten import is_pydantic, per_class


@per_class
def _slots(kind: type) -> tuple[str, ...]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return tuple(name for name, member in members if type(member) is MemberDescriptorType)


def state_of(value: object) -> dict[str, Any]:
    """Return all of an object's attributes, in its `__dict__` or in slots."""
    slots = {name: getattr(value, name) for name in _slots(type(value)) if hasattr(value, name)}
    return getattr(value, "__dict__", {}) | slots


def generic_origin(kind: type) -> type:
    """Return `Parsed` for the pydantic model `Parsed[Answer]`, and any other class as it is."""
    generic = getattr(kind, "__pydantic_generic_metadata__", None)
    return (generic and generic["origin"]) or kind


def same(one: Any, other: Any) -> bool:
    """Compare types, order and every attribute, at any depth. NaN is the same as NaN."""
    if one is other:
        return True
    kind = type(one)
    if kind is not type(other) and generic_origin(kind) is not type(other):
        return False
    if kind in (str, bytes, int):
        return bool(one == other)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    if kind is dict:
        return same([*one], [*other]) and same([*one.values()], [*other.values()])
    if kind in (set, frozenset):
        return same(sorted(one, key=repr), sorted(other, key=repr))
    if kind is float:
        return one.hex() == other.hex()  # type: ignore[no-any-return]
    if kind in (Decimal, datetime, time):  # these show their precision, zone and fold
        return repr(one) == repr(other)
    if kind.__module__ == "numpy":
        return (one.dtype, one.shape, one.tobytes()) == (other.dtype, other.shape, other.tobytes())
    if is_pydantic(kind) or dataclasses.is_dataclass(kind):
        return _same_state(state_of(one), state_of(other))
    if isinstance(one, str):
        return one == other and _same_state(state_of(one), state_of(other))
    return bool(one == other)


def _same_state(one: dict[str, Any], other: dict[str, Any]) -> bool:
    # Pydantic has None and {} for "no extra fields", and tells them apart nowhere.
    return all(
        (name.startswith("__pydantic_") and not one.get(name) and not other.get(name))
        or (name in one and name in other and same(one[name], other[name]))
        for name in one.keys() | other.keys()
    )
