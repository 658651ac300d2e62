"""Look up, wait, compute and store: written once for blocking and asyncio callers."""

import logging
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar
from urllib.parse import quote

from msgspec import structs

from . import _checks, _values
from ._blocks import Tenants
from ._call import Call, Marker
from ._coalescing import Coalescer
from ._entry import Entry, Envelope
from ._errors import CacheMiss, Uncacheable
from ._events import Event, Events
from ._flights import NoAnswer
from ._keys import Keyer, Request, repeat_key, request_key
from ._ledger import Ledger, key_label, labels_of
from ._ledger_keeper import LedgerKeeper
from ._link import Link
from ._options import Options
from ._replacements import Replacements
from ._runtime import Runtime
from ._sealing import Seal
from ._settings import Settings
from ._stack import Found, Stack
from ._ticket import Receipt, Ticket, collecting
from .tiers import Tier

T = TypeVar("T")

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
    on_hit: Callable[[Entry], None] | None = None
    """Runs on every hit, so it must be quick."""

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
        self._replacements = Replacements(self.keeper, events, self.clock)

    async def run(self, rt: Runtime, call: Call[T], compute: Callable[[], Awaitable[T]]) -> T:
        """Return the stored reply, or compute and store one."""
        ticket = await self.look_up(rt, call, sees_failure=True)
        if ticket.hit:
            return ticket.reply
        reply = await self.obtain(rt, ticket, compute)
        await self.store(rt, ticket, reply)
        return reply

    async def obtain(
        self, rt: Runtime, ticket: Ticket[T], compute: Callable[[], Awaitable[T]]
    ) -> T:
        """Return the ticket's reply, or a computed one, or an old one if computing fails."""
        try:
            if ticket.hit:
                return ticket.reply
            with collecting(ticket.sources), ticket.call.watching():
                return await compute()
        except BaseException as error:
            ticket.abandon()
            if isinstance(error, Exception) and await self.fall_back(rt, ticket):
                return ticket.reply
            raise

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
        return True

    async def look_up(
        self, rt: Runtime, call: Call[T], *, sees_failure: bool, may_wait: bool = True
    ) -> Ticket[T]:
        """Serve a request, or return a ticket to store its reply with.

        Args:
            sees_failure: The caller will call `fall_back` if the model fails.
            may_wait: False if the caller holds other tickets, which others may be waiting for.
        """
        ticket, mode = Ticket(call), call.options.mode
        if not self.admit(ticket):
            return ticket
        if repeat := call.repeat(ticket.key, ticket.request):
            ticket.key, ticket.is_repeat = repeat_key(ticket.key, repeat), True
        if self.keeper.is_due(self.clock()):
            await self.keeper.current(rt)
        accept = partial(self.accept, ticket, sees_failure and mode == "use")
        if mode != "refresh":
            links = self.stack.links_for(ticket.request.kind)
            if found := await self.stack.read(rt, [ticket.key], self.keeper.ledger, accept, links):
                return self.served(ticket, found[ticket.key])
        ticket.ledger = await self.keeper.current(rt, for_stamp=True)
        matcher = None if mode == "refresh" or ticket.is_repeat else self.matcher
        if matcher and await matcher.serve(rt, ticket):
            return ticket
        if mode == "use" and call.coalesces:
            try:
                if await self._join_others(rt, ticket, accept, may_wait):
                    return ticket
            except BaseException:
                ticket.abandon()
                raise
        return self.missed(ticket)

    def missed(self, ticket: Ticket[T]) -> Ticket[T]:
        self.emit("miss", ticket.request, seconds=time.perf_counter() - ticket.started)
        if ticket.call.options.mode == "only":
            raise CacheMiss("No answer is stored for this request, and the mode is 'only'.")
        ticket.storable, ticket.started = True, time.perf_counter()
        return ticket

    async def _join_others(
        self, rt: Runtime, ticket: Ticket[T], accept: Callable[[Found], bool], may_wait: bool
    ) -> bool:
        """Take an equal request's answer if one is on its way. Return whether that served."""
        aging = ticket.fallback
        if aging and aging.entry.deadline <= self.clock():
            aging = None
        found = await self._coalescer.share(
            rt, ticket, accept, partial(self.keeper.current, rt), may_wait and not aging
        )
        if found:
            self.served(ticket, found, "coalesced")
        elif aging and not self._coalescer.may_renew(ticket, aging.entry):
            ticket.abandon()
            if self.accept(ticket, False, aging):
                self.served(ticket, aging)
        return ticket.hit

    def accept(self, ticket: Ticket[T], may_recompute: bool, found: Found) -> bool:
        entry, now = found.entry, self.clock()
        if not self.keeper.admits(entry, ticket.labels, now):
            return False
        left = entry.deadline - now
        early = may_recompute and min(self._early_seconds, (entry.deadline - entry.created) / 2)
        if left > early:
            return self.revive(ticket, found)
        if may_recompute and left > -self._stale_seconds:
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
        if self.on_hit:
            self.on_hit(entry)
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
        ticket.issue(Receipt(self.stack, name, options.tenant, *facts))

    async def fall_back(self, rt: Runtime, ticket: Ticket[T]) -> bool:
        """After the model failed, put an old answer on the ticket if one is allowed."""
        ticket.abandon()
        if ticket.fallback is None:
            return False
        await self.keeper.current(rt, for_stamp=True)
        entry, now = ticket.fallback.entry, self.clock()
        notes = {"stale": True} if now >= entry.deadline else {}
        if (
            now >= entry.deadline + self._stale_seconds
            or not self.keeper.admits(entry, ticket.labels, now)
            or not self.revive(ticket, ticket.fallback, **notes)
        ):
            return False
        ticket.hit, ticket.storable = True, False
        self._issue_receipt(ticket, entry)
        self.emit("stale", ticket.request, tier=ticket.fallback.tier)
        return True

    async def store(self, rt: Runtime, ticket: Ticket[T], reply: T) -> None:
        """Store the reply to a miss in every healthy tier, and hand it to those who wait."""
        if not ticket.storable:
            return
        ticket.storable = False
        outcome: Found | NoAnswer = NoAnswer.GO_ALONE
        try:
            entry, ticket.reply = self.entry_for(ticket, reply), reply
            [admitted] = await self.admitted(rt, [(ticket, entry)])
            if admitted is None:
                outcome = NoAnswer.FAILED
                raise Uncacheable("invalidated", "it was invalidated while the model worked")
            entry = admitted
            outcome = self.stack.pack(entry)
            await self.stack.write(rt, [outcome], self.stack.links_for(entry.kind))
            self._issue_receipt(ticket, entry)
            await self._coalescer.release(rt, ticket)
            if self.matcher and not ticket.is_repeat:
                await self.matcher.learn(rt, ticket, entry)
        except Exception as error:
            self.not_stored(error, ticket.request)
        finally:
            if ticket.flight:
                ticket.flight.land(outcome)

    async def admitted(
        self, rt: Runtime, made: Sequence[tuple[Ticket[Any], Entry]]
    ) -> list[Entry | None]:
        """End what new entries replace. Return them, or None for those invalidated meanwhile."""
        await self.keeper.current(rt)
        ours = await self._replacements.make_way(rt, [ticket for ticket, _ in made])
        ledger = self.keeper.ledger
        return [_restamped(ticket, entry, ledger, ours) for ticket, entry in made]

    def not_stored(self, error: Exception, request: Request) -> None:
        why = as_uncacheable(error, "unstorable", "storing the reply")
        self.emit("not_stored", request, reason=why.reason, detail=why.detail)

    def entry_for(self, ticket: Ticket[T], reply: T, share: int = 1) -> Entry:
        """Build the entry for a reply, one of `share` that the model made in one call."""
        call, request, now = ticket.call, ticket.request, self.clock()
        seconds, tenant = time.perf_counter() - ticket.started, call.options.tenant
        call.check_unchanged()
        packed = call.pack(reply)
        self.policy.check_reply(request, reply)
        payload = _values.pack(packed.value, ticket.types)
        self.policy.check_size(payload)
        labels = {*ticket.labels, *labels_of(tenant, frozenset(packed.tags))}
        lifetime = min(self.lifetime(call.options, request, reply), packed.lasts)
        deadline = min(now + lifetime, packed.ends_at)
        # An answer ends when anything that it was built from does.
        for source in ticket.sources:
            if source.tenant not in (tenant, None):
                raise Uncacheable("no_tenant", "it was built from another tenant's answers")
            labels.update(source.labels)
            deadline = min(deadline, source.deadline)
        if deadline <= now:
            raise Uncacheable("invalidated", "its lifetime is already over")
        return Entry(
            key=ticket.key,
            created=now,
            deadline=deadline,
            epoch=ticket.ledger.epoch,
            stamp=ticket.ledger.seq,
            labels=sorted(labels),
            kind=request.kind,
            model=request.model,
            usage=packed.usage,
            seconds=seconds / share,
            payload=payload,
            proof=call.proof(reply, packed.is_owned),
        )

    def lifetime(self, options: Options, request: Request, reply: object) -> float:
        ttl = self.settings.ttl if options.ttl is None else options.ttl
        if not callable(ttl):
            return ttl
        try:
            chosen = ttl(request, reply)
            return math.inf if chosen is None else _checks.seconds("ttl", chosen, allow_zero=True)
        except Exception as error:
            raise as_uncacheable(error, "ttl", "the ttl function") from None

    def emit(self, what: Any, request: Request | None, **facts: Any) -> None:
        kind, model = (request.kind, request.model) if request else ("", "")
        self.events.emit(Event(what, kind, model, **facts))


def _restamped(ticket: Ticket[Any], entry: Entry, ledger: Ledger, ours: set[int]) -> Entry | None:
    """A new entry outlives the marks that made way for it, or for an answer that it is built on."""
    if ledger.admits(entry):
        return entry
    inherited: set[int] = set()
    for source in ticket.sources:
        if not ledger.spares(source.labels, max(source.stamp, entry.stamp)):
            return None
        inherited.update(source.labels)
    own = {key_label(entry.key), *ticket.labels, *(set(entry.labels) - inherited)} - ours
    if entry.epoch != ledger.epoch or not ledger.spares(own, entry.stamp):
        return None
    return structs.replace(entry, stamp=ledger.seq)


def as_uncacheable(error: Exception, reason: str, doing: str) -> Uncacheable:
    if isinstance(error, Uncacheable):
        return error
    # The error's own message could quote a prompt.
    return Uncacheable(reason, f"{doing} raised {type(error).__name__}")


def _copy(usage: dict[str, Any]) -> dict[str, Any]:
    return {name: _copy(value) if type(value) is dict else value for name, value in usage.items()}
