"""Stores values so that they come back equal and of the same type, or refuses them.

An object is stored as a class name and its fields. Reading imports nothing and calls no
constructor or validator: the name must be that of a class the caller expects, or of an
SDK's data class that is already loaded.
"""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
from msgspec.msgpack import Decoder, Ext

from .._errors import Uncacheable
from .equality import generic_origin, same, state_of
from .flatten import ANY_INTEGER, ANY_TEXT, Flattener, class_path, is_pydantic, per_class
from .ids import AliasedId, FreshId, alias_id, fresh_id

REPLY_MODULES = (
    "anthropic.types.",
    "cohere.types.",
    "google.genai.types",
    "groq.types.",
    "langchain_core.messages.",
    "langchain_core.outputs.",
    "litellm.types.",
    "llama_index.core.base.llms.types",
    "llama_index.core.tools.types",
    "mistralai.client.models.",
    "mistralai.client.types.",
    "mistralai.models.",
    "mistralai.types.",
    "ollama._types",
    "openai.types.",
)
_DATA_MODULES = (
    *REPLY_MODULES,
    "langchain_core.documents.",
    "langchain_core.prompt_values",
    "llama_index.core.base.base_selector",
    "llama_index.core.base.response.schema",
    "llama_index.core.schema",
)

# The numbers are part of the stored format.
_PAIRS, _MODEL, _DATACLASS, _ENUM, _URL, _PATH, _STRING = 1, 2, 3, 4, 5, 6, 9
_COLLECTIONS: dict[int, Any] = {10: tuple, 11: set, 12: frozenset}
_TEXTUAL: dict[int, Any] = {20: datetime, 21: date, 22: time, 23: timedelta, 24: Decimal, 25: UUID}
_ZONED, _NUMPY = 26, 27
_RENEWED, _FRESH_ID, _ALIASED_ID, _UNFILLED, _OWNED = 30, 31, 32, 33, 34
_CODES = {kind: code for code, kind in (_COLLECTIONS | _TEXTUAL).items()}

Types = Mapping[str, type]
_new, _put = object.__new__, object.__setattr__

UNFILLED = object()
"""Stands for a model's field that its `default_factory` fills on each hit."""


class Owned(NamedTuple):
    """A reply that only the account that paid for it can follow up."""

    account: bytes
    value: Any

    def open(self, account: bytes) -> Any:
        if account != self.account:
            raise Uncacheable("server_state", "only another account could follow it up")
        return self.value


def is_data_class(kind: type) -> bool:
    return kind.__module__.startswith(_DATA_MODULES)


def check_copyable(kind: type) -> None:
    if hasattr(kind, "__del__"):
        raise Uncacheable("unstorable", f"each copy of a {kind.__name__} would run its __del__")


def classes_in(annotation: object) -> dict[str, type]:
    """Return the classes that a value of this type can hold, by name."""
    found: dict[str, type] = {}
    seen: set[type] = set()
    pending = [annotation]
    while pending:
        item: Any = pending.pop()
        if origin := get_origin(item):
            pending += [origin, *get_args(item)]
        elif isinstance(item, type) and item not in seen:
            seen.add(item)
            found[class_path(generic_origin(item))] = generic_origin(item)
            if is_pydantic(item):
                pending += [f.annotation for f in item.model_fields.values()]  # type: ignore[attr-defined]
            elif dataclasses.is_dataclass(item):
                pending += type_hints(item).values()
    return found


def type_hints(owner: object) -> dict[str, Any]:
    try:
        return get_type_hints(owner)
    except (NameError, TypeError):  # a name that exists only for type checkers
        return {}


_data_classes: dict[str, type] = {}


def _find_class(path: str, expected: Types) -> Any:
    found = expected.get(path) or _data_classes.get(path) or _find_data_class(path)
    if found is None and (generic := expected.get(path.partition("[")[0])):
        variants: list[type] = generic.__subclasses__()  # such as `Page[int]`
        return next((kind for kind in variants if class_path(kind) == path), None)
    return found


def _find_data_class(path: str) -> type | None:
    module, _, name = path.partition(":")
    if not module.startswith(_DATA_MODULES) or module not in sys.modules:
        return None
    found: Any = sys.modules[module]
    for part in name.split("."):
        # vars, because a module's __getattr__ may import.
        found = vars(found).get(part)
        if not isinstance(found, type):
            return None
    return _data_classes.setdefault(path, found) if class_path(found) == path else None


@per_class
def _layout(kind: Any) -> tuple[dict[str, None], frozenset[str], bool]:
    """Return a model's fields, those whose default is not None, and whether it takes more."""
    if not is_pydantic(kind):
        raise ValueError("the stored class is not expected, not loaded or no longer a model")
    fields = kind.model_fields
    needed = frozenset(name for name, field in fields.items() if field.default is not None)
    return dict.fromkeys(fields), needed, kind.model_config.get("extra") == "allow"


def assemble(
    kind: Any,
    fields: dict[str, Any],
    given: Any = None,
    extra: Any = None,
    private: Any = None,
    others: Any = None,
    absent: Any = (),
) -> Any:
    """Build a pydantic model from finished values, without running its validators again."""
    blank, needed, takes_more = _layout(kind)
    state = blank | fields
    if len(state) != len(blank):
        raise ValueError("the class has lost a field")
    for name in () if fields.keys() >= needed else needed.difference(fields, absent):
        field = kind.model_fields[name]
        if field.is_required():
            raise ValueError("the class has gained a required field")
        state[name] = field.get_default(call_default_factory=True)
    for name in absent:
        del state[name]
    model = _new(kind)
    _put(model, "__dict__", state | others if others else state)
    _put(model, "__pydantic_fields_set__", set(fields if given is None else given))
    _put(model, "__pydantic_extra__", {} if extra is None and takes_more else extra)
    _put(model, "__pydantic_private__", private)
    return model


class _Packer(Flattener):
    reason = "unstorable"

    def __init__(self, expected: Types) -> None:
        self._expected = expected
        self.is_plain = True
        self.renews = False
        """The value holds something that each hit makes anew."""

    def other(self, value: Any, depth: int) -> Any:
        self.is_plain = False
        code, parts = self._take_apart(value)
        return Ext(code, self.encode(self.flatten(parts, depth)))

    def _take_apart(self, value: Any) -> tuple[int, object]:
        kind = type(value)
        if kind in (datetime, time) and (value.fold or value.tzinfo):
            naive = msgspec.to_builtins(value.replace(tzinfo=None))
            return _ZONED, [_CODES[kind], naive, value.fold, _zone_parts(value.tzinfo)]
        if code := _CODES.get(kind):
            return code, list(value) if code in _COLLECTIONS else msgspec.to_builtins(value)
        if kind is dict:
            return _PAIRS, [list(pair) for pair in value.items()]
        if kind is Owned:
            return _OWNED, list(value)
        if value is UNFILLED:
            self.renews = True
            return _UNFILLED, None
        if kind in (FreshId, AliasedId):
            self.renews = True
            return _FRESH_ID if kind is FreshId else _ALIASED_ID, str(value)
        if kind.__module__ == "numpy" and hasattr(value, "dtype") and not value.dtype.hasobject:
            shape = list(value.shape) if kind.__name__ == "ndarray" else None
            return _NUMPY, [value.dtype.str, shape, value.tobytes()]
        if class_path(kind) == "pydantic.networks:AnyUrl":
            return _URL, str(value)
        if isinstance(value, Path):
            return _PATH, str(value)
        return self._take_object_apart(value)

    def _take_object_apart(self, value: Any) -> tuple[int, object]:
        kind = type(value)
        if isinstance(value, Enum):
            return _ENUM, [self._name(kind), value.name]
        if isinstance(value, str):  # LangChain hands out text as a subclass of str
            return _STRING, [self._name(kind), str.__str__(value)]
        if is_pydantic(kind):
            blank, needed, _ = _layout(kind)
            state = vars(value)
            fields = {
                n: state[n] for n in blank if n in state and (state[n] is not None or n in needed)
            }
            rest = [value.__pydantic_extra__, value.__pydantic_private__]
            others = {name: item for name, item in state.items() if name not in blank}
            absent = [name for name in blank if name not in state]  # LiteLLM deletes some
            rest += [others, absent] if absent else [others] if others else []
            given = (
                None if value.model_fields_set == fields.keys() else sorted(value.model_fields_set)
            )
            return _MODEL, [self._name(kind), fields, given, *rest]
        if dataclasses.is_dataclass(kind):
            fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(kind)}
            others = {name: item for name, item in state_of(value).items() if name not in fields}
            return _DATACLASS, [self._name(kind), fields, *([others] if others else [])]
        raise Uncacheable(self.reason, f"the reply holds a {kind.__name__}, which is not data")

    def _name(self, kind: type) -> str:
        check_copyable(kind)
        # An SDK makes `Parsed[Answer]` as it parses, so another process may not have it.
        kind = generic_origin(kind) if is_data_class(generic_origin(kind)) else kind
        path = class_path(kind)
        if _find_class(path, self._expected) is not kind:
            raise Uncacheable(
                self.reason,
                f"the reply holds a {kind.__name__}, a class that was not expected; "
                "name it in `returns=` or in the function's return annotation",
            )
        return path


def _zone_parts(zone: Any) -> object:
    if zone is None or type(zone) is ZoneInfo:
        return zone and zone.key
    if type(zone) is timezone:
        return list(zone.__getinitargs__())  # type: ignore[attr-defined]
    if type(zone).__module__.startswith("pydantic_core"):  # of any time that pydantic parsed
        return zone.utcoffset(None).total_seconds()
    raise Uncacheable("unstorable", f"a time zone of the class {type(zone).__name__} is not data")


def _zone(parts: Any) -> Any:
    if type(parts) is float:
        return sys.modules["pydantic_core"].TzInfo(parts)
    return parts and (ZoneInfo(parts) if type(parts) is str else timezone(*parts))


def pack(value: object, expected: Types) -> bytes:
    """Encode a value, and refuse it unless decoding gives the same."""
    packer = _Packer(expected)
    data = packer.encode(packer.flatten(value))
    if not (packer.is_plain or same(value, unpack(data, expected))):
        raise Uncacheable(packer.reason, "the reply would not come back as it is")
    return packer.encode(Ext(_RENEWED, data)) if packer.renews else data


def unpack(data: bytes, expected: Types) -> Any:
    """Return a fresh copy of a packed value. Raises if it cannot be rebuilt faithfully."""
    return _decoder(*expected.items()).decode(data)


@per_class
def _decoder(*classes: tuple[str, type]) -> Decoder[Any]:
    expected = dict(classes)

    def rebuild(code: int, inner: memoryview) -> object:
        if code == _RENEWED:
            return _Renewal(expected).decode(inner)
        parts = decoder.decode(inner)
        if code == _MODEL:  # by far the commonest
            return assemble(_find_class(parts[0], expected), *parts[1:])
        return _rebuild(code, parts, expected)

    decoder = Decoder(ext_hook=rebuild)
    return decoder


class _Renewal:
    """Decodes one hit, in which an id gets the same new value wherever it appears."""

    def __init__(self, expected: Types) -> None:
        self._expected = expected
        self._ids: dict[str, str] = {}

    def decode(self, data: memoryview) -> Any:
        return msgspec.msgpack.decode(data, ext_hook=self._rebuild)

    def _rebuild(self, code: int, inner: memoryview) -> object:
        parts = self.decode(inner)
        if code in (_FRESH_ID, _ALIASED_ID):
            if parts not in self._ids:
                self._ids[parts] = fresh_id(parts) if code == _FRESH_ID else alias_id(parts)
            return self._ids[parts]
        if code == _MODEL:
            parts[1] = {name: item for name, item in parts[1].items() if item is not UNFILLED}
        return _rebuild(code, parts, self._expected)


def _zoned(parts: Any) -> object:
    code, naive, fold, zone = parts
    return msgspec.convert(naive, _TEXTUAL[code]).replace(fold=fold, tzinfo=_zone(zone))


def _numpy(parts: Any) -> object:
    dtype, shape, data = parts
    numbers = sys.modules["numpy"].frombuffer(data, dtype)
    return numbers[0] if shape is None else numbers.reshape(shape).copy()


_BUILDERS: dict[int, Callable[[Any], object]] = {
    **_COLLECTIONS,
    _PAIRS: dict,
    _PATH: Path,
    _URL: lambda text: sys.modules["pydantic.networks"].AnyUrl(text),
    ANY_TEXT: lambda data: data.decode(errors="surrogatepass"),
    ANY_INTEGER: lambda digits: int(digits, 16),
    _ZONED: _zoned,
    _NUMPY: _numpy,
    _FRESH_ID: FreshId,
    _ALIASED_ID: AliasedId,
    _UNFILLED: lambda _: UNFILLED,
    _OWNED: Owned._make,
}


def _rebuild(code: int, parts: Any, expected: Types) -> object:
    if code in (_MODEL, _DATACLASS, _ENUM, _STRING):
        return _rebuild_object(code, _find_class(parts[0], expected), parts[1:])
    if code in _TEXTUAL:
        return msgspec.convert(parts, _TEXTUAL[code])
    return _BUILDERS[code](parts)


def _rebuild_object(code: int, kind: Any, parts: list[Any]) -> object:
    if kind is None:
        raise ValueError("the stored class is not expected or not loaded")
    if code == _MODEL:
        return assemble(kind, *parts)
    if code == _STRING:
        return str.__new__(kind, parts[0])
    if code == _ENUM and issubclass(kind, Enum):
        return kind[parts[0]]
    if code != _DATACLASS or parts[0].keys() != {f.name for f in dataclasses.fields(kind)}:
        raise ValueError("the stored class has changed")
    instance = _new(kind)
    for attributes in parts:
        for name, value in attributes.items():
            _put(instance, name, value)
    return instance
