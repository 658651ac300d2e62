"""Reads the application's code: each function, and every variable that it names.

A name counts wherever it stands in the code, so `reply.text` also brings in a global `text`.
That can cost a miss, and never a wrong answer.
"""

import builtins
import dataclasses
import inspect
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache
from importlib.util import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from .._errors import Uncacheable
from .._origins import is_installed, package_of
from .._policy import Policy
from .._storage.codec import classes_in, type_hints
from .._storage.flatten import class_path, is_pydantic, per_class
from .canonical import Keyer, tagged
from .classes import framework_of, is_foundation, is_inert_module

_ANY_MEMBER = frozenset({"getattr", "vars", "__dict__", "attrgetter", "methodcaller", "getmembers"})
_ANY_GLOBAL = frozenset({"globals", "eval", "exec"})
_ANY_CODE = frozenset({"import_module", "__import__", "__subclasses__"})
READS_OUTSIDE = re.compile("open|read|load|path|file|connect|dir|template|parse|env", re.IGNORECASE)


class Mentions(NamedTuple):
    names: frozenset[str]
    texts: frozenset[str]


@lru_cache(maxsize=4096)
def mentions_of(code: CodeType) -> Mentions:
    names, texts, pending = set(code.co_names), set(), list(code.co_consts)
    while pending:
        constant = pending.pop()
        if type(constant) is CodeType:
            names.update(constant.co_names)
            pending += constant.co_consts
        elif type(constant) in (tuple, frozenset):
            pending += constant
        elif type(constant) is str:
            texts.add(constant)
    return Mentions(frozenset(names), frozenset(texts))


def closure(function: FunctionType) -> dict[str, object]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values


class _Space(NamedTuple):
    """A module or a class, whose members are read as their names turn up."""

    label: str
    members: Mapping[str, Any]
    is_own: bool
    is_whole: bool
    within: frozenset[str]
    done: set[str]


class CodeReader(Keyer):
    """Args:
    vouched: `depends_on` stands for what the code reads, so only the code itself counts.
    """

    def __init__(self, policy: Policy, vouched: bool) -> None:
        super().__init__()
        self.policy = policy
        self.vouched = vouched
        self.variables: dict[str, Any] = {}
        self.names: set[str] = set()
        self.texts: set[str] = set()
        self._parameters: set[str] = set()
        self.libraries: set[str] = set()
        """The installed modules that the code draws on."""
        self.packages: set[str] = set()
        """Installed packages that are the application's own."""
        self.within: frozenset[str] = frozenset()
        """The roles of the objects around the value that is being read."""
        self.held = False
        """That value is held by a framework's object, and not by the application."""
        self._numbers: dict[int, tuple[int, object]] = {}
        self._functions: deque[tuple[FunctionType, frozenset[str]]] = deque()
        self._spaces: dict[int, _Space] = {}

    @property
    def words(self) -> set[str]:
        """All that the code mentions: names, strings and parameters."""
        return self.names | self.texts | self._parameters

    def is_own(self, module: str | None) -> bool:
        return package_of(module) in self.packages or not is_installed(module)

    def adopt(self, module: str | None) -> None:
        """Take the package of something that was handed to the cache as the application's."""
        if not is_foundation(module) and not is_inert_module(module):
            self.packages.add(package_of(module))

    def met_before(self, value: object) -> list[object] | None:
        if known := self._numbers.get(id(value)):
            return tagged("again", known[0])
        self._numbers[id(value)] = len(self._numbers), value
        return None

    def named(self, name: str, value: object, depth: int = 0, *, held: bool = False) -> Any:
        """Flatten a variable or an attribute, and name it if that fails."""
        outer, self.held = self.held, held
        try:
            return None if name in self.policy.ignore_settings else self.flatten(value, depth)
        except Uncacheable as why:
            if self.vouched and why.reason == self.reason and depth:
                return tagged("opaque", class_path(type(value)))
            inner = why.detail.removeprefix("in `")
            detail = f"in `{name}.{inner}" if inner != why.detail else f"in `{name}`, {inner}"
            raise Uncacheable(why.reason, detail) from None
        finally:
            self.held = outer

    def note(self, label: str, flat: object) -> None:
        """Add a variable to the key. Others may have the same name."""
        taken = label in self.variables
        self.variables[f"{label} ({len(self.variables)})" if taken else label] = flat

    def function(self, function: FunctionType, depth: int) -> list[object]:
        module = function.__globals__.get("__name__")  # a decorator copies `__module__`
        if self.held:
            self.adopt(module)
        if self.is_own(module) and not _is_generated(function):
            self._functions.append((function, self.within))
            self.types.update(_returned_by(function))
            # A model is shown a function's name, its docstring and its annotations.
            doc: object = function.__doc__
            if is_installed(module):  # as bytes, so that semantic matching takes it for no task
                doc = str(doc).encode(errors="replace")
            shown = [function.__qualname__, function.__name__, doc, _hints(function)]
            return tagged("function", *shown, self.flatten(function.__code__))
        self.draw_on(module, function.__name__)
        parts = {name: vars(function).get(name) for name in ("__wrapped__", "registry")}
        if framework_of(module) or not (is_foundation(module) or is_inert_module(module)):
            parts |= {} if _is_generated(function) else closure(function)
        held = self.held or framework_of(module) is not None
        flat = {n: self.named(n, v, depth, held=held) for n, v in parts.items() if v is not None}
        return tagged("function", f"{module}:{function.__qualname__}", flat)

    def draw_on(self, module: str | None, name: str) -> None:
        """Something installed may be known to the code under an alias."""
        if not self.held:
            self.libraries.add(module or "")
            self.names.add(name)

    def module(self, module: ModuleType) -> list[object]:
        is_own = self.is_own(module.__name__)
        self._add_space(module, module.__name__, vars(module), is_own)
        if not is_own:
            self.draw_on(module.__name__, module.__name__)
        return tagged("module", module.__name__)

    def kind(self, kind: type) -> object:
        own = [base for base in kind.__mro__ if self.is_own(base.__module__)]
        if not own:
            self.draw_on(kind.__module__, kind.__name__)
        # A library calls the methods that it knows, which the application need not name.
        is_whole = any(
            base.__module__ not in ("builtins", "abc") for base in set(kind.__mro__) - {*own}
        )
        for base in own:
            if id(base) not in self._spaces:
                self._add_space(base, base.__qualname__, _members(base), True, is_whole)
                self.types.update(_classes_in(base))
                if "BaseSettings" in (parent.__name__ for parent in base.__mro__):
                    self.names.update(("environ", "env_file"))
                    self.texts.update(getattr(base, "model_fields", ()))
        return class_path(kind)

    def _add_space(
        self, owner: object, label: str, members: Any, is_own: bool, is_whole: bool = False
    ) -> None:
        if id(owner) not in self._spaces and not (self.vouched and type(owner) is ModuleType):
            self._spaces[id(owner)] = _Space(label, members, is_own, is_whole, self.within, set())

    def catch_up(self) -> None:
        """Read the functions met so far, and the members of modules and classes that they name."""
        outer, progress = self.within, True
        while progress:
            while self._functions:
                function, self.within = self._functions.popleft()
                self._read_function(function)
            progress = False
            for space in list(self._spaces.values()):
                self.within = space.within
                for name in sorted(self._wanted_from(space) - space.done):
                    progress = True
                    space.done.add(name)
                    self._read_member(space, name)
        self.within = outer

    def _read_function(self, function: FunctionType) -> None:
        names, texts = mentions_of(function.__code__)
        self.names |= names
        self.texts |= texts
        self._parameters.update(function.__code__.co_varnames, function.__code__.co_cellvars)
        if self.vouched:
            return
        if found_by := names & _ANY_CODE:
            raise Uncacheable(self.reason, f"{function.__name__} finds code by `{min(found_by)}`")
        scope = function.__globals__
        found = {name: scope[name] for name in sorted(scope.keys() & names)} | closure(function)
        if "_" in names and "_" in vars(builtins):  # where gettext puts its translator
            found.setdefault("_", vars(builtins)["_"])
        defaults = function.__defaults__ or ()
        parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
        found |= dict(zip(reversed(parameters), reversed(defaults), strict=False))
        found |= (function.__kwdefaults__ or {}) | vars(function)
        for name, value in found.items():
            if name not in ("__name__", "__doc__", "__signature__", "__spec__", "__builtins__"):
                self.note(name, self.named(name, value))
        if names & _ANY_GLOBAL:
            self._add_space(scope, scope.get("__name__", ""), scope, True, is_whole=True)
        for module in _importable(names, scope.get("__package__")):
            self.module(module)

    def _wanted_from(self, space: _Space) -> set[str]:
        members = space.members.keys()
        if not space.is_own:
            return members & self.names
        is_class = "(class)" in members
        if space.is_whole or self.names & _ANY_MEMBER:
            return {name for name in members if is_class or name[:2] != "__"}
        wanted = (members & self.names) | (members & self.texts)
        if is_class:  # a template reads constants and properties, and Python calls special methods
            found = space.members.items()
            wanted |= {
                n for n, member in found if n[:2] == "__" or type(member) is not FunctionType
            }
        return wanted

    def _read_member(self, space: _Space, name: str) -> None:
        member = space.members[name]
        if space.is_own and (not self.vouched or type(member) is FunctionType):
            self.note(f"{space.label}.{name}", self.named(name, member, held=name == "(fields)"))
        elif not space.is_own and type(member) is ModuleType:
            self.module(member)
        elif not (
            space.is_own or callable(member) or name[0] == "_" or name in ("path", "modules")
        ):
            with suppress(Uncacheable):  # a library's own setting, such as `openai.base_url`
                self.note(f"{space.label}.{name}", self.named(name, member))


def _importable(names: frozenset[str], package: str | None) -> Iterator[ModuleType]:
    """Yield the modules that an `import` within a function may stand for."""
    levels = range(1, package.count(".") + 2) if package else ()
    for name in sorted(names):
        for path in (name, *(resolve_name("." * level + name, package) for level in levels)):
            if type(module := sys.modules.get(path)) is ModuleType:
                yield module


def _members(kind: type) -> dict[str, object]:
    """Return a class's functions and constants, without what Python keeps on it."""
    members: dict[str, object] = {"(class)": kind.__doc__}
    for name, member in vars(kind).items():
        if isinstance(member, staticmethod | classmethod):
            member = member.__func__
        elif isinstance(member, property):
            member = [member.fget, member.fset]
        elif isinstance(member, cached_property):
            member = member.func
        is_special = name[:2] == "__" or (issubclass(kind, Enum) and name[0] == name[-1] == "_")
        is_field = type(member).__name__.endswith(("_descriptor", "_tuplegetter"))
        is_method = isinstance(member, FunctionType) and not name.startswith("__annotate")
        if is_method or not (is_special or is_field):
            members[name] = member
    return members | {"(fields)": _fields(kind)}


@per_class
def _fields(kind: Any) -> list[object]:
    if is_pydantic(kind):
        own = [name for name in inspect.get_annotations(kind) if name in kind.model_fields]
        return [[name, kind.model_fields[name]] for name in own]
    hints = type_hints(kind)
    if dataclasses.is_dataclass(kind):
        fields = dataclasses.fields(kind)
        return [[f.name, hints.get(f.name), f.default, f.default_factory] for f in fields]
    return [repr(hints), getattr(kind, "_field_defaults", None)]


def _hints(function: FunctionType) -> str:
    try:
        return re.sub(" at 0x[0-9a-f]+", "", repr(function.__annotations__))
    except NameError:  # annotations are worked out late, from Python 3.14 on
        return ""


def _is_generated(function: FunctionType) -> bool:
    """Dataclasses, attrs and named tuples write methods from the fields, which are read."""
    code, module = function.__code__, function.__globals__.get("__name__", "")
    by_library = code.co_filename.startswith("<attrs") or module.startswith("namedtuple_")
    return by_library or code.co_qualname.startswith("__create_fn__")


_classes_in = per_class(classes_in)


def _returned_by(function: FunctionType) -> dict[str, type]:
    try:
        returned = function.__annotations__.get("return")
    except NameError:  # annotations are worked out late, from Python 3.14 on
        return {}
    return classes_in(type_hints(function).get("return") if type(returned) is str else returned)
