"""Rules for messages that both frameworks share."""

from typing import Any

from .._policy import Policy
from .._storage.ids import original_id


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
