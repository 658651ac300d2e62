"""The cache that a command works on."""

import os
from collections import Counter
from typing import Any

from .._cache import Cache, engine_of
from .._configuration import keywords_from_environment
from .._errors import ConfigurationError, TierError
from .._events import Event
from .._invalidation.ledger import Ledger
from ..tiers import DiskTier, GCSTier, RedisTier


class _UnrenewedDisk(DiskTier):
    renews_damaged_file = False  # a command destroys nothing that it was not asked to


_TIERS = {"disk": _UnrenewedDisk, "redis": RedisTier, "gcs": GCSTier}


class Target:
    """The persistent tiers that flags or `TIERED_CACHE_*` variables name. Flags win.

    Args:
        may_create: The command fills a disk file, so the file need not exist yet.
    """

    def __init__(self, flags: dict[str, str | None], *, may_create: bool) -> None:
        given = {name: value for name, value in flags.items() if value is not None}
        keywords: dict[str, Any] = keywords_from_environment() | given
        places = {name: keywords.pop(name) for name in _TIERS if name in keywords}
        if not places:
            raise ConfigurationError(
                "No tier is named. Give --disk, --redis or --gcs, or set TIERED_CACHE_DISK, "
                "TIERED_CACHE_REDIS or TIERED_CACHE_GCS."
            )
        disk = places.get("disk")
        if disk and not may_create and not os.path.exists(os.path.expanduser(disk)):
            raise ConfigurationError(f"There is no cache file at {disk}. Check --disk.")
        self._failed: set[str] = set()
        self._written = Counter[str]()
        tiers = [_TIERS[name](place) for name, place in places.items()]
        self.cache = Cache(tiers=tiers, listeners=[self._listen], **keywords)
        self.engine = engine_of(self.cache)
        self.popularity = self.engine.popularity
        self.guarded_tiers = self.engine.stack.guarded_tiers
        self.namespace = self.engine.settings.namespace

    def __str__(self) -> str:
        names = ", ".join(guarded.name for guarded in self.guarded_tiers)
        return f"namespace {self.namespace!r} ({names})"

    def _listen(self, event: Event) -> None:
        if event.type == "error":
            self._failed.add(event.tier)
        elif event.type == "write":
            self._written[event.tier] += event.count

    def check_tiers(self, each_wrote: int = 0) -> None:
        """Raise if a tier has failed. The engine carries on without one; a command must not."""
        failed = [guarded for guarded in self.guarded_tiers if guarded.name in self._failed]
        if failed:
            raise TierError("; ".join(f"the {x.name} tier failed: {x.last_error}" for x in failed))
        for guarded in self.guarded_tiers:
            if self._written[guarded.name] < each_wrote:
                raise TierError(f"the {guarded.name} tier is overloaded. Repeat the command.")

    def ledger(self) -> Ledger | None:
        return self.engine.keeper.peek()
