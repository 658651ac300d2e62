"""The public face of the core."""

import functools
import inspect
import logging
import os
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast, overload

from . import _checks
from ._admin import upkeep
from ._admin.warming import Preload, run_ahead
from ._concurrency.runtime import ASYNCIO, BLOCKING, as_async, drive
from ._concurrency.workers import Workers
from ._configuration import Lifetime, Resilience, Settings, keywords_from_environment
from ._engine.call import Call
from ._engine.engine import Engine
from ._engine.explain import Explanation, explain
from ._errors import ConfigurationError
from ._events import Events, Listener
from ._functions.calls import FunctionCall, Memoized, MemoizedCall
from ._keys.frameworks import ambient_options
from ._keys.recast import BINDING
from ._metrics.savings import Prices
from ._metrics.stats import Stats, Tally
from ._options import Options
from ._policy import Policy
from ._storage.codec import classes_in, type_hints
from ._storage.encryption import Secret, seals_for
from .tiers import DiskTier, GCSTier, MemoryTier, RedisTier, Tier

if TYPE_CHECKING:
    from .semantic import Semantic

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

DEFAULT_TTL = timedelta(days=7)
_MAX_NAMESPACE_BYTES = 128


class Cache:
    """Caches replies in memory, then on disk, in Redis and in Google Cloud Storage.

    Args:
        disk: The path of a SQLite file, or a `DiskTier`.
        redis: A URL, a ready client, or a `RedisTier`.
        gcs: A `gs://` URL, a ready `Bucket`, or a `GCSTier`.
        tiers: Exactly these tiers, fastest first, in place of the above and of memory.
        namespace: Caches in different namespaces share nothing.
        version: Part of every key. Change it to start afresh.
        ttl: How long an answer lives. None is for ever. A function gets the request and reply.
        secret: Encrypts and authenticates what is stored. To rotate, list the newest first.
        require_tenant: Whether a request without a tenant goes to the model uncached. By
            default it does once a tenant has been named.
        semantic: Turns on the matching of paraphrases.
        policy: What is cached.
        resilience: What happens when something is slow or down.
        prices: For `stats`: each model's dollars for a million input and output tokens.
        listeners: Functions that get every `Event`. They run inline, so keep them quick.
        clock: Returns the time in seconds since 1970.
    """

    def __init__(
        self,
        *,
        disk: str | os.PathLike[str] | DiskTier | None = None,
        redis: Any = None,
        gcs: Any = None,
        tiers: Sequence[Tier] | None = None,
        namespace: str = "default",
        version: str | None = None,
        ttl: Lifetime = DEFAULT_TTL,
        secret: Secret | None = None,
        require_tenant: bool | None = None,
        semantic: "Semantic | None" = None,
        policy: Policy | None = None,
        resilience: Resilience | None = None,
        prices: Prices | None = None,
        listeners: Sequence[Listener] = (),
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._keywords = {name: value for name, value in locals().items() if name != "self"}
        settings = Settings(
            namespace=_checks.label("namespace", namespace),
            version=None if version is None else _checks.label("version", version),
            ttl=ttl if callable(ttl) else _checks.lifetime("ttl", ttl),
            require_tenant=None
            if require_tenant is None
            else _checks.instance("require_tenant", require_tenant, bool),
            policy=_checks.instance("policy", policy or Policy(), Policy),
            resilience=_checks.instance("resilience", resilience or Resilience(), Resilience),
            clock=clock,
            has_own_ttl=ttl is not DEFAULT_TTL,
        )
        if len(settings.namespace.encode()) > _MAX_NAMESPACE_BYTES:
            raise ConfigurationError(f"namespace must be at most {_MAX_NAMESPACE_BYTES} bytes.")
        for listener in listeners if isinstance(listeners, list | tuple) else [...]:
            _checks.plain_function("Each item of the list `listeners`", listener)
        seals = seals_for(secret, settings.namespace)
        self.tiers = _choose_tiers(tiers, disk, redis, gcs)
        self._tally = Tally([tier.name for tier in self.tiers], prices)
        self._engine = Engine(self.tiers, settings, seals, Events([self._tally, *listeners]))
        if semantic is not None:
            from .semantic import matcher_for

            self._engine.matcher = matcher_for(semantic, self._engine)
        self._workers = Workers("upkeep", 8)

    @classmethod
    def from_env(cls, **keywords: Any) -> Self:
        """Build a cache from `TIERED_CACHE_*` variables. Keywords given here win."""
        return cls(**keywords_from_environment() | keywords)

    def get_or_compute(
        self, request: object, compute: Callable[[], T], *, returns: object = None, **options: Any
    ) -> T:
        """Return the stored answer to `request`, or call `compute()` and store its result.

        Args:
            request: JSON-like data that holds all that can change the result.
            returns: The result's type, if it holds your own models, dataclasses or enums.
            options: As for `tiered_cache.options`.
        """
        _checks.plain_function("compute", compute)
        call = _plain_call(request, returns, options)
        return cast(T, drive(self._engine.run(BLOCKING, call, as_async(compute))))

    async def aget_or_compute(
        self,
        request: object,
        compute: Callable[[], Awaitable[T] | T],
        *,
        returns: object = None,
        **options: Any,
    ) -> T:
        """Like `get_or_compute`, and awaits what `compute()` returns."""

        async def computed() -> Any:
            result = compute()
            return await result if inspect.isawaitable(result) else result

        call = _plain_call(request, returns, options)
        return cast(T, await self._engine.run(ASYNCIO, call, computed))

    @overload
    def memoize(self, function: F, /) -> F: ...
    @overload
    def memoize(
        self, /, *, name: str | None = None, depends_on: object = ..., **options: Any
    ) -> Callable[[F], F]: ...
    def memoize(
        self,
        function: Any = None,
        /,
        *,
        name: str | None = None,
        depends_on: object = None,
        **options: Any,
    ) -> Any:
        """Cache a plain or async function by its arguments, its code and what that code reads.

        Args:
            name: Sets it apart from equal functions. With `depends_on`, it stands for the code.
            depends_on: Plain data, or a function that returns it. It stands for all that the
                function reads besides its arguments.
            options: As for `tiered_cache.options`.
        """
        defaults = Options().merged(options)
        if function is None:
            return functools.partial(self.memoize, name=name, depends_on=depends_on, **options)
        memoized = Memoized(function, name and _checks.label("name", name), depends_on)
        returns = classes_in(type_hints(function).get("return"))

        def call_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call[Any]:
            arguments = memoized.arguments(args, kwargs)
            return MemoizedCall(memoized, arguments, ambient_options().over(defaults), returns)

        def blocking(*args: Any, **kwargs: Any) -> Any:
            compute = as_async(functools.partial(function, *args, **kwargs))
            return drive(self._engine.run(BLOCKING, call_of(args, kwargs), compute))

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            compute = functools.partial(function, *args, **kwargs)
            return await self._engine.run(ASYNCIO, call_of(args, kwargs), compute)

        is_async = inspect.iscoroutinefunction(function)
        wrapper = functools.wraps(function)(awaiting if is_async else blocking)
        setattr(wrapper, BINDING, memoized)
        return wrapper

    def explain(self, request: object, *, returns: object = None, **options: Any) -> Explanation:
        """Say how `get_or_compute` would treat a request, without computing or storing."""
        return explain(self._engine, _plain_call(request, returns, options))

    def invalidate(
        self,
        *,
        tag: str | Collection[str] | None = None,
        tenant: str | None = None,
        key: str | None = None,
        wait: bool = False,
    ) -> None:
        """End the answers with a tag, those of a tenant, or those with a tag within a tenant.

        Args:
            tag: One tag, or many for the price of one.
            key: Ends one answer instead: the `key` of its `Explanation`.
            wait: Return only when every other instance has seen it.

        Raises:
            InvalidationError: It could not be made durable.
        """
        self._invalidate(upkeep.labels_for(tag, tenant, key), wait)

    def clear(self, *, wait: bool = False) -> None:
        """End every answer in this namespace. `purge` then frees their space."""
        self._invalidate(None, wait)

    def purge(
        self, *, tenant: str | None = None, progress: Callable[[int], object] = lambda _: None
    ) -> int:
        """Erase a tenant's entries from every tier, or else those expired or invalidated.

        Returns how many were erased. `progress` gets the size of each batch that is read.
        """
        labels = [] if tenant is None else upkeep.labels_for(None, tenant, None)
        self._invalidate(labels, wait=bool(labels))  # also proves that the ledger is current
        return upkeep.purge(self._engine, labels[0] if labels else None, progress)

    def _invalidate(self, labels: list[int] | None, wait: bool) -> None:
        self._engine.keeper.invalidate(labels)
        if wait:
            time.sleep(self._engine.keeper.spread_seconds)

    def warm(self, *, seconds: float | timedelta | None = 5, limit: int | None = 1000) -> int:
        """Copy stored answers to the faster tiers, the fleet's hottest first. Return how many.

        It returns within `seconds` and passes over a sick tier, so it is safe at start-up.
        """
        preload = Preload(self._engine, seconds, limit)
        return drive(preload.within_budget(BLOCKING, self._workers))

    def run_ahead(
        self, function: Callable[[T], object], inputs: Iterable[T], *, concurrency: int = 4
    ) -> list[tuple[T, Exception]]:
        """Call a cached function, such as `model.invoke`, on each input. Return what failed."""
        return drive(run_ahead(BLOCKING, self._engine.events, function, inputs, concurrency))

    def stats(self) -> Stats:
        """Return what this object has done so far."""
        guarded_tiers = self._engine.stack.guarded_tiers
        return self._tally.snapshot(
            {guarded.name: guarded.breaker.state for guarded in guarded_tiers}
        )

    def close(self) -> None:
        """Close the connections that the tiers opened. No answer is left to flush."""
        self._engine.popularity.close()
        for guarded in self._engine.stack.guarded_tiers:
            guarded.breaker.reset()
            guarded.tier.close()

    async def ainvalidate(self, **what: Any) -> None:
        await self._off_the_loop(self.invalidate, **what)

    async def aclear(self, *, wait: bool = False) -> None:
        await self._off_the_loop(self.clear, wait=wait)

    async def apurge(self, *, tenant: str | None = None) -> int:
        return await self._off_the_loop(self.purge, tenant=tenant)

    async def awarm(
        self, *, seconds: float | timedelta | None = 5, limit: int | None = 1000
    ) -> int:
        preload = Preload(self._engine, seconds, limit)
        return await preload.within_budget(ASYNCIO, self._workers)

    async def arun_ahead(
        self, function: Callable[[T], object], inputs: Iterable[T], *, concurrency: int = 4
    ) -> list[tuple[T, Exception]]:
        return await run_ahead(ASYNCIO, self._engine.events, function, inputs, concurrency)

    async def aclose(self) -> None:
        await self._off_the_loop(self.close)

    async def _off_the_loop(self, method: Callable[..., T], **keywords: Any) -> T:
        return await ASYNCIO.offload(self._workers, functools.partial(method, **keywords))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # a copy of a cached model keeps its cache

    def __reduce__(self) -> tuple[Any, ...]:
        keywords: dict[str, Any] = self._keywords | (
            {"require_tenant": True} if self._engine.requires_tenant else {}
        )
        if not self._can_pickle(keywords):
            keywords = {"policy": Policy(should_cache=_never)}
        return functools.partial(type(self), **keywords), ()

    def _can_pickle(self, keywords: dict[str, Any]) -> bool:
        """A copy with only some of its settings could give a wrong answer, so it gets none."""
        import pickle

        for name, value in keywords.items():
            try:
                pickle.dumps(value)
            except Exception:
                line = f"A pickled copy caches nothing, because `{name}` cannot be pickled."
                self._engine.events.say(logging.WARNING, line)
                return False
        return True

    def __repr__(self) -> str:
        names = ", ".join(tier.name for tier in self.tiers)
        return f"<Cache {self._engine.settings.namespace!r}: {names}>"


def engine_of(cache: Cache) -> Engine:
    """For the adapters and the command line."""
    return cache._engine


def _never(request: object) -> bool:
    return False


def _plain_call(request: object, returns: object, options: dict[str, Any]) -> FunctionCall[Any]:
    chosen = ambient_options().merged(options) if options else ambient_options()
    return FunctionCall(request, chosen, classes_in(returns) if returns else {})


def _choose_tiers(tiers: Any, disk: Any, redis: Any, gcs: Any) -> tuple[Tier, ...]:
    places: list[tuple[Any, Any]] = [(DiskTier, disk), (RedisTier, redis), (GCSTier, gcs)]
    places = [(kind, place) for kind, place in places if place is not None]
    if tiers is None:
        return MemoryTier(), *(at if isinstance(at, kind) else kind(at) for kind, at in places)
    if places:
        raise ConfigurationError("Give either tiers=, or disk=, redis= and gcs=, but not both.")
    if not (isinstance(tiers, list | tuple) and tiers and all(isinstance(t, Tier) for t in tiers)):
        raise ConfigurationError("tiers must be a list of Tier objects, such as [MemoryTier()].")
    if len({tier.name for tier in tiers}) < len(tiers):
        raise ConfigurationError("Two tiers have the same name. Set `name` on one of them.")
    return tuple(tiers)
