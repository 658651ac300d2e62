"""The one answer to "is this entry live?". No I/O."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from .._storage.entry import Entry
from .ledger import Ledger

Validity: TypeAlias = Literal["live", "expired", "invalidated"]


def validity(
    entry: Entry, ledger: Ledger, now: float, labels: Sequence[int] = (), slack: float = 0
) -> Validity:
    """Judge an entry.

    Args:
        labels: Those of the request that would read it.
        slack: Seconds by which its deadline is taken to be later.
    """
    if entry.deadline + slack <= now:
        return "expired"
    return "live" if ledger.admits(entry, labels) else "invalidated"
