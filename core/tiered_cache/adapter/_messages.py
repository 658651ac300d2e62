"""Rules for messages that both frameworks share."""

import os
from typing import Any

from .._ids import original_id
from .._keys import file_digest
from .._policy import Policy

_LONGEST_PATH = 4096


class CallIds:
    """Numbers tool calls in the order they are made, in place of their generated ids."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def declare(self, id: object) -> object:
        return self._numbers.setdefault(id, len(self._numbers)) if type(id) is str else id

    def refer(self, id: object) -> object:
        if type(id) is int:
            return [id]  # must not pass for one of our numbers
        if type(id) is list:  # these count as they are, whichever alias a hit gave them
            return [original_id(one) for one in id]
        return self._numbers.get(id, id) if type(id) is str else id


def trimmed(text: Any, policy: Policy) -> Any:
    return text.strip() if policy.trim_whitespace and isinstance(text, str) else text


def local_file(location: object) -> object:
    """Return the digest of the file that a block points to, or None if it is not local."""
    if not isinstance(location, str) or len(location) > _LONGEST_PATH:
        return None
    path = location.removeprefix("file://")
    return file_digest(path) if "://" not in path and os.path.isfile(path) else None
