"""What an object holds, and what sort of thing its class makes."""

import re
import sys
from typing import Any

from .._origins import OURS, is_installed, package_of, words
from .._storage.flatten import SCALARS, per_class
from .frameworks import Framework, Role, frameworks

# Their decorators leave a result as it is, and so do their objects of the sorts below.
_INERT_PACKAGES = OURS | words(
    """logging loguru structlog opentelemetry prometheus_client langsmith langfuse sentry_sdk rich
    tqdm backoff llama_index_instrumentation tenacity fsspec"""
)
_INERT_SORTS = re.compile(
    ".*(Logger|Handler|Tracer|Meter|Provider|Counter|Histogram|Gauge|Summary|Console|Client"
    "|Langfuse|Retrying|Dispatcher|FileSystem).*"
)
_INERT_CLASSES = words(
    """_thread:lock _thread:RLock threading:Semaphore threading:Condition threading:Barrier
    asyncio.locks:Lock asyncio.locks:Semaphore concurrent.futures.thread:ThreadPoolExecutor
    _abc:_abc_data pydantic_core._pydantic_core:PydanticUndefinedType dataclasses:_MISSING_TYPE"""
)


def attributes(thing: object) -> dict[str, Any]:
    """Return an object's state, wherever Python or pydantic keeps it."""
    state: dict[str, Any] = getattr(thing, "__dict__", {})
    for slot in slots_of(type(thing)):
        value = getattr(thing, slot, None)
        if value is not None:
            state = state | (value if slot.startswith("__pydantic") else {slot: value})
    return state


def public_settings(thing: object) -> dict[str, Any]:
    """Return what can be read of an object whose insides are another library's affair."""
    return {n: v for n, v in attributes(thing).items() if type(v) in SCALARS and n[0] != "_"}


@per_class
def slots_of(kind: type) -> list[str]:
    names = []
    for base in kind.__mro__:
        declared = vars(base).get("__slots__", ())
        for name in [declared] if type(declared) is str else declared:
            is_private = name.startswith("__") and not name.endswith("__")
            names.append(f"_{base.__name__.lstrip('_')}{name}" if is_private else name)
    return [n for n in names if n not in ("__dict__", "__weakref__", "__pydantic_fields_set__")]


@per_class
def framework_of(module: str | None) -> Framework | None:
    """A user's `langchain_helpers.py` belongs to none, whatever its name."""
    package = package_of(module)
    if not is_installed(module) or package in OURS:
        return None
    return next((f for f in frameworks() if any(name in package for name in f.packages)), None)


def is_foundation(module: str | None) -> bool:
    """Say whether a module is of Python, pydantic, a framework or this package."""
    package = package_of(module)
    known = package in sys.stdlib_module_names or package in OURS | {
        "pydantic",
        "typing_extensions",
    }
    return framework_of(module) is not None or (known and is_installed(module))


@per_class
def framework_behind(kind: type) -> Framework | None:
    return next(filter(None, (framework_of(base.__module__) for base in kind.__mro__)), None)


@per_class
def role_of(kind: type) -> Role | None:
    framework = framework_behind(kind)
    bases = {base.__name__ for base in kind.__mro__ if framework_of(base.__module__)}
    roles = framework.roles.items() if framework else ()
    return next((role for name, role in roles if name in bases), None)


@per_class
def own_bases(kind: type) -> list[type]:
    """Return the classes that a user wrote on top of a framework's."""
    return [base for base in kind.__mro__ if not is_foundation(base.__module__)]


def is_inert_module(module: str | None) -> bool:
    return package_of(module) in _INERT_PACKAGES and is_installed(module)


@per_class
def is_inert(kind: type) -> bool:
    if role_of(kind) is not None:
        return role_of(kind) == "listener" and is_installed(kind.__module__)
    paths = {f"{base.__module__}:{base.__name__}" for base in kind.__mro__}
    is_ours = package_of(kind.__module__) in OURS
    is_of_a_sort = is_inert_module(kind.__module__) and _INERT_SORTS.fullmatch(kind.__name__)
    return bool(is_ours or is_of_a_sort) or not paths.isdisjoint(_INERT_CLASSES)
