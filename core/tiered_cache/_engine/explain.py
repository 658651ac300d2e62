"""Answers "why did this miss?"."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.msgpack import Ext

from .._concurrency.runtime import BLOCKING, drive
from .._errors import Uncacheable
from .._keys.canonical import Keyer
from .._providers.credentials import may_be_secret
from .._storage.stack import Found
from .call import Call
from .engine import Engine
from .lookup import Lookup

_URL_WITH_USER = re.compile(r"[\w+]{1,40}://[^/\s]*@")
_SHOWN = 70
_SCOPE = ("namespace", "version", "tenant", "co_tenant", "sample")


@dataclass(frozen=True)
class Explanation:
    """How the cache sees one request. Print it, or compare it with another by `diff`.

    Attributes:
        key: The key in hex, or None if the request has none.
        reason: Why the request goes uncached, or None.
        parts: All that went into the key. It holds the prompt, but no credential.
        tiers: For each tier: `held`, `absent`, `expired`, `invalidated`, `unreadable` or `down`.
    """

    key: str | None
    reason: str | None
    parts: dict[str, Any] = field(default_factory=dict)
    tiers: dict[str, str] = field(default_factory=dict)

    @property
    def cacheable(self) -> bool:
        return self.reason is None

    @property
    def held_by(self) -> list[str]:
        return [name for name, state in self.tiers.items() if state == "held"]

    def diff(self, other: "Explanation") -> list[str]:
        """Return a line for each place where the two requests differ."""
        return list(_differences("", self.parts, other.parts))

    def __repr__(self) -> str:
        states = ", ".join(f"{name}: {state}" for name, state in self.tiers.items())
        verdict = f"{'Hit' if self.held_by else 'Miss'} ({states})"
        lines = [f"Not cached: {self.reason}" if self.reason else verdict]
        lines += [f"  key = {self.key}"] if self.key else []
        lines += [f"  {path} = {_short(value)}" for path, value in _leaves("", self.parts)]
        return "\n".join(lines)


def explain(engine: Engine, call: Call[Any]) -> Explanation:
    lookup, reason = Lookup(call), None
    try:
        engine.identify(lookup)
    except Uncacheable as why:
        reason = why.detail
    if not hasattr(lookup, "key"):
        return Explanation(None, reason)
    request = lookup.request
    scope = zip(_SCOPE, engine.scope(call.options), strict=True)
    parts = {name: value for name, value in scope if value is not None}
    for name in ("kind", "source", "settings", "input"):
        parts[name] = _readable(getattr(request, name))
    return Explanation(lookup.key.hex(), reason, parts, {} if reason else _states(engine, lookup))


def _states(engine: Engine, lookup: Lookup[Any]) -> dict[str, str]:
    ledger = drive(engine.keeper.current(BLOCKING, fresh=True))
    states = {}

    def judge(found: Found) -> bool:
        state: str = engine.keeper.validity(found.entry, lookup.labels)
        if state == "live":
            state = "held" if engine.revive(lookup, found) else "unreadable"
        states[found.tier] = state
        return False

    for guarded in engine.stack.guarded_tiers:
        drive(engine.stack.read(BLOCKING, [lookup.key], ledger, judge, [guarded], counted=False))
        states.setdefault(guarded.name, "down" if guarded.failing else "absent")
    return states


def _readable(value: Any) -> Any:
    if type(value) is dict:
        return {
            name: _hidden(item) if may_be_secret(str(name)) else _readable(item)
            for name, item in value.items()
        }
    if type(value) is str and _URL_WITH_USER.match(value):
        return _hidden(value)
    if type(value) is list:
        return [_readable(item) for item in value]
    return f"<{bytes(value.data).decode()}>" if type(value) is Ext else value


def _hidden(value: object) -> str:
    """Enough for `diff` to show that two credentials differ."""
    return f"<hidden {hashlib.sha256(Keyer.encode(value)).hexdigest()[:4]}>"


def _children(path: str, value: object) -> dict[str, Any] | None:
    if type(value) is list:
        return {f"{path}[{index}]": item for index, item in enumerate(value)}
    if type(value) is not dict:
        return None
    return {
        (f"{path}.{name}".lstrip(".") if str(name).isidentifier() else f"{path}[{name!r}]"): item
        for name, item in value.items()
    }


def _leaves(path: str, value: object) -> Iterator[tuple[str, object]]:
    children = _children(path, value)
    if children is None or (path.count(".") + path.count("[") >= 2 and children):
        yield path, value
    else:
        for child in children.items():
            yield from _leaves(*child)


def _differences(path: str, ours: object, theirs: object) -> Iterator[str]:
    left, right = _children(path, ours), _children(path, theirs)
    if left is not None and right is not None and type(ours) is type(theirs):
        for name in left | right:
            yield from _differences(name, left.get(name, ...), right.get(name, ...))
        if left.keys() == right.keys() and list(left) != list(right):
            yield f"{path}: the same keys in another order"
    elif type(ours) is str and type(theirs) is str and ours != theirs:
        shared = len(os.path.commonprefix([ours, theirs]))  # noqa: RUF071
        start = shared - 20 if shared > 40 else 0
        where = f"{path} from character {start}" if start else path
        yield f"{where}: {_short(ours[start:])} != {_short(theirs[start:])}"
    elif repr(ours) != repr(theirs):
        yield f"{path}: {_short(ours)} != {_short(theirs)}"


def _short(value: object) -> str:
    text = "(unset)" if value is ... else repr(value)  # repr keeps control codes off a terminal
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."
