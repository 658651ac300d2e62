"""Tells at C speed that a model is as it was, so that it need not be read again."""

import sys
import weakref
from collections.abc import Callable
from enum import Enum
from functools import partial
from operator import is_
from types import FunctionType, ModuleType
from typing import Any, TypeVar

from .._providers.clients import Ambient, Search, read_known, state_of
from .._storage.flatten import SCALARS
from .canonical import is_stock
from .classes import attributes
from .models import PASSED_ON, facts_of, may_be_client

T = TypeVar("T")

_MOST_MODELS = 256
_DEEPEST = 8


class _Snapshot:
    """Copies of all the dicts and lists that a model's settings were read from."""

    def __init__(self, model: object, terms: object) -> None:
        self.terms = terms
        self.reading: Any = None
        self._imports = len(sys.modules)  # an SDK that is imported later has globals too
        self._model = weakref.ref(model, partial(_snapshots.pop, id(model)))
        state, facts = attributes(model), facts_of(type(model))
        self._live: list[Any] = []
        self._copies: list[Any] = []
        self._state = dict(state)
        self.is_whole = all(
            self._watch(item, 0, is_sorted=name in PASSED_ON and facts.inherits(name))
            for name, item in state.items()
            if not facts[name] or name.endswith(("client", "credentials"))
        )
        if self.is_whole and facts.sdks:
            self._copy(Ambient(facts.sdks, state.values()).state())
        if not self.is_whole:
            self._state, self._live, self._copies = {}, [], []

    def _watch(self, value: Any, depth: int, is_sorted: bool = False) -> bool:
        """Return False for a value that could change unseen."""
        kind = type(value)
        if depth and kind in (bool, int, float):  # `==` takes 1 for True
            return False
        if kind in SCALARS or isinstance(value, Enum) or (kind is FunctionType and is_stock(value)):
            return True
        if isinstance(value, ModuleType) or (kind is tuple and not value):
            return True
        if (
            kind is dict and len(value) > 1 and not is_sorted
        ):  # its order counts, which `==` ignores
            return False
        is_container = kind is dict or kind is list
        parts = [value] if is_container else _state_of(value)
        self._copy(parts)
        if is_container and depth < _DEEPEST:
            items = value.values() if kind is dict else value
            return all(self._watch(item, depth + 1) for item in items)
        return bool(parts) and not is_container

    def _copy(self, parts: list[Any]) -> None:
        known = set(map(id, self._live))
        new = {id(part): part for part in parts if id(part) not in known}.values()
        self._live += new
        self._copies += [part.copy() for part in new]

    def holds_for(self, model: object) -> bool:
        state, known = attributes(model), self._state
        try:
            same = all(map(is_, state.values(), known.values())) and state == known
            return same and self._live == self._copies and self._imports == len(sys.modules)
        except Exception:  # a new value's own `==`, such as an array's
            return False


def _state_of(value: object) -> list[Any]:
    """Return the dicts and lists that a client is read from, or none if that is not all of it."""
    if read_known(value) or not may_be_client(type(value)):
        return state_of(value)
    search = Search(value)
    is_plain = search.is_client and not (search.code or search.found.hooks or search.unread)
    return (is_plain and search.state) or []


# A plain dict with no lock, since the garbage collector removes from it at any moment.
_snapshots: dict[int, _Snapshot] = {}


def remembered(model: object, terms: object, read: Callable[[], T]) -> T:
    """Return what `read` makes of a model, or made of it before on the same terms."""
    known = _snapshots.get(id(model))
    if known and not known.is_whole:
        return read()
    if known and known.terms is terms and known.holds_for(model):
        return known.reading  # type: ignore[no-any-return]
    try:
        snapshot = _Snapshot(model, terms)  # first, so that a change meanwhile is seen next time
    except (TypeError, RuntimeError):  # it takes no weak reference, or a thread is changing it
        return read()
    reading = snapshot.reading = read()
    if len(_snapshots) >= _MOST_MODELS:
        _snapshots.clear()
    if reading.reads_files:  # type: ignore[attr-defined]
        return reading
    if not snapshot.is_whole or snapshot.holds_for(model):
        _snapshots[id(model)] = snapshot
    return reading
