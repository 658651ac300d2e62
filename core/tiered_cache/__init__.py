"""Caches model replies in memory, on disk, in Redis and in Google Cloud Storage."""

from typing import TYPE_CHECKING

from ._blocks import options
from ._cache import Cache
from ._configuration import Resilience
from ._engine.explain import Explanation
from ._errors import CacheMiss, ConfigurationError, InvalidationError, TierError
from ._events import Event
from ._metrics.stats import Stats
from ._options import SHARED
from ._policy import Policy, Request
from .tiers import DiskTier, GCSTier, MemoryTier, RedisTier, Tier

if TYPE_CHECKING:
    from .semantic import Semantic

__all__ = [
    "SHARED",
    "Cache",
    "CacheMiss",
    "ConfigurationError",
    "DiskTier",
    "Event",
    "Explanation",
    "GCSTier",
    "InvalidationError",
    "MemoryTier",
    "Policy",
    "RedisTier",
    "Request",
    "Resilience",
    "Semantic",
    "Stats",
    "Tier",
    "TierError",
    "options",
]


def __getattr__(name: str) -> object:
    if name == "Semantic":  # on use, so that those who match exactly never wait for NumPy
        from .semantic import Semantic

        return Semantic
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
