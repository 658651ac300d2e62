"""Stores only the place where a result repeats its input, as an agent's does.

So no prompt is stored, and a hit has the caller's own message ids and tool-call ids.
"""

import itertools
from collections.abc import Callable
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import AddableDict

from ._chunks import snapshot

# A shorter id may equal some text by chance.
_SHORTEST_UNIQUE_ID = 8


def mapped(value: Any, change: Callable[[Any], object], depth: int = 0) -> Any:
    """Apply `change` to each leaf of nested lists, tuples and dicts."""
    if depth < 100 and type(value) in (dict, AddableDict):
        return {name: mapped(item, change, depth + 1) for name, item in value.items()}
    if depth < 100 and type(value) in (list, tuple):
        return type(value)(mapped(item, change, depth + 1) for item in value)
    return change(value)


def _map_ids(message: Any, change: Callable[[Any], object]) -> None:
    state = vars(message)
    state |= {name: change(state[name]) for name in ("id", "tool_call_id") if name in state}
    if "tool_calls" in state:
        state["tool_calls"] = [call | {"id": change(call["id"])} for call in state["tool_calls"]]


class RepeatedInput:
    def __init__(self) -> None:
        self._leaves: list[Any] = []
        """The input's strings, messages and ids, as they were before the call."""
        self._places: dict[object, int] = {}
        self._messages: list[tuple[BaseMessage, int]] = []

    def note(self, leaf: object) -> None:
        """Take the next leaf of the input."""
        if isinstance(leaf, BaseMessage):
            self._messages.append((leaf, len(self._leaves)))
            self._leaves.append(snapshot(leaf))
            _map_ids(leaf.model_copy(), lambda id: self._add(("id", id), id))
        elif type(leaf) is str:
            self._add(leaf, leaf)

    def _add(self, identity: object, text: str | None) -> None:
        if text:
            self._places.setdefault(identity, len(self._leaves))
        self._leaves.append(text)

    def _place(self, leaf: Any, is_id: bool) -> int | None:
        if type(leaf) is str:
            as_id = is_id or len(leaf) >= _SHORTEST_UNIQUE_ID
            return self._places.get(("id", leaf) if as_id else None, self._places.get(leaf))
        if isinstance(leaf, BaseMessage):
            place = self._by_id.get(leaf.id or id(leaf))
            blank = {"id": None}
            if place is not None and vars(leaf) | blank == vars(self._leaves[place]) | blank:
                return place
        return None

    @cached_property
    def _by_id(self) -> dict[object, int]:
        """Read after the call, since a graph gives its input messages ids as it runs."""
        return {message.id or id(message): place for message, place in self._messages}

    def holds(self, value: object) -> bool:
        """Say whether a message, an id or a text came with the input."""
        return self._place(value, is_id=True) is not None

    def cut_from(self, result: object, change: Callable[[Any], Any]) -> list[object]:
        """Return a result with holes, and what fills them. `change` copies each other leaf."""
        holes: dict[int, int] = {}
        numbers = itertools.count()

        def cut(leaf: Any, is_id: bool = False) -> object:
            number, place = next(numbers), self._place(leaf, is_id)
            if place is not None:
                holes[number] = place
                return None
            stored = change(leaf)
            if isinstance(leaf, BaseMessage):
                vars(stored).update(content=mapped(leaf.content, cut))
                _map_ids(stored, lambda id: cut(id, is_id=True))
            return stored

        return [mapped(result, cut), holes]

    def fill(self, stored: Any, change: Callable[[Any, bool], object]) -> Any:
        """Undo `cut_from`. `change` gets each message, and whether it is the input's."""
        result, holes = stored
        numbers = itertools.count()

        def filled(leaf: Any) -> object:
            place = holes.get(next(numbers))
            if place is not None:
                leaf = snapshot(self._leaves[place])
            elif isinstance(leaf, BaseMessage):
                vars(leaf)["content"] = mapped(leaf.content, filled)
                _map_ids(leaf, filled)
            if isinstance(leaf, BaseMessage):
                change(leaf, place is not None)
            return leaf

        return mapped(result, filled)
