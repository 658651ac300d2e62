"""Sees the documents and the replies that a pipeline's result is made of."""

from typing import Any

from .._errors import Uncacheable
from .._providers.replies import check_reply


class Observer:
    """An adapter tells it what its framework reports. A result's text says none of this."""

    def __init__(self) -> None:
        self.documents: list[Any] = []
        self.parsed_objects: list[object] = []
        self.ran_parser = False
        """One that may stream what it would reject when given the whole text."""
        self.ran_graph = False
        self.flaw: Uncacheable | None = None

    def hear_reply(self, reply: object, **expectations: Any) -> None:
        """A result is refused if a reply behind it would not be stored by itself."""
        try:
            check_reply(reply, **expectations)
        except Uncacheable as why:
            self.flaw = why

    def check(self) -> None:
        if self.flaw:
            raise self.flaw
