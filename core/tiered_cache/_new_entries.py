"""Turns a fresh reply into an entry. No I/O."""

import math
import time
from typing import Any, TypeVar

from msgspec import structs

from . import _checks, _values
from ._entry import Entry
from ._errors import Uncacheable, as_uncacheable
from ._keys import Request
from ._ledger import Ledger, key_label, labels_of
from ._options import Options
from ._settings import Settings
from ._ticket import Ticket

T = TypeVar("T")


def entry_for(settings: Settings, ticket: Ticket[T], reply: T, share: int = 1) -> Entry:
    """Build the entry for a reply, one of `share` that the model made in one call."""
    call, request, now = ticket.call, ticket.request, settings.clock()
    seconds, tenant = time.perf_counter() - ticket.started, call.options.tenant
    call.check_unchanged()
    packed = call.pack(reply)
    settings.policy.check_reply(request, reply)
    payload = _values.pack(packed.value, ticket.types)
    settings.policy.check_size(payload)
    labels = {*ticket.labels, *labels_of(tenant, frozenset(packed.tags))}
    lifetime = min(_lifetime(settings, call.options, request, reply), packed.lasts)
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


def _lifetime(settings: Settings, options: Options, request: Request, reply: object) -> float:
    ttl = settings.ttl if options.ttl is None else options.ttl
    if not callable(ttl):
        return ttl
    try:
        chosen = ttl(request, reply)
        return math.inf if chosen is None else _checks.seconds("ttl", chosen, allow_zero=True)
    except Exception as error:
        raise as_uncacheable(error, "ttl", "the ttl function") from None


def restamped(ticket: Ticket[Any], entry: Entry, ledger: Ledger, ours: set[int]) -> Entry | None:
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
