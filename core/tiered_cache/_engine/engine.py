"""Look up, wait, compute and store: written once for blocking and asyncio callers."""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar
from urllib.parse import quote

from .._blocks import Tenants
from .._concurrency.runtime import Runtime
from .._configuration import Settings
from .._errors import CacheMiss, Uncacheable, as_uncacheable
from .._events import Event, Events
from .._invalidation.keeper import LedgerKeeper
from .._invalidation.ledger import key_label, labels_of
from .._keys.canonical import Keyer, repeat_key, request_key
from .._options import Options
from .._policy import Request
from .._storage import codec
from .._storage.encryption import Seal
from .._storage.entry import Entry, Envelope
from .._storage.guarded_tier import GuardedTier
from .._storage.packed import Marker
from .._storage.popularity import Popularity
from .._storage.stack import Found, Stack
from ..tiers import Tier
from .call import Call
from .coalescing import Coalescer
from .flights import Flight, NoAnswer
from .lookup import Lookup
from .new_entries import entry_for, restamped
from .receipts import Receipt, collecting, hand_out
from .replacements import Replacements

T = TypeVar("T")

_INVALIDATED = Uncacheable("invalidated", "it was invalidated while the model worked")
_NO_TENANT = (
    "tenants are in use and this call has none. It may have lost it in a thread pool. If all "
    "tenants may share its answer, give it tenant=SHARED"
)


class Matcher(Protocol):
    """Finds the answer to another request that means the same. Its methods never raise."""

    async def serve(self, rt: Runtime, lookup: Lookup[Any]) -> bool:
        """After an exact miss, serve the lookup if that is safe. Return whether it did."""

    async def learn(self, rt: Runtime, lookup: Lookup[Any], entry: Entry) -> None:
        """Hear of a reply that was just stored."""

    def erase(self, label: int | None) -> None:
        """Erase what is kept of a tenant's questions, or of all that have ended. It may raise."""


class Engine:
    matcher: Matcher | None = None

    def __init__(
        self, tiers: Sequence[Tier], settings: Settings, seals: dict[bytes, Seal], events: Events
    ) -> None:
        self.settings = settings
        self.policy = settings.policy
        self.clock = settings.clock
        self.events = events
        self._tenants = Tenants()
        self._has_tenants = settings.require_tenant is True
        # Escaped, so that no namespace is a prefix of another, a pattern or a path.
        self.root = root = f"tiered-cache/{quote(settings.namespace, safe='').replace('.', '%2E')}/"
        seconds = settings.resilience.seconds
        self._stale_seconds = seconds("stale_if_error")
        self._early_seconds = seconds("early_refresh")
        guarded_tiers = [GuardedTier(tier, events, root) for tier in tiers]
        self.stack = Stack(
            guarded_tiers, root, Envelope(seals), events, self.clock, self._stale_seconds
        )
        self.keeper = LedgerKeeper(guarded_tiers, root, seals, self.clock, seconds("grace"))
        self._coalescer = Coalescer(self.stack, root, seconds("max_wait"))
        self.popularity = Popularity(self.stack, root, self.clock)
        self._replacements = Replacements(self.keeper, events, self.clock)

    async def run(self, rt: Runtime, call: Call[T], compute: Callable[[], Awaitable[T]]) -> T:
        """Return the stored reply, or compute and store one."""
        with Lookup(call) as lookup:
            await self.look_up(rt, lookup)
            if not lookup.hit:

                async def compute_one() -> list[T]:
                    return [await compute()]

                await self.store(rt, await self.compute(rt, [lookup], compute_one))
            return lookup.reply

    async def run_many(
        self,
        rt: Runtime,
        calls: Sequence[Call[T]],
        compute: Callable[[list[int]], Awaitable[Sequence[T]]],
    ) -> list[T]:
        """The same for calls of one kind, with one round trip to each tier.

        `compute` gets the positions of those that missed.
        """
        lookups = [Lookup(call) for call in calls]

        async def settle(places: list[int]) -> None:
            if places := [place for place in places if not lookups[place].hit]:
                missing = [lookups[place] for place in places]
                await self.store(rt, await self.compute(rt, missing, partial(compute, places)))

        try:
            followed = await self._look_up_many(rt, lookups)
            # Its own requests first: two batches that waited for each other would never start.
            await settle([place for place in range(len(lookups)) if place not in followed])
            for place, flight in followed.items():
                found = await self._coalescer.follow(rt, flight)
                if found and self.accept(lookups[place], False, found):
                    self.served(lookups[place], found, "coalesced")
                else:
                    self._missed(lookups[place])
            await settle(list(followed))
        finally:
            for lookup in lookups:
                lookup.abandon()
        return [lookup.reply for lookup in lookups]

    async def compute(
        self, rt: Runtime, lookups: Sequence[Lookup[T]], work: Callable[[], Awaitable[Sequence[T]]]
    ) -> list[tuple[Lookup[T], T]]:
        """Return each lookup with its reply. If the work fails, old answers may stand in."""
        first = lookups[0]
        try:
            with collecting(first.sources), first.call.watching():
                replies = await work()
        except Exception:
            if not all([await self.fall_back(rt, lookup) for lookup in lookups]):
                raise
            return []
        if len(replies) != len(lookups):
            raise ValueError(f"The model gave {len(replies)} results for {len(lookups)} inputs.")
        for lookup, reply in zip(lookups, replies, strict=True):
            lookup.reply, lookup.sources = reply, first.sources
        return [(lookup, lookup.reply) for lookup in lookups]

    @property
    def requires_tenant(self) -> bool:
        if self.settings.require_tenant is None:
            return self._has_tenants or self._tenants.in_use
        return self.settings.require_tenant

    def scope(self, options: Options) -> tuple[object, ...]:
        """Return what sets a request apart besides its content. Raises if it may not be cached."""
        if options.tenant is not None:
            self._has_tenants = True
        if options.doubt:
            raise Uncacheable(*options.doubt)
        if options.mode == "bypass":
            raise Uncacheable("mode", "the mode is bypass")
        if options.tenant is None and not options.shared and self.requires_tenant:
            raise Uncacheable("no_tenant", _NO_TENANT)
        settings = self.settings
        owners = options.tenant, options.co_tenant
        return settings.namespace, settings.version, *owners, options.sample

    def identify(self, lookup: Lookup[Any]) -> None:
        """Fill in the request and its key, or raise `Uncacheable`."""
        call, options, keyer = lookup.call, lookup.call.options, Keyer()
        try:
            scope = self.scope(options)
            lookup.request = call.describe(keyer, self.policy)
            lookup.key = request_key(lookup.request, scope)
            self.policy.check_request(lookup.request)
        except Exception as error:
            raise as_uncacheable(error, "unkeyable", "keying the request") from None
        lookup.types = keyer.types
        tags = options.tags | call.tags if options.tags else call.tags
        lookup.labels = labels_of(options.tenant, tags)
        if options.co_tenant is not None:
            lookup.labels += labels_of(options.co_tenant, tags)

    def admit(self, lookup: Lookup[Any]) -> bool:
        """Identify a request, or report why it goes to the model uncached."""
        try:
            self.identify(lookup)
        except Uncacheable as why:
            if lookup.call.options.mode == "only":
                message = f"The request cannot be cached ({why}), and the mode is 'only'."
                raise CacheMiss(message) from None
            self.emit(
                "bypass", getattr(lookup, "request", None), reason=why.reason, detail=why.detail
            )
            return False
        if repeat := lookup.call.repeat(lookup.key, lookup.request):
            lookup.key, lookup.is_repeat = repeat_key(lookup.key, repeat), True
        return True

    async def look_up(self, rt: Runtime, lookup: Lookup[T], *, sees_failure: bool = True) -> None:
        """Serve a request, or prepare its lookup to store a reply with.

        Args:
            sees_failure: The caller will call `fall_back` if the model fails.
        """
        if not self.admit(lookup):
            return
        mode = lookup.call.options.mode
        accept = partial(self.accept, lookup, sees_failure and mode == "use")
        if await self._read(rt, {lookup.key: lookup}, accept):
            return
        matcher = None if mode == "refresh" or lookup.is_repeat else self.matcher
        if matcher and await matcher.serve(rt, lookup):
            return
        if not (mode == "use" and lookup.call.coalesces and await self._join(rt, lookup, accept)):
            self._missed(lookup)

    async def _look_up_many(self, rt: Runtime, lookups: list[Lookup[T]]) -> dict[int, Flight]:
        """Return the flights that other callers lead, by the position of their lookup."""
        if len(lookups) == 1:
            await self.look_up(rt, lookups[0])
            return {}
        admitted = {place: lookup for place, lookup in enumerate(lookups) if self.admit(lookup)}
        by_key = {lookup.key: lookup for lookup in reversed(admitted.values())}
        hits: dict[bytes, Found] = {}

        def accept(found: Found) -> bool:
            accepted = self.accept(by_key[found.entry.key], False, found)
            hits.update({found.entry.key: found} if accepted else {})
            return accepted

        if not by_key or (await self._read(rt, by_key, accept) and len(by_key) == len(admitted)):
            return {}
        followed = {}
        for place, lookup in admitted.items():
            if lookup.hit:
                continue
            lookup.ledger = self.keeper.ledger
            if (found := hits.get(lookup.key)) and self.accept(lookup, False, found):
                self.served(lookup, found)
            elif lookup.call.options.mode == "use" and (flight := self._coalescer.join(rt, lookup)):
                followed[place] = flight
            else:
                self._missed(lookup)
        return followed

    async def _read(
        self, rt: Runtime, lookups: dict[bytes, Lookup[T]], accept: Callable[[Found], bool]
    ) -> bool:
        """Serve what the tiers hold, and stamp the rest. Return whether all were served."""
        keeper = self.keeper
        if keeper.is_due(self.clock()):
            await keeper.current(rt)
        if keys := [key for key, lookup in lookups.items() if not lookup.replaces]:
            guarded_tiers = self.stack.tiers_for(lookups[keys[0]].request.kind)
            found = await self.stack.read(rt, keys, keeper.ledger, accept, guarded_tiers)
            for key, entry in found.items():
                self.served(lookups[key], entry)
            if len(found) == len(lookups):
                return True
        ledger = await keeper.current(rt, for_stamp=True)
        for lookup in lookups.values():
            lookup.ledger = ledger
        return False

    def _missed(self, lookup: Lookup[T]) -> None:
        self.emit("miss", lookup.request, seconds=time.perf_counter() - lookup.started)
        if lookup.call.options.mode == "only":
            raise CacheMiss("No answer is stored for this request, and the mode is 'only'.")
        lookup.storable, lookup.started = True, time.perf_counter()

    async def _join(self, rt: Runtime, lookup: Lookup[T], accept: Callable[[Found], bool]) -> bool:
        """Take an equal request's answer if one is on its way. Return whether that served."""
        aging = lookup.fallback
        if aging and self.keeper.validity(aging.entry, lookup.labels) != "live":
            aging = None
        found = await self._coalescer.share(
            rt, lookup, accept, partial(self.keeper.current, rt), may_wait=not aging
        )
        if found:
            self.served(lookup, found, "coalesced")
        elif aging and not self._coalescer.may_renew(lookup, aging.entry):
            lookup.abandon()
            if self.accept(lookup, False, aging):
                self.served(lookup, aging)
        return lookup.hit

    def accept(self, lookup: Lookup[T], may_recompute: bool, found: Found) -> bool:
        entry, judge = found.entry, self.keeper.validity
        early = may_recompute and min(self._early_seconds, (entry.deadline - entry.created) / 2)
        if judge(entry, lookup.labels, -early) == "live":
            return self.revive(lookup, found)
        if may_recompute and judge(entry, lookup.labels, self._stale_seconds) == "live":
            older = lookup.fallback
            lookup.fallback = older if older and older.entry.created >= entry.created else found
        return False

    def revive(self, lookup: Lookup[T], found: Found, **notes: object) -> bool:
        """Rebuild a reply on the lookup, and return whether that could be done."""
        entry = found.entry
        age = max(0.0, self.clock() - entry.created)
        marker: Marker = {"tier": found.tier, "age": age, "usage": _copy(entry.usage), **notes}
        try:
            payload = lookup.call.proven(entry.payload, entry.proof)
            lookup.reply = lookup.call.unpack(codec.unpack(payload, lookup.types), marker)
        except Uncacheable as why:
            self.events.say(logging.INFO, f"Passed over a stored answer: {why.detail}.")
            return False
        except Exception as error:
            detail = f"its reply cannot be rebuilt here ({type(error).__name__})"
            self.events.emit(Event("damaged", tier=found.tier, detail=detail))
            return False
        return True

    def served(self, lookup: Lookup[T], found: Found, reason: str = "") -> Lookup[T]:
        entry, seconds = found.entry, time.perf_counter() - lookup.started
        lookup.hit = True
        if self.popularity.home:
            self.popularity.count(entry)
        self._issue_receipt(lookup, entry)
        self.events.emit(
            Event(
                "hit",
                entry.kind,
                entry.model,
                found.tier,
                seconds=seconds,
                reason=reason,
                usage=entry.usage,
                saved_seconds=entry.seconds,
            )
        )
        return lookup

    def _issue_receipt(self, lookup: Lookup[T], entry: Entry) -> None:
        if entry.kind == "embedding":  # a vector does not age with its text's documents
            return
        name = self.stack.name(entry.key, entry.epoch)
        labels = [key_label(entry.key), *entry.labels, *lookup.labels]
        options = lookup.call.options
        facts = labels, entry.stamp, entry.deadline, options.mode == "only"
        hand_out(receipt := Receipt(self.stack, name, options.tenant, *facts))
        lookup.call.delivered(receipt, lookup.reply)

    async def fall_back(self, rt: Runtime, lookup: Lookup[T]) -> bool:
        """After the model failed, put an old answer on the lookup if one is allowed."""
        lookup.abandon()
        if lookup.fallback is None:
            return False
        await self.keeper.current(rt, for_stamp=True)
        entry, judge = lookup.fallback.entry, self.keeper.validity
        notes = {} if judge(entry, lookup.labels) == "live" else {"stale": True}
        is_usable = judge(entry, lookup.labels, self._stale_seconds) == "live"
        if not (is_usable and self.revive(lookup, lookup.fallback, **notes)):
            return False
        lookup.hit, lookup.storable = True, False
        self._issue_receipt(lookup, entry)
        self.emit("stale", lookup.request, tier=lookup.fallback.tier)
        return True

    async def store(self, rt: Runtime, replies: Sequence[tuple[Lookup[T], T]]) -> None:
        """Store the replies to misses in every healthy tier, and hand them to those who wait."""
        lookups = [lookup for lookup, _ in replies if lookup.storable]
        outcomes: dict[Lookup[T], Found | NoAnswer] = dict.fromkeys(lookups, NoAnswer.GO_ALONE)
        try:
            made = await self._entries(rt, [pair for pair in replies if pair[0].storable], outcomes)
            if made:
                entries, tiers = list(made.values()), self.stack.tiers_for(lookups[0].request.kind)
                for epoch in {found.entry.epoch for found in entries}:
                    alike = [found for found in entries if found.entry.epoch == epoch]
                    await self.stack.write(rt, alike, self.keeper.safe_to_write(epoch, tiers))
            for lookup, found in made.items():
                self._issue_receipt(lookup, found.entry)
                await self._coalescer.release(rt, lookup)
                if self.matcher and len(replies) == 1 and not lookup.is_repeat:
                    await self.matcher.learn(rt, lookup, found.entry)
        except Exception as error:
            self.not_stored(error, lookups[0].request)
        finally:
            for lookup, outcome in outcomes.items():
                lookup.storable = False
                if lookup.flight:
                    lookup.flight.land(outcome)

    async def _entries(
        self,
        rt: Runtime,
        replies: Sequence[tuple[Lookup[T], T]],
        outcomes: dict[Lookup[T], Found | NoAnswer],
    ) -> dict[Lookup[T], Found]:
        """Build the entries that may be stored, and end the answers that they replace."""
        entries = {}
        for lookup, reply in replies:
            lookup.reply = reply
            try:
                entries[lookup] = entry_for(self.settings, lookup, reply, len(replies))
            except Exception as error:
                self.not_stored(error, lookup.request)
        if not entries:
            return {}
        await self.keeper.current(rt)
        ours, made = await self._replacements.make_way(rt, list(entries)), {}
        for lookup, entry in entries.items():
            if stamped := restamped(lookup, entry, self.keeper.ledger, ours):
                outcomes[lookup] = made[lookup] = self.stack.pack(stamped)
            else:
                outcomes[lookup] = NoAnswer.FAILED
                self.not_stored(_INVALIDATED, lookup.request)
        return made

    def not_stored(self, error: Exception, request: Request) -> None:
        why = as_uncacheable(error, "unstorable", "storing the reply")
        self.emit("not_stored", request, reason=why.reason, detail=why.detail)

    def emit(self, what: Any, request: Request | None, **facts: Any) -> None:
        kind, model = (request.kind, request.model) if request else ("", "")
        self.events.emit(Event(what, kind, model, **facts))


def _copy(usage: dict[str, Any]) -> dict[str, Any]:
    return {name: _copy(value) if type(value) is dict else value for name, value in usage.items()}
