"""The settings of a cache, checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from . import _checks
from ._keys import Request
from ._policy import Policy

Lifetime: TypeAlias = _checks.Duration | Callable[[Request, Any], _checks.Duration | None] | None


@dataclass(frozen=True, kw_only=True)
class Resilience:
    """What happens when a tier, a model or another caller is slow or down.

    Attributes:
        stale_if_error: How long past its deadline an answer may stand in for a failed call.
        early_refresh: A hit this close to the deadline renews the answer, once. It is cut to
            half of an entry's lifetime.
        max_wait: The longest that a request waits for an equal one. 0 turns coalescing off.
        grace: How long an instance that cannot check for invalidations serves as before.
            After that it serves only entries younger than this.
    """

    stale_if_error: _checks.Duration = 0
    early_refresh: _checks.Duration = 0
    max_wait: _checks.Duration = 600
    grace: _checks.Duration = 300

    def __post_init__(self) -> None:
        for name in vars(self):
            self.seconds(name)

    def seconds(self, name: str) -> float:
        return _checks.seconds(name, getattr(self, name), allow_zero=True)


@dataclass(frozen=True, kw_only=True)
class Settings:
    namespace: str
    version: str | None
    ttl: float | Callable[[Request, Any], object]
    has_own_ttl: bool
    require_tenant: bool | None
    policy: Policy
    resilience: Resilience
    clock: Callable[[], float]
