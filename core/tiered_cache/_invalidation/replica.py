"""One tier's copy of the ledger: how it is polled, read and replaced."""

import math
import os
from functools import partial

from msgspec import DecodeError, msgpack

from .._errors import TierError
from .._storage.encryption import Seal
from .._storage.entry import DamagedError, Envelope
from .._storage.guarded_tier import GuardedTier
from ..tiers import HEAD_BYTES
from .ledger import Ledger

_PURPOSE = b"ledger"
_PLAIN = Envelope({})


class LedgerCopy:
    """The stored value is a random revision, then one ledger for each secret in use.

    An instance with another secret, or none, so cannot wipe out a fleet's ledger, and
    instances halfway through a rotation can read each other's.
    """

    def __init__(self, guarded: GuardedTier, key: str, seals: dict[bytes, Seal]) -> None:
        self.guarded = guarded
        self.interval = 4.0 if guarded.tier.slow else 0.8
        """The longest that a reading of this copy is relied on."""
        self.ledger: Ledger | None = None
        self.reachable = False
        self.read_at = -math.inf
        self.has_news = False
        """Set until the keeper has merged it, so that an interrupted poll loses nothing."""
        self._key = key
        self._envelopes = {id: Envelope({id: seal}) for id, seal in seals.items()} or {b"": _PLAIN}
        self._head: bytes | None = None
        self._slots: dict[bytes, bytes] = {}
        self._complete = False

    @property
    def foreign(self) -> bool:
        """It holds a ledger, but only under secrets that this instance was not given."""
        return self.ledger is None and any(id not in self._envelopes and id for id in self._slots)

    @property
    def is_present(self) -> bool:
        return self._head is not None

    def read(self, now: float) -> None:
        """Poll the tier."""
        tier, reachable = self.guarded.tier, True
        try:
            if self.guarded.call(partial(tier.head, self._key)) != self._head:
                self.has_news = True
                self._load(self.guarded.call(self._fetch, patience=4))
        except TierError:
            reachable = False
        self.has_news |= reachable != self.reachable
        self.reachable, self.read_at = reachable, now

    def holds(self, ledger: Ledger) -> bool:
        return self._complete and (self.ledger is ledger or self.ledger == ledger)

    def replace(self, ledger: Ledger) -> bool:
        """Store the ledger unless the copy changed since it was read. Raises `TierError`."""
        if not self.guarded.breaker.allows(writing=True):
            raise TierError(f"the {self.guarded.name} tier is failing: {self.guarded.last_error}")
        body = msgpack.encode(ledger)
        slots = self._slots | {
            id: envelope.wrap(body, _PURPOSE, compress=False)
            for id, envelope in self._envelopes.items()
        }
        head = os.urandom(HEAD_BYTES)
        value = head + msgpack.encode(slots)
        swap = partial(self.guarded.tier.swap, self._key, self._head, value)
        # It takes three round trips, and a large ledger is megabytes.
        if not self.guarded.call(swap, writing=True, patience=4):
            return False
        self.ledger, self._head, self._slots, self._complete = ledger, head, slots, True
        return True

    def _fetch(self) -> bytes:
        return bytes(self.guarded.tier.get_many([self._key])[0] or b"")

    def _load(self, value: bytes) -> None:
        try:
            self._slots = msgpack.decode(value[HEAD_BYTES:], type=dict[bytes, bytes])
        except DecodeError:
            self._slots = {}
        try:
            ledgers = [
                msgpack.decode(envelope.unwrap(self._slots[id], _PURPOSE), type=Ledger)
                for id, envelope in self._envelopes.items()
                if id in self._slots
            ]
        except (DecodeError, ValueError, DamagedError):
            ledgers = []
        self.ledger = max(ledgers, key=lambda ledger: ledger.born, default=None)
        for ledger in ledgers:
            self.ledger = self.ledger and self.ledger.absorbing(ledger)
        self._complete = ledgers == [self.ledger] * len(self._envelopes)
        self._head = value[:HEAD_BYTES] or None  # last: it says that all is loaded
