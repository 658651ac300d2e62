"""Makes a cached copy of an object, as an instance of a subclass of its own class.

A subclass keeps `isinstance`, attributes, copying and each provider's own helpers, which a
wrapper would break.
"""

import copy
import types
import weakref
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar

from .._storage.flatten import is_pydantic, per_class
from .classes import slots_of

T = TypeVar("T")

BINDING = "_tiered_cache"
_PYDANTIC_SLOTS = ("__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
# Stand-ins that were made for pickling. Their end would close what the original uses.
_never_end: list[object] = []


class Recast:
    """The base of the mixins that hold the caching methods."""

    __slots__ = ()

    @classmethod
    def extend(cls, kind: type) -> None:
        """Add to the new subclass what depends on the original class."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        mixin, kind = type(self).__bases__
        state = dict(vars(self))  # pickling may delete from these dicts
        binding, slots = state.pop(BINDING, None), {n: state.pop(n, None) for n in _slots(kind)}
        original = _view(self, kind, state)
        for name, value in slots.items():
            object.__setattr__(original, name, value)
        if private := getattr(self, "__pydantic_private__", None):
            object.__setattr__(original, "__pydantic_private__", dict(private))
        if hasattr(kind, "__del__"):
            _never_end.append(original)
        return _restore, (original, mixin, binding)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def original_class(kind: type) -> type:
    return kind.__bases__[1] if issubclass(kind, Recast) else kind


def plain(thing: Any) -> Any:
    """Return the uncached object. It shares the cached one's state, so changes reach both.

    Its methods call each other without coming back through the cache.
    """
    if not isinstance(thing, Recast):
        return thing
    return _view(thing, _harmless(original_class(type(thing))), vars(thing))


def harmless_copy(thing: T) -> T:
    """Return a shallow copy whose end closes nothing that the original still uses."""
    kind = _harmless(original_class(type(thing)))
    state = vars(thing) | {n: getattr(thing, n) for n in _slots(kind) if hasattr(thing, n)}
    twin = _view(thing, kind, state)
    for slot in _PYDANTIC_SLOTS if is_pydantic(kind) else ():
        object.__setattr__(twin, slot, copy.copy(getattr(thing, slot)))
    if hasattr(kind, "__del__"):
        _keep_alive(thing, twin)
    return twin  # type: ignore[no-any-return]


def recast(thing: T, mixin: type[Recast], binding: object = None) -> T:
    """Return a shallow copy with the mixin's methods, and with `binding` in its `BINDING`."""
    return _restore(harmless_copy(thing), mixin, binding, thing)  # type: ignore[no-any-return]


def _restore(twin: Any, mixin: type[Recast], binding: object, original: object = None) -> Any:
    twin, original = (harmless_copy(twin), twin) if original is None else (twin, original)
    if binding is not None:
        vars(twin)[BINDING] = binding
    made = _view(twin, _subclass(original_class(type(twin)), mixin), vars(twin))
    if hasattr(type(made), "__del__"):
        _keep_alive(original, made)
    return made


def _keep_alive(original: object, twin: object) -> None:
    """The original closes what both hold when it ends, so it must outlast its copy."""
    weakref.finalize(twin, id, original).atexit = False


def _view(thing: object, kind: type, state: dict[str, Any]) -> Any:
    view: Any = object.__new__(kind)
    object.__setattr__(view, "__dict__", state)
    if is_pydantic(kind):
        for slot in _PYDANTIC_SLOTS:
            object.__setattr__(view, slot, getattr(thing, slot))
    return view


def _slots(kind: type) -> list[str]:
    return [name for name in slots_of(kind) if name not in _PYDANTIC_SLOTS]


@per_class
def _harmless(kind: type) -> type:
    return _subclass(kind, Recast) if hasattr(kind, "__del__") or _slots(kind) else kind


@per_class
def _subclass(kind: type, mixin: type[Recast]) -> type:
    # The same name, so that traces and serialised forms name the real model.
    body: dict[str, Any] = {
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        "__doc__": kind.__doc__,
    }
    if hasattr(kind, "__del__"):
        body["__del__"] = lambda self: None
    made = types.new_class(kind.__name__, (mixin, kind), exec_body=lambda space: space.update(body))
    for slot in _slots(kind):  # its value moves to the dict that all views share
        type.__setattr__(made, slot, None)
    mixin.extend(made)
    return made
