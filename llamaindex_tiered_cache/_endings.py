"""Works out how a stream ended, from all of its chunks."""

import json
from collections import defaultdict
from typing import Any

from tiered_cache.adapter import endings


def notes_of(response: Any) -> list[Any]:
    """Return the places where an integration may keep what the provider said of its reply."""
    message = getattr(response, "message", None)
    return [response.raw, response.additional_kwargs, message and message.additional_kwargs]


class StreamEnding:
    def __init__(self) -> None:
        self._reasons: set[str] = set()
        self._arguments: defaultdict[object, str] = defaultdict(str)

    def add(self, chunk: Any) -> None:
        self._reasons |= endings(notes_of(chunk))
        # LlamaIndex hides Bedrock's stop reason, and completes arguments that were cut off.
        if type(chunk.raw) is dict and (block := chunk.raw.get("contentBlockDelta")):
            text = block["delta"].get("toolUse", {}).get("input", "")
            self._arguments[block.get("contentBlockIndex")] += text

    def reasons(self) -> set[str]:
        try:
            for text in filter(None, self._arguments.values()):
                json.loads(text, strict=False)
        except ValueError:
            return self._reasons | {"length"}
        return self._reasons
