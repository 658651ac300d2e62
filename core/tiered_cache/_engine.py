"""Look up, wait, compute and store: written once for blocking and asyncio callers."""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar
from urllib.parse import quote

from . import _values
from ._blocks import Tenants
from ._call import Call, Marker
from ._coalescing import Coalescer
from ._entry import Entry, Envelope
from ._errors import CacheMiss, Uncacheable, as_uncacheable
from ._events import Event, Events
from ._flights import Flight, NoAnswer
from ._heat import Heat
from ._keys import Keyer, Request, repeat_key, request_key
from ._ledger import key_label, labels_of
from ._ledger_keeper import LedgerKeeper
from ._link import Link
from ._new_entries import entry_for, restamped
from ._options import Options
from ._receipts import Receipt, collecting, hand_out
from ._replacements import Replacements
from ._runtime import Runtime
from ._sealing import Seal
from ._settings import Settings
from ._stack import Found, Stack
from ._ticket import Ticket
from .tiers import Tier

T = TypeVar("T")

_INVALIDATED = Uncacheable("invalidated", "it was invalidated while the model worked")
_NO_TENANT = (
    "tenants are in use and this call has none. It may have lost it in a thread pool. If all "
    "tenants may share its answer, give it tenant=SHARED"
)


class Matcher(Protocol):
    """Finds the answer to another request that means the same. Its methods never raise."""

    async def serve(self, rt: Runtime, ticket: Ticket[Any]) -> bool:
        """After an exact miss, serve the ticket if that is safe. Return whether it did."""

    async def learn(self, rt: Runtime, ticket: Ticket[Any], entry: Entry) -> None:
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
        links = [Link(tier, events, root) for tier in tiers]
        self.stack = Stack(links, root, Envelope(seals), events, self.clock, self._stale_seconds)
        self.keeper = LedgerKeeper(links, root, seals, self.clock, seconds("grace"))
        self._coalescer = Coalescer(self.stack, root, seconds("max_wait"))
        self.heat = Heat(self.stack, root, self.clock)
        self._replacements = Replacements(self.keeper, events, self.clock)

    async def run(self, rt: Runtime, call: Call[T], compute: Callable[[], Awaitable[T]]) -> T:
        """Return the stored reply, or compute and store one."""
        with Ticket(call) as ticket:
            await self.look_up(rt, ticket)
            if not ticket.hit:

                async def compute_one() -> list[T]:
                    return [await compute()]

                await self.store(rt, await self.compute(rt, [ticket], compute_one))
            return ticket.reply

    async def run_many(
        self,
        rt: Runtime,
        calls: Sequence[Call[T]],
        compute: Callable[[list[int]], Awaitable[Sequence[T]]],
    ) -> list[T]:
        """The same for calls of one kind, with one round trip to each tier.

        `compute` gets the positions of those that missed.
        """
        tickets = [Ticket(call) for call in calls]

        async def settle(places: list[int]) -> None:
            if places := [place for place in places if not tickets[place].hit]:
                missing = [tickets[place] for place in places]
                await self.store(rt, await self.compute(rt, missing, partial(compute, places)))

        try:
            followed = await self._look_up_many(rt, tickets)
            # Its own requests first: two batches that waited for each other would never start.
            await settle([place for place in range(len(tickets)) if place not in followed])
            for place, flight in followed.items():
                found = await self._coalescer.follow(rt, flight)
                if found and self.accept(tickets[place], False, found):
                    self.served(tickets[place], found, "coalesced")
                else:
                    self._missed(tickets[place])
            await settle(list(followed))
        finally:
            for ticket in tickets:
                ticket.abandon()
        return [ticket.reply for ticket in tickets]

    async def compute(
        self, rt: Runtime, tickets: Sequence[Ticket[T]], work: Callable[[], Awaitable[Sequence[T]]]
    ) -> list[tuple[Ticket[T], T]]:
        """Return each ticket with its reply. If the work fails, old answers may stand in."""
        first = tickets[0]
        try:
            with collecting(first.sources), first.call.watching():
                replies = await work()
        except Exception:
            if not all([await self.fall_back(rt, ticket) for ticket in tickets]):
                raise
            return []
        if len(replies) != len(tickets):
            raise ValueError(f"The model gave {len(replies)} results for {len(tickets)} inputs.")
        for ticket, reply in zip(tickets, replies, strict=True):
            ticket.reply, ticket.sources = reply, first.sources
        return [(ticket, ticket.reply) for ticket in tickets]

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

    def identify(self, ticket: Ticket[Any]) -> None:
        """Fill in the request and its key, or raise `Uncacheable`."""
        call, options, keyer = ticket.call, ticket.call.options, Keyer()
        try:
            scope = self.scope(options)
            ticket.request = call.describe(keyer, self.policy)
            ticket.key = request_key(ticket.request, scope)
            self.policy.check_request(ticket.request)
        except Exception as error:
            raise as_uncacheable(error, "unkeyable", "keying the request") from None
        ticket.types = keyer.types
        tags = options.tags | call.tags if options.tags else call.tags
        ticket.labels = labels_of(options.tenant, tags)
        if options.co_tenant is not None:
            ticket.labels += labels_of(options.co_tenant, tags)

    def admit(self, ticket: Ticket[Any]) -> bool:
        """Identify a request, or report why it goes to the model uncached."""
        try:
            self.identify(ticket)
        except Uncacheable as why:
            if ticket.call.options.mode == "only":
                message = f"The request cannot be cached ({why}), and the mode is 'only'."
                raise CacheMiss(message) from None
            self.emit(
                "bypass", getattr(ticket, "request", None), reason=why.reason, detail=why.detail
            )
            return False
        if repeat := ticket.call.repeat(ticket.key, ticket.request):
            ticket.key, ticket.is_repeat = repeat_key(ticket.key, repeat), True
        return True

    async def look_up(self, rt: Runtime, ticket: Ticket[T], *, sees_failure: bool = True) -> None:
        """Serve a request, or prepare its ticket to store a reply with.

        Args:
            sees_failure: The caller will call `fall_back` if the model fails.
        """
        if not self.admit(ticket):
            return
        mode = ticket.call.options.mode
        accept = partial(self.accept, ticket, sees_failure and mode == "use")
        if await self._read(rt, {ticket.key: ticket}, accept):
            return
        matcher = None if mode == "refresh" or ticket.is_repeat else self.matcher
        if matcher and await matcher.serve(rt, ticket):
            return
        if not (mode == "use" and ticket.call.coalesces and await self._join(rt, ticket, accept)):
            self._missed(ticket)

    async def _look_up_many(self, rt: Runtime, tickets: list[Ticket[T]]) -> dict[int, Flight]:
        """Return the flights that other callers lead, by the position of their ticket."""
        if len(tickets) == 1:
            await self.look_up(rt, tickets[0])
            return {}
        admitted = {place: ticket for place, ticket in enumerate(tickets) if self.admit(ticket)}
        by_key = {ticket.key: ticket for ticket in reversed(admitted.values())}
        hits: dict[bytes, Found] = {}

        def accept(found: Found) -> bool:
            accepted = self.accept(by_key[found.entry.key], False, found)
            hits.update({found.entry.key: found} if accepted else {})
            return accepted

        if not by_key or (await self._read(rt, by_key, accept) and len(by_key) == len(admitted)):
            return {}
        followed = {}
        for place, ticket in admitted.items():
            if ticket.hit:
                continue
            ticket.ledger = self.keeper.ledger
            if (found := hits.get(ticket.key)) and self.accept(ticket, False, found):
                self.served(ticket, found)
            elif ticket.call.options.mode == "use" and (flight := self._coalescer.join(rt, ticket)):
                followed[place] = flight
            else:
                self._missed(ticket)
        return followed

    async def _read(
        self, rt: Runtime, tickets: dict[bytes, Ticket[T]], accept: Callable[[Found], bool]
    ) -> bool:
        """Serve what the tiers hold, and stamp the rest. Return whether all were served."""
        keeper = self.keeper
        if keeper.is_due(self.clock()):
            await keeper.current(rt)
        if keys := [key for key, ticket in tickets.items() if not ticket.replaces]:
            links = self.stack.links_for(tickets[keys[0]].request.kind)
            found = await self.stack.read(rt, keys, keeper.ledger, accept, links)
            for key, entry in found.items():
                self.served(tickets[key], entry)
            if len(found) == len(tickets):
                return True
        ledger = await keeper.current(rt, for_stamp=True)
        for ticket in tickets.values():
            ticket.ledger = ledger
        return False

    def _missed(self, ticket: Ticket[T]) -> None:
        self.emit("miss", ticket.request, seconds=time.perf_counter() - ticket.started)
        if ticket.call.options.mode == "only":
            raise CacheMiss("No answer is stored for this request, and the mode is 'only'.")
        ticket.storable, ticket.started = True, time.perf_counter()

    async def _join(self, rt: Runtime, ticket: Ticket[T], accept: Callable[[Found], bool]) -> bool:
        """Take an equal request's answer if one is on its way. Return whether that served."""
        aging = ticket.fallback
        if aging and self.keeper.validity(aging.entry, ticket.labels) != "live":
            aging = None
        found = await self._coalescer.share(
            rt, ticket, accept, partial(self.keeper.current, rt), may_wait=not aging
        )
        if found:
            self.served(ticket, found, "coalesced")
        elif aging and not self._coalescer.may_renew(ticket, aging.entry):
            ticket.abandon()
            if self.accept(ticket, False, aging):
                self.served(ticket, aging)
        return ticket.hit

    def accept(self, ticket: Ticket[T], may_recompute: bool, found: Found) -> bool:
        entry, judge = found.entry, self.keeper.validity
        early = may_recompute and min(self._early_seconds, (entry.deadline - entry.created) / 2)
        if judge(entry, ticket.labels, -early) == "live":
            return self.revive(ticket, found)
        if may_recompute and judge(entry, ticket.labels, self._stale_seconds) == "live":
            older = ticket.fallback
            ticket.fallback = older if older and older.entry.created >= entry.created else found
        return False

    def revive(self, ticket: Ticket[T], found: Found, **notes: object) -> bool:
        """Rebuild a reply on the ticket, and return whether that could be done."""
        entry = found.entry
        age = max(0.0, self.clock() - entry.created)
        marker: Marker = {"tier": found.tier, "age": age, "usage": _copy(entry.usage), **notes}
        try:
            payload = ticket.call.proven(entry.payload, entry.proof)
            ticket.reply = ticket.call.unpack(_values.unpack(payload, ticket.types), marker)
        except Uncacheable as why:
            self.events.say(logging.INFO, f"Passed over a stored answer: {why.detail}.")
            return False
        except Exception as error:
            detail = f"its reply cannot be rebuilt here ({type(error).__name__})"
            self.events.emit(Event("damaged", tier=found.tier, detail=detail))
            return False
        return True

    def served(self, ticket: Ticket[T], found: Found, reason: str = "") -> Ticket[T]:
        entry, seconds = found.entry, time.perf_counter() - ticket.started
        ticket.hit = True
        if self.heat.home:
            self.heat.count(entry)
        self._issue_receipt(ticket, entry)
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
        return ticket

    def _issue_receipt(self, ticket: Ticket[T], entry: Entry) -> None:
        if entry.kind == "embedding":  # a vector does not age with its text's documents
            return
        name = self.stack.name(entry.key, entry.epoch)
        labels = [key_label(entry.key), *entry.labels, *ticket.labels]
        options = ticket.call.options
        facts = labels, entry.stamp, entry.deadline, options.mode == "only"
        hand_out(receipt := Receipt(self.stack, name, options.tenant, *facts))
        ticket.call.delivered(receipt, ticket.reply)

    async def fall_back(self, rt: Runtime, ticket: Ticket[T]) -> bool:
        """After the model failed, put an old answer on the ticket if one is allowed."""
        ticket.abandon()
        if ticket.fallback is None:
            return False
        await self.keeper.current(rt, for_stamp=True)
        entry, judge = ticket.fallback.entry, self.keeper.validity
        notes = {} if judge(entry, ticket.labels) == "live" else {"stale": True}
        is_usable = judge(entry, ticket.labels, self._stale_seconds) == "live"
        if not (is_usable and self.revive(ticket, ticket.fallback, **notes)):
            return False
        ticket.hit, ticket.storable = True, False
        self._issue_receipt(ticket, entry)
        self.emit("stale", ticket.request, tier=ticket.fallback.tier)
        return True

    async def store(self, rt: Runtime, replies: Sequence[tuple[Ticket[T], T]]) -> None:
        """Store the replies to misses in every healthy tier, and hand them to those who wait."""
        tickets = [ticket for ticket, _ in replies if ticket.storable]
        outcomes: dict[Ticket[T], Found | NoAnswer] = dict.fromkeys(tickets, NoAnswer.GO_ALONE)
        try:
            made = await self._entries(rt, [pair for pair in replies if pair[0].storable], outcomes)
            if made:
                links = self.stack.links_for(tickets[0].request.kind)
                await self.stack.write(rt, list(made.values()), links)
            for ticket, found in made.items():
                self._issue_receipt(ticket, found.entry)
                await self._coalescer.release(rt, ticket)
                if self.matcher and len(replies) == 1 and not ticket.is_repeat:
                    await self.matcher.learn(rt, ticket, found.entry)
        except Exception as error:
            self.not_stored(error, tickets[0].request)
        finally:
            for ticket, outcome in outcomes.items():
                ticket.storable = False
                if ticket.flight:
                    ticket.flight.land(outcome)

    async def _entries(
        self,
        rt: Runtime,
        replies: Sequence[tuple[Ticket[T], T]],
        outcomes: dict[Ticket[T], Found | NoAnswer],
    ) -> dict[Ticket[T], Found]:
        """Build the entries that may be stored, and end the answers that they replace."""
        entries = {}
        for ticket, reply in replies:
            ticket.reply = reply
            try:
                entries[ticket] = entry_for(self.settings, ticket, reply, len(replies))
            except Exception as error:
                self.not_stored(error, ticket.request)
        if not entries:
            return {}
        await self.keeper.current(rt)
        ours, made = await self._replacements.make_way(rt, list(entries)), {}
        for ticket, entry in entries.items():
            if stamped := restamped(ticket, entry, self.keeper.ledger, ours):
                outcomes[ticket] = made[ticket] = self.stack.pack(stamped)
            else:
                outcomes[ticket] = NoAnswer.FAILED
                self.not_stored(_INVALIDATED, ticket.request)
        return made

    def not_stored(self, error: Exception, request: Request) -> None:
        why = as_uncacheable(error, "unstorable", "storing the reply")
        self.emit("not_stored", request, reason=why.reason, detail=why.detail)

    def emit(self, what: Any, request: Request | None, **facts: Any) -> None:
        kind, model = (request.kind, request.model) if request else ("", "")
        self.events.emit(Event(what, kind, model, **facts))


def _copy(usage: dict[str, Any]) -> dict[str, Any]:
    return {name: _copy(value) if type(value) is dict else value for name, value in usage.items()}
