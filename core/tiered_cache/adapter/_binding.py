"""Ties a cached object to its cache."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, TypeVar

from .. import _checks
from .._cache import Cache, engine_of
from .._concurrency.runtime import ASYNCIO, BLOCKING, Runtime, as_async, drive
from .._engine.call import Call
from .._engine.explain import Explanation, explain
from .._errors import ConfigurationError
from .._keys.dependencies import Dependencies
from .._keys.frameworks import ambient_options, frameworks
from .._keys.recast import BINDING
from .._options import Options
from . import _streams
from ._streams import StreamCall

T = TypeVar("T")
C = TypeVar("C")


class Binding:
    """A cache, and the name and options that were given to `cached`."""

    def __init__(
        self, cache: Any, name: str | None = None, depends_on: object = None, **defaults: Any
    ) -> None:
        core = getattr(cache, "core", cache)
        if not isinstance(core, Cache):
            raise ConfigurationError(
                f"cache must be a Cache or a TieredCache; got a {type(cache).__name__}."
            )
        frameworks()  # so that they carry options from now on
        self.cache = core
        self.engine = engine_of(core)
        self.name = None if name is None else _checks.label("name", name)
        self.dependencies = Dependencies.of(depends_on)
        self._defaults = Options().merged(defaults) if defaults else None

    def options(self) -> Options:
        """Return the options of a call in the present block and run."""
        return self.over_defaults(ambient_options())

    def over_defaults(self, chosen: Options) -> Options:
        return chosen.over(self._defaults) if self._defaults else chosen

    def require_name_and_ttl(self, what: str) -> None:
        own_ttl = self._defaults and self._defaults.ttl
        has_ttl = own_ttl or self.engine.settings.has_own_ttl
        if self.name is None or not has_ttl:
            raise ConfigurationError(
                f"A {what} may fetch data that changes, so it needs a name and a "
                'lifetime: cached(..., name="support-docs", ttl=3600).'
            )

    def run(self, call: Call[T], compute: Callable[[], T]) -> T:
        return drive(self.engine.run(BLOCKING, call, as_async(compute)))

    async def arun(self, call: Call[T], compute: Callable[[], Awaitable[T]]) -> T:
        return await self.engine.run(ASYNCIO, call, compute)

    def stream(self, call: StreamCall[T, C], source: Callable[[], Iterable[C]]) -> Iterator[C]:
        return _streams.stream(self.engine, call, source)

    def astream(self, call: StreamCall[T, C], source: Callable[[], Any]) -> AsyncIterator[C]:
        return _streams.astream(self.engine, call, source)

    async def open_stream(self, rt: Runtime, call: StreamCall[T, C], *how: Any) -> tuple[T, Any]:
        return await _streams.open_stream(self.engine, rt, call, *how)

    def explain(self, call: Call[Any]) -> Explanation:
        return explain(self.engine, call)

    def __deepcopy__(self, memo: Mapping[int, object]) -> "Binding":
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Without its `depends_on`, a copy could give a wrong answer, so it then caches nothing."""
        import pickle

        try:
            pickle.dumps(self.dependencies)
        except Exception:
            line = "A pickled copy caches nothing, because `depends_on` cannot be pickled."
            self.engine.events.say(logging.WARNING, line)
            return vars(_unbound(line)) | {"engine": None}
        return vars(self) | {"engine": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        frameworks()
        vars(self).update(state, engine=engine_of(state["cache"]))


@cache
def _unbound(why: str) -> Binding:
    binding = Binding(Cache())
    binding._defaults = Options().doubting("unbound", why.rstrip("."))
    return binding


def binding_of(thing: object) -> Binding:
    why = "it was built from the class of a cached object. Pass it to cached(...) as well"
    return vars(thing).get(BINDING) or _unbound(why)
