"""The canonical form of a request, and its key."""

import dataclasses
import functools
import hashlib
import io
import os
import re
import sys
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from msgspec.msgpack import Ext

from .._errors import Uncacheable
from .._policy import Request
from .._storage.codec import classes_in
from .._storage.flatten import Flattener, class_path, is_pydantic
from .files import digest_of

_KEY_FORMAT = 1
_FRAMEWORKS = ("langchain_core.", "llama_index.")
_PRINTED = frozenset({"zoneinfo:ZoneInfo", "fractions:Fraction", "array:array"})
_schemas: WeakKeyDictionary[type, tuple[object, object, dict[str, type]]] = WeakKeyDictionary()


def request_key(request: Request, scope: object) -> bytes:
    """Hash a request together with its namespace, version, tenant and sample."""
    whole = (_KEY_FORMAT, scope, request.kind, request.source, request.settings, request.input)
    return hashlib.sha256(Keyer.encode(whole)).digest()


def repeat_key(key: bytes, repeat: tuple[int, ...]) -> bytes:
    return hashlib.sha256(Keyer.encode((key, repeat))).digest()


def tagged(tag: str, *parts: object) -> list[object]:
    """Mark parts as coming from a richer type. No user's list can equal the result."""
    return [Ext(0, tag.encode()), *parts]


def by_name(mapping: Mapping[str, Any]) -> dict[str, Any]:
    """Sort a mapping whose order is known not to matter."""
    return dict(sorted(mapping.items()))


def file_digest(path: str | os.PathLike[str]) -> list[object]:
    if (digest := digest_of(path)) is None:
        raise Uncacheable(Keyer.reason, "a file in the request is missing or is not a plain file")
    return tagged("file", digest)


class Keyer(Flattener):
    """Gives values a form that is equal in every process, and unequal if they differ.

    Dicts keep their order: that of a schema's properties changes what a model writes.
    """

    reason = "unkeyable"
    met_code = False
    """It refused a function, which only the reader of code can key."""

    def __init__(self) -> None:
        self.types: dict[str, type] = {}
        """The classes met in the request, which its reply may hold too."""

    def expect(self, classes: Iterable[type]) -> None:
        for kind in classes:
            self.types[class_path(kind)] = kind

    def other(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is FunctionType:
            return self.function(value, depth)
        if isinstance(value, Enum):
            return tagged("enum", kind.__name__, self.flatten(value.value, depth))
        if isinstance(value, str) and kind.__module__.startswith(_FRAMEWORKS):
            return str.__str__(value)
        if isinstance(value, type):
            return self._class(value, depth)
        if is_pydantic(kind):
            return self._model(value, depth)
        if isinstance(value, Mapping):
            return tagged("pairs", self.flatten([[k, v] for k, v in value.items()], depth))
        if isinstance(value, tuple):
            return tagged(kind.__name__, *self.flatten(list(value), depth))
        if isinstance(value, set | frozenset):
            return tagged("set", *sorted(self.flatten(list(value), depth), key=self.encode))
        if dataclasses.is_dataclass(kind):
            fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(kind)}
            return tagged(class_path(kind), self.flatten(fields, depth))
        if isinstance(value, functools.partial):
            parts = [value.func, value.args, value.keywords]
            return tagged("partial", *self.flatten(parts, depth))
        return self._leaf(value, depth)

    def _leaf(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if isinstance(value, date | time | timedelta | Decimal | UUID) or value is ...:
            return tagged(kind.__name__, repr(value))
        if isinstance(value, complex | range | slice | timezone) or class_path(kind) in _PRINTED:
            return tagged(kind.__name__, repr(value))
        if isinstance(value, re.Pattern):
            return tagged("pattern", value.pattern, int(value.flags))
        if isinstance(value, PurePath):
            if os.path.isdir(value):
                raise Uncacheable(self.reason, "a folder's content cannot be keyed")
            return tagged("path", str(value), os.path.exists(value) and file_digest(value))
        if isinstance(value, io.BytesIO):
            return tagged("buffer", value.getvalue(), value.tell())
        if isinstance(value, bytearray):
            return bytes(value)
        if isinstance(value, CodeType):
            return _code_form(value)
        if isinstance(value, ModuleType):
            return tagged("module", value.__name__)
        if isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType):
            return tagged("builtin", value.__self__.__name__, value.__name__)
        if kind.__module__ == "pydantic.networks":
            return tagged("url", str(value))
        if kind.__module__ == "pydantic.types" and hasattr(value, "get_secret_value"):
            return self.concealed(value.get_secret_value())
        if kind.__module__ == "numpy" and hasattr(value, "tobytes") and value.dtype.kind in "biuf":
            return tagged("numpy", value.dtype.str, list(value.shape), value.tobytes())
        if (
            kind.__module__ == "numpy"
            and hasattr(value, "tobytes")
            and value.dtype.kind in "OUSMmc"
        ):
            content = value.tolist() if value.dtype.kind == "O" else value.tobytes()
            return tagged("numpy", value.dtype.str, list(value.shape), self.flatten(content, depth))
        if kind.__module__.startswith("pandas"):
            return tagged("pandas", kind.__name__, self.flatten(_pandas_parts(value), depth))
        raise Uncacheable(self.reason, f"a {kind.__name__} cannot be keyed")

    def concealed(self, value: object) -> list[object]:
        """Key a value that `explain` must not show."""
        return self.digest(self.flatten(value))

    @classmethod
    def digest(cls, flat: object) -> list[object]:
        return tagged("concealed", hashlib.sha256(cls.encode(flat)).digest())

    def function(self, function: FunctionType, depth: int) -> list[object]:
        if not is_stock(function):
            self.met_code = True
            raise Uncacheable(self.reason, "a function cannot be keyed")
        return tagged("function", f"{function.__module__}:{function.__qualname__}")

    def _model(self, model: Any, depth: int) -> list[object]:
        state = vars(model)
        fields = {n: state[n] for n in type(model).model_fields if state.get(n) is not None}
        # An explicit None can be sent where an unset field is not, or replace a default.
        cleared = sorted(n for n in model.model_fields_set if n not in fields)
        parts = [fields, cleared, model.__pydantic_extra__ or None, model.__pydantic_private__]
        return tagged(class_path(type(model)), *self.flatten(parts, depth))

    def _class(self, kind: Any, depth: int) -> object:
        """Key a response or tool schema by content. Building one is slow, so it is kept."""
        if kind.__module__ == "builtins":
            return tagged("class", kind.__name__)
        built = getattr(kind, "__pydantic_core_schema__", None)
        known = _schemas.get(kind)
        if known is None or known[0] is not built:
            classes = classes_in(kind)
            checks = [_validators(inner) for inner in classes.values() if is_pydantic(inner)]
            parts = [self.flatten(_json_schema(kind), depth), checks]
            known = _schemas[kind] = built, tagged("class", class_path(kind), *parts), classes
        self.types.update(known[2])
        return known[1]


def _pandas_parts(value: Any) -> list[object]:
    kind = type(value).__name__
    if kind == "DataFrame":
        columns = [_pandas_values(column) for _, column in value.items()]
        return [value.index, value.columns, columns, value.attrs]
    if kind == "Series":
        return [value.name, value.index, _pandas_values(value), value.attrs]
    if kind.endswith("Index"):
        return [list(value.names), _pandas_values(value)]
    if kind in ("NAType", "Period", "Interval"):
        return [repr(value)]
    raise Uncacheable(Keyer.reason, f"a {kind} cannot be keyed")


def _pandas_values(values: Any) -> list[object]:
    is_numpy = type(values.dtype).__module__.startswith("numpy")
    categories = [getattr(values.dtype, name, None) for name in ("categories", "ordered")]
    return [str(values.dtype), categories, values.to_numpy() if is_numpy else values.tolist()]


@functools.lru_cache(maxsize=4096)
def _code_form(code: CodeType) -> list[object]:
    parts = [code.co_code, code.co_consts, code.co_names, code.co_varnames]
    return tagged("code", Keyer().concealed(parts))


def is_stock(function: FunctionType) -> bool:
    """A framework's own helper goes by name, so that its upgrades keep our keys."""
    is_nested = "<" in function.__qualname__ or function.__closure__
    return str(function.__module__).startswith(_FRAMEWORKS) and not is_nested


def _json_schema(kind: Any) -> object:
    try:
        if is_pydantic(kind):
            return kind.model_json_schema()
        return sys.modules["pydantic"].TypeAdapter(kind).json_schema()
    except Exception:
        raise Uncacheable(Keyer.reason, f"the class {kind.__name__} has no JSON schema") from None


def _validators(model: Any) -> list[object]:
    """A stored object is not validated again, so a changed validator must change the key."""
    found = model.__pydantic_decorators__
    functions = [
        d.func for d in (*found.field_validators.values(), *found.model_validators.values())
    ]
    codes = [getattr(function, "__code__", None) for function in functions]
    return [Keyer().concealed(code) for code in codes]
