"""Finds the endpoint, headers, credentials and settings of any library's client."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from pathlib import PurePath
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any
from uuid import UUID

from ..._origins import is_installed, package_of, words
from ..._storage.flatten import SCALARS, per_class
from ..credentials import is_credential
from .client import Client
from .known import is_applications, read_known, state_of

_ADDRESS = re.compile(r"(.*_)?(url|uri|endpoint|host|dsn|address|api_base|connection_string)s?")
_SECRET = re.compile(r"(.*_)?(token|secret|auth)")
_RENEWAL = re.compile("expir|refreshing")
# How a request travels, what the SDK says of itself, and what it notes of past calls.
_NEUTRAL = re.compile(
    r"(.*_)?(timeout|retry|retries|backoff|logger|telemetry|mtls|ssl|cert|proxies)(_.*)?"
    r"|version|(sdk|gen|openapi_doc)_version|user_agent|platform|client_name|idempotency_header"
    r"|.*_(supplied|overridden)|(.*_)?universe_domain(_.*)?|default_host|always_use_jwt_access"
    r"|wrapped_methods|stubs|last_(inputs?|request|response)|available_models|.*expir.*"
    r"|deprecat.*"
)
# Beneath an SDK, these libraries only carry what they are given.
_CARRIERS = words("aiohttp anyio grpc httpcore httpx httpx2 requests urllib3")
_CARRIED = re.compile(r"(default_)?(headers|params|auth)|base_url|credentials|hooks")
_IDLE = words("logging loguru opentelemetry structlog tenacity")
_MOST_VALUES, _GLANCE_DEPTH = 2000, 4
_UNSET = object()


class Search:
    """One walk through all that an object holds.

    Attributes:
        found: The headers and the credentials.
        places: Each address.
        urls: Each URL under a name that does not say it is an address.
        details: Each other value that is not a default, with the name that it was found under.
        code: The application's functions and objects, which the client may call.
        unread: The name of something that could not be read.
        state: The dicts and lists that were read, or None if a change need not show in them.
    """

    def __init__(self, root: object, skip: Callable[[type], object] = lambda kind: None) -> None:
        self.found = Client()
        self.places: set[str] = set()
        self.urls: set[str] = set()
        self.details: set[tuple[str, str, str]] = set()
        self.code: list[object] = []
        self.unread: str | None = None
        self.state: list[Any] | None = []
        self._has_http = False
        self._defaults: dict[str, object] = {}
        self._renewed: set[str] = set()
        self._seen = {id(root): root}
        self._pending: list[tuple[str, str, Any, object]] = []
        self._depth = count = 0
        self._open("", root)
        while self._pending and count < _MOST_VALUES:
            level, self._pending = self._pending, []
            count, self._depth = count + len(level), self._depth + 1
            for owner, name, value, default in level[:_MOST_VALUES]:
                if not skip(type(value)):
                    self._visit(owner, name, value, default)
        if count >= _MOST_VALUES:
            self.unread = "all that it holds"
        # A token that the client renews stands for the key that it was fetched with.
        self.found.secrets = self.found.secrets or self._renewed

    @property
    def is_client(self) -> bool:
        return bool(self.places or self._has_http or self.found.secrets)

    def whole(self) -> Client:
        details = {"details": sorted(self.details)} if self.details else {}
        return Client(" ".join(sorted(self.places)), details, hooks=self.code).add(self.found)

    def _visit(self, owner: str, name: str, value: Any, default: object) -> None:
        kind, role = type(value), _role_of(name)
        if role == "neutral":
            return
        if kind.__name__ in ("SecretStr", "SecretBytes"):
            self.found.add_secret(value)
        elif role == "secret" and kind not in (bool, int, float, dict, list):
            self._add_secret(owner, value)
        elif role == "headers" and isinstance(value, Mapping) and _is_flat(value):
            self.found.add_headers(value)
            self._has_http = True
            self._watch(value if kind is dict else None)
        elif kind.__name__ == "URL" or (kind is str and role == "address"):
            self.places |= {self.found.add_address(str(value))} - {""}
        elif kind in SCALARS or isinstance(value, Enum | PurePath | Decimal | UUID):
            # Without a default to go by, an empty value is taken to be one.
            is_empty = value is None or value is False or value == ""
            if not (value == default if default is not _UNSET else is_empty):
                self.details.add((owner, name, repr(value)))
                if kind is str and value.startswith(("http://", "https://")):
                    self.urls.add(self.found.add_address(value))
                self.found.settings |= {name: value} if name == "port" else {}
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            self._open(f"{owner}.{name}", value, name)

    def _add_secret(self, owner: str, value: Any) -> None:
        is_whole = type(value) in SCALARS or callable(value)
        if is_whole or type(value).__module__.startswith("google."):
            self.found.add_secret(value)
            self._watch(getattr(value, "__dict__", {}))
        elif type(value) is tuple:
            self.found.add_secret(repr(value))
        else:  # an object that holds a key may hold the endpoint as well
            self._visit(owner, "", value, _UNSET)

    def _open(self, path: str, value: Any, name: str = "") -> None:
        kind = type(value)
        package = package_of(kind.__module__)
        if isinstance(value, Mapping):
            self._watch(value if kind is dict else None)
            for key, item in [*value.items()][:_MOST_VALUES]:
                # Each of several sets of headers is still a set of headers.
                inner = name if "headers" in name and isinstance(item, Mapping) else str(key)
                self._pending.append((path, inner, item, _UNSET))
        elif kind in (list, tuple, set, frozenset):
            self._watch(value if kind in (list, set) else {})
            items = sorted(value, key=repr) if kind in (set, frozenset) else value[:_MOST_VALUES]
            self._pending += [(f"{path}[{i}]", name, item, _UNSET) for i, item in enumerate(items)]
        elif isinstance(value, ModuleType | type):
            self.code += [value] if isinstance(value, type) and is_applications(value) else []
        elif path and is_applications(value if kind is FunctionType else kind):
            self.code.append(value)
        elif kind in (FunctionType, MethodType, partial):
            self._pending += [(path, n, item, _UNSET) for n, item in _bound_in(value).items()]
        elif package != "requests" and (known := read_known(value)):
            self._add_known(path, value, known)
        elif package not in _IDLE and (
            package not in sys.stdlib_module_names or kind.__name__ == "SimpleNamespace"
        ):
            self._add_attributes(value, name)

    def _add_known(self, path: str, value: object, known: Client) -> None:
        self._has_http = True
        self.found.add(known)
        if known.place:
            self.places.add(known.place)
        elif known.settings and known.file is None and "query" not in known.settings:
            self.places.add(repr(known.settings))  # a database
        self.details.update((path, name, repr(item)) for name, item in known.settings.items())
        if known.file is not None:
            self.unread = "a local database"
        for part in state_of(value) or [None]:
            self._watch(part)

    def _add_attributes(self, value: Any, name: str) -> None:
        kind = type(value)
        parts = [getattr(value, n, None) for n in _STATE if n == "__dict__" or hasattr(kind, n)]
        slots, defaults, is_carrier = _facts_of(kind)
        if parts[0] is None and not slots and not is_carrier:
            self.unread = f"`{name}`, a {kind.__name__}"
        state = {slot: getattr(value, slot, None) for slot in slots}
        self._watch(None if slots else {})
        for part in filter(lambda part: part is not None, parts):
            self._watch(part)
            state |= part or {}
        self._has_http |= is_carrier and kind.__name__.endswith("Session")
        defaults = self._defaults = self._defaults | defaults  # a client hands them to its parts
        renews = any(_RENEWAL.search(attribute) for attribute in state)
        for attribute, item in state.items():
            bare = attribute.lstrip("_")
            if renews and bare in ("token", "access_token") and type(item) is str:
                self._renewed.add(item)
            elif not attribute.endswith("__") and (not is_carrier or _CARRIED.fullmatch(bare)):
                self._pending.append((kind.__name__, bare, item, defaults.get(bare, _UNSET)))

    def _watch(self, part: Any) -> None:
        if part is None:
            self.state = None
        elif self.state is not None:
            self.state.append(part)


class _Glance(Search):
    """Stays out of lists and deep parts. A store's documents are there, with URLs of their own."""

    def _open(self, path: str, value: Any, name: str = "") -> None:
        if self._depth >= _GLANCE_DEPTH or (path and callable(value)):
            return
        if type(value) is dict or read_known(value):
            super()._open(path, value, name)
        elif hasattr(value, "__dict__") and not isinstance(value, ModuleType):
            self._add_attributes(value, name)


_STATE = ("__dict__", "__pydantic_private__", "__pydantic_extra__")


@lru_cache(maxsize=4096)
def _role_of(name: str) -> str | None:
    name = name.lstrip("_").lower()
    if is_credential(name) or _SECRET.fullmatch(name):
        return "secret"
    if _NEUTRAL.fullmatch(name):
        return "neutral"
    return "headers" if "headers" in name else "address" if _ADDRESS.fullmatch(name) else None


def _is_flat(headers: Mapping[Any, Any]) -> bool:
    return all(type(n) is str and not isinstance(v, Mapping) for n, v in headers.items())


def _bound_in(code: Any) -> dict[str, object]:
    """Return what a library's function was given when it was made."""
    if type(code) is partial:
        return {"func": code.func, "args": code.args, **code.keywords}
    if type(code) is MethodType:
        return {"self": code.__self__}
    values = {}
    for name, cell in zip(code.__code__.co_freevars, code.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values


@per_class
def _facts_of(kind: type) -> tuple[list[str], dict[str, object], bool]:
    """Return a class's slots, its constructor's plain defaults, and whether it only carries."""
    members = (item for base in kind.__mro__ for item in vars(base).items())
    slots = [n for n, m in members if type(m) is MemberDescriptorType and not n.endswith("__")]
    defaults = {}
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(kind).parameters.values()
        defaults = {p.name: p.default for p in parameters if type(p.default) in SCALARS}
    modules = [base.__module__ for base in kind.__mro__ if "auth" not in base.__name__.lower()]
    is_carrier = any(package_of(m) in _CARRIERS and is_installed(m) for m in modules)
    return slots, defaults, is_carrier


def find_client(root: object, skip: Callable[[type], object] = lambda kind: None) -> Client | None:
    """Return the addresses that an object calls, with its headers and keys. None without one."""
    search = _Glance(root, skip)
    search.found.place = " ".join(sorted(search.places))
    return search.found if search.places else None
