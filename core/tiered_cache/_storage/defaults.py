"""Finds the fields of an object that a `default_factory` made, such as an id or a time."""

import dataclasses
from collections.abc import Callable
from datetime import date, time
from typing import Any
from uuid import UUID

from .._errors import Uncacheable
from .codec import is_data_class
from .flatten import is_pydantic, per_class

# A list that came from a factory may have been filled since. These cannot be changed in place.
_IMMUTABLE = (str, bytes, int, float, UUID, date, time)


def _varies(factory: Callable[..., object] | None) -> bool:
    """Judge by its code, since calling it could use up a number."""
    if factory is None or factory is dataclasses.MISSING or factory in (str, bytes, int, float):  # type: ignore[comparison-overlap]
        return False
    code = getattr(factory, "__code__", None)
    return code is None or bool(code.co_names or code.co_freevars)


@per_class
def _factory_fields(kind: Any) -> tuple[str, ...]:
    if any(map(is_data_class, kind.__mro__)):  # a document's id is its identity
        return ()
    if is_pydantic(kind):
        return tuple(n for n, field in kind.model_fields.items() if _varies(field.default_factory))
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return tuple(field.name for field in fields if _varies(field.default_factory))  # type: ignore[arg-type]


def generated_fields(value: Any) -> list[str]:
    """Return the fields that nobody filled. A dataclass cannot tell, so there all count."""
    filled = getattr(value, "__pydantic_fields_set__", ()) if _factory_fields(type(value)) else ()
    names = (name for name in _factory_fields(type(value)) if name not in filled)
    return [name for name in names if isinstance(getattr(value, name), _IMMUTABLE)]


def check_can_generate(value: Any, name: str) -> None:
    """Refuse a field for which running the factory again is not all that a new object would do."""
    kind, made = type(value), str(getattr(value, name))
    if is_pydantic(kind):
        field = kind.model_fields[name]
        others = {n: v for n, v in vars(value).items() if n != name}, value.__pydantic_private__
        if not (
            field.validate_default
            or kind.model_config.get("validate_default")
            or getattr(field, "default_factory_takes_validated_data", False)
            or (len(made) >= 8 and made in repr(others))  # a validator has copied it
        ):
            return
    raise Uncacheable("unstorable", f"a hit could not make a new `{kind.__name__}.{name}`")
