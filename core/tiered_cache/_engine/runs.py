"""What one run of a chain, an agent or a workflow remembers of its model calls."""

import json
import threading
from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

from cachetools import LRUCache

from .._concurrency.runtime import Runtime
from .receipts import Receipt

_MOST_REQUESTS, _MOST_REPLIES = 4096, 64
# What a step raises when it does not like its input, as against a fault of its own.
_COMPLAINTS = (ValueError, LookupError, TypeError, AssertionError)


class Delivery(NamedTuple):
    receipt: Receipt
    text: str
    id: object
    step: object
    """The step of the run that asked for it."""


class RunLog:
    """Counts equal requests, so that each is a sample of its own, as it is without a cache."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: LRUCache[Hashable, int] | None = None
        self.deliveries: deque[Delivery] = deque(maxlen=_MOST_REPLIES)
        self._blamed: deque[Receipt] = deque(maxlen=_MOST_REPLIES)
        self._first: Hashable = None

    def count(self, request: Hashable) -> int:
        """Return how often the run has made this request before."""
        with self._lock:
            if self._counts is None:
                if self._first is None:  # most runs make one request, and need no table
                    self._first = request
                    return 0
                self._counts = LRUCache(_MOST_REQUESTS)
                self._counts[self._first] = 1
            earlier = self._counts.get(request, 0)
            self._counts[request] = earlier + 1
            return earlier

    def blame(self, delivery: Delivery, error: BaseException) -> None:
        """Hear that the step which consumed a reply has failed."""
        causes = [cause for cause in (error, error.__cause__, error.__context__) if cause]
        if isinstance(error, json.JSONDecodeError):
            is_about_it = not delivery.text or error.doc.strip() in delivery.text
        else:
            is_about_it = any(isinstance(cause, _COMPLAINTS) for cause in causes)
        if is_about_it and not delivery.receipt.is_replay:
            self._blamed.append(delivery.receipt)

    async def fail(self, rt: Runtime) -> None:
        """Erase what a failed run could not use. One that recovered keeps it, to replay it all."""
        while self._blamed:
            await self._blamed.pop().reject(rt)
