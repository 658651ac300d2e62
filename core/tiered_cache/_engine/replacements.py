"""Ends what a fresh reply replaces: on a refresh, or when a server has changed its model."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any

from cachetools import TTLCache

from .._concurrency.runtime import Runtime
from .._concurrency.workers import Workers
from .._errors import InvalidationError, Uncacheable
from .._events import Events
from .._invalidation.keeper import LedgerKeeper
from .._invalidation.ledger import key_label, label
from .call import Call
from .lookup import Lookup

# Each is a write of the ledger, so only so many are made in a minute.
_MOST_CHANGES, _MOST_NEWCOMERS = 4, 20
_ADVICE = "If it is a router, add 'reported_model' to Policy(ignore_settings=...)"


class Replacements:
    def __init__(self, keeper: LedgerKeeper, events: Events, clock: Callable[[], float]) -> None:
        self._keeper = keeper
        self._events = events
        self._workers = Workers("replace", 4)
        self._recent: TTLCache[str | None, list[None]] = TTLCache(1024, 60, clock)
        self._lock = threading.Lock()

    async def make_way(self, rt: Runtime, lookups: Sequence[Lookup[Any]]) -> set[int]:
        """Mark what the lookups' replies replace, on every instance. Return the labels."""
        labels = {key_label(lookup.key) for lookup in lookups if lookup.replaces}
        labels.update(self._on_new_model(lookups[0].call, lookups[0].reply))
        if labels:
            try:
                await rt.offload(self._workers, lambda: self._keeper.invalidate(list(labels)))
            except InvalidationError as error:
                line = f"Other instances may go on serving a replaced answer. {error}"
                self._events.say(logging.WARNING, line)
        return labels

    def _on_new_model(self, call: Call[object], reply: object) -> list[int]:
        """The ledger remembers which model last answered: its mark is as new as `seen`."""
        server = call.server_tag
        if server is None or (name := call.reported_model(reply)) is None:
            return []
        marks = self._keeper.ledger.marks
        seen, named = label(None, f"{server}?"), label(None, f"{server}={name}")
        if seen not in marks:
            return [seen, named] if self._may_write(None, _MOST_NEWCOMERS) else []
        if marks.get(named) == marks[seen]:
            return []
        if not self._may_write(server, _MOST_CHANGES):
            raise Uncacheable(
                "changed", f"the server answers with one model after another. {_ADVICE}"
            )
        line = f"A server now answers with another model, so its earlier answers end. {_ADVICE}."
        self._events.say(logging.WARNING, line)
        return [seen, named, label(None, server)]

    def _may_write(self, what: str | None, most: int) -> bool:
        with self._lock:
            writes = self._recent.setdefault(what, [])
            writes += [None] if len(writes) <= most else []
            return len(writes) <= most
