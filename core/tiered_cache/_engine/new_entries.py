"""Turns a fresh reply into an entry. No I/O."""

import math
import time
from typing import Any, TypeVar

from msgspec import structs

from .. import _checks
from .._configuration import Settings
from .._errors import Uncacheable, as_uncacheable
from .._invalidation.ledger import Ledger, key_label, labels_of
from .._options import Options
from .._policy import Request
from .._storage import codec
from .._storage.entry import Entry
from .lookup import Lookup

T = TypeVar("T")


def entry_for(settings: Settings, lookup: Lookup[T], reply: T, share: int = 1) -> Entry:
    """Build the entry for a reply, one of `share` that the model made in one call."""
    call, request, now = lookup.call, lookup.request, settings.clock()
    seconds, tenant = time.perf_counter() - lookup.started, call.options.tenant
    call.check_unchanged()
    packed = call.pack(reply)
    settings.policy.check_reply(request, reply)
    payload = codec.pack(packed.value, lookup.types)
    settings.policy.check_size(payload)
    labels = {*lookup.labels, *labels_of(tenant, frozenset(packed.tags))}
    lifetime = min(_lifetime(settings, call.options, request, reply), packed.lasts)
    deadline = min(now + lifetime, packed.ends_at)
    # An answer ends when anything that it was built from does.
    for source in lookup.sources:
        if source.tenant not in (tenant, None):
            raise Uncacheable("no_tenant", "it was built from another tenant's answers")
        labels.update(source.labels)
        deadline = min(deadline, source.deadline)
    if deadline <= now:
        raise Uncacheable("invalidated", "its lifetime is already over")
    return Entry(
        key=lookup.key,
        created=now,
        deadline=deadline,
        epoch=lookup.ledger.epoch,
        stamp=lookup.ledger.seq,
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


def restamped(lookup: Lookup[Any], entry: Entry, ledger: Ledger, ours: set[int]) -> Entry | None:
    """A new entry outlives the marks that made way for it, or for an answer that it is built on."""
    if ledger.admits(entry):
        return entry
    inherited: set[int] = set()
    for source in lookup.sources:
        if not ledger.spares(source.labels, max(source.stamp, entry.stamp)):
            return None
        inherited.update(source.labels)
    own = {key_label(entry.key), *lookup.labels, *(set(entry.labels) - inherited)} - ours
    if entry.epoch != ledger.epoch or not ledger.spares(own, entry.stamp):
        return None
    return structs.replace(entry, stamp=ledger.seq)
