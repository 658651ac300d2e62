"""Many requests in one round trip to each tier, and one call for those that miss."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from typing import TypeVar

from ._call import Call
from ._engine import Engine
from ._runtime import Runtime
from ._stack import Found
from ._ticket import Ticket, collecting

T = TypeVar("T")


async def run_many(
    engine: Engine,
    rt: Runtime,
    calls: Sequence[Call[T]],
    compute: Callable[[list[int]], Awaitable[Sequence[T]]],
) -> list[T]:
    """Return a reply for each call. The calls are distinct, and of one kind and one mode.

    `compute` gets the positions of those that missed.
    """
    tickets = [Ticket(call) for call in calls]
    keyed = {ticket.key: ticket for ticket in tickets if engine.admit(ticket)}
    if keyed:
        await _look_up(engine, rt, keyed)
    if missing := [index for index, ticket in enumerate(tickets) if not ticket.hit]:
        replies = await compute(missing)
        if len(replies) != len(missing):
            raise ValueError(f"The model gave {len(replies)} results for {len(missing)} inputs.")
        for index, reply in zip(missing, replies, strict=True):
            tickets[index].reply = reply
        await _store(engine, rt, [ticket for ticket in tickets if ticket.storable])
    return [ticket.reply for ticket in tickets]


async def _look_up(engine: Engine, rt: Runtime, tickets: dict[bytes, Ticket[T]]) -> None:
    def accept(found: Found) -> bool:
        return engine.accept(tickets[found.entry.key], False, found)

    first = next(iter(tickets.values()))
    hits: dict[bytes, Found] = {}
    if first.call.options.mode != "refresh":
        links = engine.stack.links_for(first.request.kind)
        ledger = await engine.keeper.current(rt)
        hits = await engine.stack.read(rt, list(tickets), ledger, accept, links)
    ledger = await engine.keeper.current(rt, for_stamp=len(hits) < len(tickets))
    for key, ticket in tickets.items():
        if key in hits:
            engine.served(ticket, hits[key])
        else:
            engine.missed(ticket).ledger = ledger


async def _store(engine: Engine, rt: Runtime, tickets: list[Ticket[T]]) -> None:
    made = []
    for ticket in tickets:
        try:
            made.append((ticket, engine.entry_for(ticket, ticket.reply, share=len(tickets))))
        except Exception as error:
            engine.not_stored(error, ticket.request)
    entries = await engine.admitted(rt, made) if made else []
    if packed := [engine.stack.pack(entry) for entry in entries if entry]:
        await engine.stack.write(rt, packed, engine.stack.links_for(packed[0].entry.kind))


async def run_each(
    engine: Engine,
    rt: Runtime,
    calls: Sequence[Call[T]],
    compute: Callable[[list[int]], Awaitable[Sequence[T]]],
) -> list[T]:
    """Like `run_many`, for calls that may differ in anything, and that may be coalesced."""
    tickets: list[Ticket[T]] = []
    try:
        for call in calls:
            # Two batches that each waited for the other's requests would never start.
            may_wait = all(ticket.hit for ticket in tickets)
            tickets.append(await engine.look_up(rt, call, sees_failure=True, may_wait=may_wait))
        missing = {index: ticket for index, ticket in enumerate(tickets) if not ticket.hit}
        try:
            with ExitStack() as stack:
                for ticket in missing.values():
                    stack.enter_context(collecting(ticket.sources))
                    stack.enter_context(ticket.call.watching())
                replies = await compute(list(missing)) if missing else []
        except Exception:
            if not all([await engine.fall_back(rt, ticket) for ticket in missing.values()]):
                raise
        else:
            for ticket, reply in zip(missing.values(), replies, strict=False):
                ticket.reply = reply
                await engine.store(rt, ticket, reply)
    finally:
        for ticket in tickets:
            ticket.abandon()
    return [ticket.reply for ticket in tickets]
