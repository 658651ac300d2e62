"""Keys any object by its content, or refuses it."""

import dataclasses
import functools
import gc
import operator
import os
import random
import sys
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping, MappingView
from contextvars import ContextVar
from enum import Enum
from pathlib import PurePath
from typing import Any, NamedTuple, get_args

from .._errors import Uncacheable
from .._origins import package_of, words
from .._policy import Policy
from .._providers.clients import Client, describe_client, find_client
from .._storage.flatten import SCALARS, class_path, is_pydantic, per_class
from .canonical import by_name, tagged
from .classes import (
    attributes,
    framework_behind,
    framework_of,
    is_foundation,
    is_inert,
    public_settings,
    role_of,
)
from .code import READS_OUTSIDE, CodeReader, mentions_of
from .dependencies import Dependencies, binding_in
from .frameworks import Framework
from .models import ModelReading
from .recast import BINDING, original_class

# Python's own classes that keep all their state in attributes.
_OPEN_CLASSES = words(
    """builtins:object msgspec:Struct
    msgspec._core:_StructMixin abc:ABC typing:Generic typing:Protocol types:SimpleNamespace
    argparse:Namespace argparse:_AttributeHolder string:Template _thread:_local threading:Event
    asyncio.locks:Event asyncio.mixins:_LoopBoundMixin"""
)
_CONTAINERS = (Mapping, MappingView, list, tuple, set, frozenset, deque, str, bytes, int, float)
_PRINTED = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
_SDK_VALUES = ("NotGiven", "Omit", "Timeout", "URL")
_SDKS = ("openai", "anthropic", "httpx", "httpx2")
_BOUND = (types.BuiltinFunctionType, types.MethodWrapperType)
_UNBOUND = (types.MethodDescriptorType, types.WrapperDescriptorType)


class Flat(NamedTuple):
    """A part of a value that is in canonical form already."""

    form: object


class Reader(CodeReader):
    """One pass over a function or a pipeline, and over all that it leads to."""

    def __init__(self, policy: Policy, dependencies: Dependencies | None = None) -> None:
        super().__init__(policy, vouched=dependencies is not None)
        self.dependencies = dependencies
        self.paths: list[str] = []
        self.stores: dict[int, tuple[object, bool]] = {}
        """Each store, and whether it is at a known address."""
        self.ways_to_stores: set[frozenset[str]] = set()
        self.sees_input = False
        """The application's code may be given the pipeline's input, and not just by a model."""
        self.frameworks: set[Framework] = set()
        """Those whose objects the application's code holds."""
        self.filled: dict[int, frozenset[str]] = {}
        """The attributes that each object had when it was first read."""
        self.accounts: set[bytes] = set()
        self.random_ids: list[str] = []

    def given(self, name: str, value: object) -> Any:
        """Flatten an argument. What stands for the code's surroundings does not stand for it."""
        if not self.vouched:
            return self.named(name, value)
        strict = Reader(self.policy)
        strict.accounts = self.accounts
        strict.packages, strict.random_ids = self.packages, self.random_ids
        flat = strict.named(name, value)
        strict.catch_up()
        self.paths += strict.paths
        self.types.update(strict.types)
        return [flat, strict.variables] if strict.variables else flat

    def other(self, value: Any, depth: int) -> Any:
        kind = type(value)  # not `isinstance`, which a proxy answers for its target
        if kind is Flat:
            return value.form
        if is_inert(kind):
            return None
        if issubclass(kind, type):
            return tagged("class", self.kind(value))
        if issubclass(kind, types.ModuleType):
            return self.module(value)
        if kind is tuple or kind is set or kind is frozenset or kind is dict:
            return super().other(value, depth)
        if issubclass(kind, Enum):
            return tagged("enum", self.kind(kind), value.name, self.flatten(value.value, depth))
        if issubclass(kind, PurePath):
            self.paths.append(str(value))
            return tagged("path", str(value))
        if kind is types.FunctionType:
            self._note_function(value)
        elif kind is types.CodeType or _is_leaf(kind):
            return self._leaf(value, depth)
        elif (simple := self._simple(value, depth)) is not None:
            return simple
        elif role_of(kind) == "store":
            self.ways_to_stores.add(self.within)
        return self.met_before(value) or self._bound(value, depth)

    def _note_function(self, function: types.FunctionType) -> None:
        if not self.sees_input and self.is_own(function.__globals__.get("__name__")):
            is_injected = "tool" in self.within and _takes_state(function)
            self.sees_input = is_injected or self.within.isdisjoint(("tool", "model"))

    def _simple(self, value: Any, depth: int) -> Any:
        """Key the kinds of object that only point to others."""
        kind = type(value)
        if value is os.environ:
            self.names.add("environ")
            return tagged("environment")
        if value is sys.stdout or value is sys.stderr or value is vars(random)["_inst"]:
            return tagged("system")
        if kind is ContextVar:
            try:
                return tagged("variable", self.flatten(value.get(), depth))
            except LookupError:
                return tagged("variable")
        if kind is types.MethodType:
            owner = self.named("self", value.__self__, depth)
            return tagged("method", self.flatten(value.__func__, depth), owner)
        if kind in _BOUND or kind in _UNBOUND or kind.__name__ == "ufunc":
            self.draw_on(getattr(value, "__module__", None), value.__name__)
            owner = self.flatten(getattr(value, "__self__", None), depth)
            return tagged("builtin", getattr(value, "__qualname__", value.__name__), owner)
        if issubclass(kind, functools.partial):
            return tagged("partial", self.flatten([value.func, value.args, value.keywords], depth))
        if class_path(kind) == "pydantic.type_adapter:TypeAdapter":
            return tagged("adapter", self.flatten([value._type, value._config], depth))
        if kind in _PRINTED:
            return tagged("getter", repr(value))
        if kind.__name__ in _SDK_VALUES and package_of(kind.__module__) in _SDKS:
            return tagged(kind.__name__, self.concealed(str(value).partition(" at 0x")[0]))
        if kind.__module__ in ("typing", "typing_extensions") or issubclass(kind, _ALIASES):
            origin = getattr(value, "__origin__", None) or getattr(value, "__name__", None)
            return tagged("type", self.flatten([origin, get_args(value)], depth))
        return None

    def _bound(self, value: Any, depth: int) -> Any:
        """Something that is cached with `depends_on` has said what it depends on."""
        binding, outer = binding_in(value), self.within
        given = binding and binding.dependencies
        if given and given is not self.dependencies and not given.takes_arguments:
            inner = Reader(self.policy, given)
            flat = inner.named("it", value, depth, held=True)
            inner.catch_up()
            self.types.update(inner.types)
            return self.digest([flat, inner.variables, given.value({})])
        self.within = outer.union(filter(None, [role_of(type(value)), binding and "cached"]))
        try:
            return self._object(value, depth, binding)
        finally:
            self.within = outer

    def _object(self, value: Any, depth: int, binding: Any) -> Any:
        kind, role = original_class(type(value)), role_of(type(value))
        if kind is types.FunctionType:
            return self.function(value, depth)
        if _is_decorator(kind):
            return self._decorated(value, depth)
        if role and self.held:
            self.adopt(kind.__module__)
        if role and not self.held and (framework := framework_behind(kind)):
            self.frameworks.add(framework)
        if role == "memory":
            raise Uncacheable("server_state", f"it remembers past calls in a {kind.__name__}")
        if role == "model":
            reading = ModelReading(self, self.policy, bool(binding and binding.name))
            flat = reading.whole(value)
            self.accounts.add(reading.sent.account())
            return flat
        if role == "listener" and self.held:
            return None
        if client := describe_client(value):
            return [*self._client(client), self.concealed(_session_of(value))]
        # Reading a mapping of the application's own would run its code, which may do anything.
        is_lazy = issubclass(kind, Mapping) and not issubclass(kind, dict)
        is_container = issubclass(kind, _CONTAINERS) and not (
            is_lazy and self.is_own(kind.__module__)
        )
        if not (is_container or self._is_open(kind)):
            return self._foreign(value, depth)
        flat = tagged("object", self.kind(kind), self._attributes(value, depth))
        if is_pydantic(kind) and not framework_behind(kind):
            flat.append(sorted(value.model_fields_set))
        return [*flat, self._items(value, depth)] if is_container else flat

    def _is_open(self, kind: type) -> bool:
        """Say whether an object's attributes are all there is to it."""
        if framework_behind(kind) or is_pydantic(kind) or dataclasses.is_dataclass(kind):
            return True
        return kind is not object and all(
            self.is_own(base.__module__)
            or class_path(base) in _OPEN_CLASSES
            or base.__module__ in ("collections.abc", "collections")
            for base in kind.__mro__
        )

    def _attributes(self, value: Any, depth: int) -> dict[str, Any]:
        kind = original_class(type(value))
        state, is_own = attributes(value), self.is_own(kind.__module__)
        framework, role = framework_behind(kind), role_of(kind)
        # What an object works out on first use follows from what was read before that.
        before = self.filled.setdefault(
            id(value), frozenset(n for n in state if state[n] is not None)
        )
        if late := [name for name in state.keys() - before if _is_lazy(kind, name)]:
            state = {name: item for name, item in state.items() if name not in late}
        if framework:
            state = framework.state(value, state)
            if drawn := framework.random_id(value):
                self.random_ids.append(drawn)
                state = state | {"id": True}
            left_out = _derived(kind)
            state = {
                n: v
                for n, v in state.items()
                if v is not None and n not in left_out and not n.endswith("_memo")
            }
        elif BINDING in state:
            state = {name: item for name, item in state.items() if name != BINDING}
        if role == "store" and framework:
            return self._store(value, by_name(state), framework.holdings(value), depth)
        if is_own and self.vouched:
            state = self.settings_among(kind, state)
        held = not is_own and (self.held or framework is not None)
        flat = {
            n: self.named(n, item, depth, held=held or (framework is not None and _is_listening(n)))
            for n, item in state.items()
        }
        return by_name(flat) if framework else flat

    def settings_among(self, kind: type, state: Mapping[str, Any]) -> dict[str, Any]:
        """Of an object that is vouched for, keep what sets it apart from others of its class."""
        kept = {name: item for name, item in state.items() if role_of(type(item)) in _PARTS}
        for name, item in state.items():
            if self.dependencies and type(item) in SCALARS:
                label = f"{kind.__qualname__}.{name}"
                kept[name] = self.dependencies.held_still.get(label, item)
                self.note(label, kept[name])
        return kept

    def _store(
        self, store: Any, state: dict[str, Any], holdings: Any, depth: int
    ) -> dict[str, Any]:
        """Its documents are checked on a hit, and the rest of it is keyed."""
        flat, is_remote = {}, False
        is_own = self.is_own(type(store).__module__)
        for name, item in state.items():
            if holdings and name in holdings.attributes:
                flat[name] = self.named(name, item, depth) if role_of(type(item)) else None
                continue
            try:
                flat[name] = self.named(name, item, depth, held=not is_own)
            except Uncacheable:
                if is_own or not holdings:
                    raise
                flat[name] = tagged("opaque", class_path(type(item)), _name_of(item))
        if not (holdings and holdings.attributes):
            is_remote = "://" in (find_client(store, skip=role_of) or Client()).place
        self.stores[id(store)] = store, is_remote
        return flat

    def _items(self, value: Any, depth: int) -> Any:
        if isinstance(value, Mapping):
            pairs = (
                dict.items(value)
                if type(value) is not OrderedDict and isinstance(value, dict)
                else value.items()
            )
            default = value.default_factory if isinstance(value, defaultdict) else None
            return self.flatten([[[k, v] for k, v in pairs], default], depth)
        if isinstance(value, set | frozenset):
            return self.flatten(set(value), depth)
        if isinstance(value, list | tuple | deque | MappingView):
            return self.flatten(list(value), depth)  # type: ignore[arg-type]
        return next(base.__repr__(value) for base in _CONTAINERS[-4:] if isinstance(value, base))

    def _client(self, client: Client) -> Any:
        if client.file is not None:
            if client.file in ("", ":memory:"):
                raise Uncacheable(self.reason, "a database in memory cannot be keyed")
            self.paths.append(client.file)
        self.accounts.add(client.account())
        # A key may choose the data that a tool finds, wherever it is sent.
        finds_data = not self.within.isdisjoint(("tool", "retriever", "store"))
        shared = client.is_providers_own or self.policy.share_across_keys
        secrets = [] if shared and not finds_data else sorted(client.secrets)
        headers = client.headers_without(self.policy.ignore_settings)
        parts = [client.place, headers, client.settings, sorted(client.accounts), secrets]
        return [self.concealed(parts), self.named("hooks", client.hooks, 1)]

    def _foreign(self, value: Any, depth: int) -> Any:
        """Another library's object can be keyed only as a part of a framework's."""
        kind = type(value)
        if package_of(kind.__module__) == "tiktoken":
            return tagged("encoding", _name_of(value))
        if not self.held:
            return self._leaf(value, depth)
        if kind is object or package_of(kind.__module__) == "pydantic_core":
            return tagged("object")  # a sentinel, or a validator that was built from a class
        if not is_foundation(kind.__module__) and (client := find_client(value)):
            plain = [_name_of(value), public_settings(value)]
            return tagged("client", class_path(kind), self._client(client), self.concealed(plain))
        if not attributes(value) and not hasattr(value, "__dict__"):
            return self._leaf(value, depth)
        return tagged("object", class_path(kind), self._attributes(value, depth))

    def _decorated(self, value: Any, depth: int) -> Any:
        flat = tagged("decorated", self.flatten(value.__wrapped__, depth))
        code = getattr(value.__wrapped__, "__code__", None)
        if code and hasattr(value, "cache_info"):
            # Its results may be objects that were changed since, or come from files and variables.
            is_loader = any(map(READS_OUTSIDE.search, mentions_of(code).names))
            if is_loader or not code.co_argcount:
                kept = (self.flatten(result, depth) for result in _results_in(value))
                flat += sorted(kept, key=self.encode)
        return flat


def _results_in(function: Any) -> list[object]:
    """Return what an `lru_cache` holds, which only the garbage collector is told."""
    found: list[object] = []
    for held in gc.get_referents(function):
        is_own_part = held is vars(function) or held is function.__wrapped__
        if type(held) is dict and not is_own_part:
            found += [item for item in held.values() if "lru_list" not in type(item).__name__]
        elif not (is_own_part or type(held) is object or isinstance(held, type)):
            found.append(held)
    return found


_ALIASES = (types.GenericAlias, types.UnionType)
_PARTS = ("model", "store", "retriever", "tool", "step")


@per_class
def _is_leaf(kind: type) -> bool:
    package = package_of(kind.__module__)
    return package in ("datetime", "decimal", "uuid", "numpy", "zoneinfo", "fractions", "re") and (
        kind.__name__ not in ("ufunc", "_ArrayFunctionDispatcher")
    )


@per_class
def _is_decorator(kind: type) -> bool:
    names = ("_lru_cache_wrapper", "FunctionWrapper", "BoundFunctionWrapper")
    return kind.__name__ in (*names, "_ArrayFunctionDispatcher")


@per_class
def _derived(kind: type) -> frozenset[str]:
    """Return what a framework works out from other attributes, when it first needs it."""
    bases = [base for base in kind.__mro__ if framework_of(base.__module__)]
    members = (member for base in bases for member in vars(base).items())
    lazy = {name for name, member in members if isinstance(member, functools.cached_property)}
    framework = framework_behind(kind)
    return frozenset({BINDING, *lazy, *(framework.derived if framework else ())})


def _is_lazy(kind: type, name: str) -> bool:
    is_frameworks = name.startswith("_") and framework_of(kind.__module__) is not None
    return is_frameworks or isinstance(getattr(kind, name, None), functools.cached_property)


def _session_of(client: Any) -> object:
    """These never change a model's reply, but they can change a web page."""
    if not package_of(type(client).__module__).startswith("httpx"):
        return None
    cookies = sorted([c.domain, c.name, c.value or ""] for c in client.cookies.jar)
    return [cookies, [client.headers.get(name) for name in ("accept", "content-type")]]


def _is_listening(name: str) -> bool:
    return name.lstrip("_") in ("callbacks", "callback_manager")


def _name_of(thing: object) -> str | None:
    """A collection's name may be all that sets two stores apart."""
    name = getattr(thing, "name", None)
    return name if type(name) is str else None


def _takes_state(function: types.FunctionType) -> bool:
    """An agent hands its state to a tool that asks for it in an annotation."""
    try:
        return any(word in repr(function.__annotations__) for word in ("Injected", "Runtime"))
    except NameError:
        return True
