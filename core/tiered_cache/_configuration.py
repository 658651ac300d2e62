"""The settings of a cache, checked, and how `TIERED_CACHE_*` variables give them."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from . import _checks
from ._errors import ConfigurationError
from ._policy import Policy, Request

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


_PREFIX = "TIERED_CACHE_"
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


def parse_duration(name: str, text: str) -> float | None:
    """Read `90`, `15m`, `12h` or `7d` as seconds, and `none` as for ever."""
    lowered = text.strip().lower()
    if lowered == "none":
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd]?)", lowered)
    if not match or not float(match[1]):
        raise ConfigurationError(f"{name} must be like 90, 15m, 12h, 7d or none; got {text!r}.")
    return float(match[1]) * _UNITS[match[2]]


def _switch(name: str, text: str) -> bool:
    if text.lower() not in _SWITCHES:
        raise ConfigurationError(f"{name} must be true or false; got {text!r}.")
    return _SWITCHES[text.lower()]


def _text(name: str, text: str) -> str:
    return text


_READERS: dict[str, Callable[[str, str], object]] = {
    **dict.fromkeys(
        ("disk", "redis", "gcs", "namespace", "version", "secret", "old_secret"), _text
    ),
    "ttl": parse_duration,
    "require_tenant": _switch,
}


def keywords_from_environment() -> dict[str, Any]:
    """Return the keywords whose variable is set and not blank."""
    keywords = {}
    for keyword, read in _READERS.items():
        name = _PREFIX + keyword.upper()
        if text := os.environ.get(name, "").strip():
            keywords[keyword] = read(name, text)
    if "old_secret" in keywords:
        if "secret" not in keywords:
            raise ConfigurationError(f"{_PREFIX}OLD_SECRET needs {_PREFIX}SECRET as well.")
        keywords["secret"] = [keywords["secret"], keywords.pop("old_secret")]
    return keywords
