"""The one stream of events that statistics, logs and telemetry listen to."""

import logging
import threading
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias

from cachetools import TTLCache
from msgspec import Struct

from ._concurrency import forks

logger = logging.getLogger("tiered_cache")

EventType: TypeAlias = Literal[
    "hit", "miss", "bypass", "stale", "not_stored", "read", "write", "error", "damaged", "breaker"
]


class Event(Struct, frozen=True, gc=False):
    """Something the cache did. It holds no prompt, answer, tenant or tag.

    A request ends as one `hit`, `miss` or `bypass`. After a miss may come `not_stored`, or
    `stale` if the model failed and an old answer was served. The other types concern a tier.

    Attributes:
        kind: The sort of request, such as `chat` or `embedding`.
        count: How many requests or keys this stands for.
        found: For a `read`, how many of its keys were served.
        seconds: How long the look-up or the tier call took.
        reason: Why, from a small fixed set. For a hit: `coalesced`, `semantic` or nothing.
            For `breaker`, the new state.
        detail: Why, in words.
        usage: For a hit, the tokens that the answer cost when it was made.
        saved_seconds: For a hit, how long the model took to make it.
    """

    type: EventType
    kind: str = ""
    model: str = ""
    tier: str = ""
    count: int = 1
    found: int = 0
    seconds: float = 0.0
    reason: str = ""
    detail: str = ""
    usage: dict[str, Any] | None = None
    saved_seconds: float = 0.0


Listener: TypeAlias = Callable[[Event], object]

# Not caching for these reasons is the policy at work, and no cause for a warning.
_EXPECTED = frozenset(
    {"mode", "temperature", "live_tool", "server_state", "predicate", "rejected", "invalidated"}
    | {"empty", "filtered", "unfinished"}
)
_QUIET_SECONDS = 300
_REMEMBERED_LINES = 1000


class Events:
    def __init__(self, listeners: Iterable[Listener]) -> None:
        self.listeners = tuple(listeners)
        self._said: TTLCache[str, None] = TTLCache(_REMEMBERED_LINES, _QUIET_SECONDS)
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def emit(self, event: Event) -> None:
        for listener in self.listeners:
            try:
                listener(event)
            except Exception as error:
                self.say(logging.WARNING, f"A listener raised {type(error).__name__}.")
        if event.detail:
            self._log(event)

    def _log(self, event: Event) -> None:
        if event.type == "error":
            self.say(logging.WARNING, f"The {event.tier} tier is failing: {event.detail}")
        elif event.type == "damaged":
            self.say(logging.WARNING, f"Skipped an entry in the {event.tier} tier: {event.detail}.")
        elif event.type == "breaker":
            self.say(logging.INFO, f"The {event.tier} tier {event.detail}.")
        else:
            level = logging.INFO if event.reason in _EXPECTED else logging.WARNING
            self.say(level, f"Not cached ({event.reason}): {event.detail}.")

    def say(self, level: int, line: str) -> None:
        """Log a line, unless it was logged a moment ago."""
        with self._lock:
            is_new = line not in self._said
            self._said.setdefault(line, None)
        if is_new:
            logger.log(level, "%s", line)
