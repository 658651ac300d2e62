"""What the core asks of a framework's adapter, once the application has imported that framework."""

import importlib
import sys
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

from .._blocks import current_options
from .._options import Options

Role: TypeAlias = Literal["model", "store", "retriever", "tool", "step", "listener", "memory"]

# A module that shows a framework to be in use, and its adapter's module.
_ADAPTERS = {
    "langchain_core.runnables.config": "langchain_tiered_cache._framework",
    "llama_index.core.schema": "llamaindex_tiered_cache._framework",
}


class Holdings(NamedTuple):
    """The documents of a store.

    Attributes:
        documents: Each one's content by its id. Iterating may raise `Uncacheable`.
        attributes: Where the store keeps them, if that is in this process. They stay out of keys.
    """

    documents: Mapping[str, object]
    attributes: Collection[str] = ()


class Framework:
    packages: tuple[str, ...] = ()
    """How the names of its packages start."""
    roles: Mapping[str, Role] = {}
    """By the name of a base class. The first that fits wins."""
    derived: Collection[str] = ()
    """Attributes that its objects fill in on first use, or anew in each process."""

    def under_run(self, chosen: Options) -> Options:
        """Add the options of the framework's run that the caller is in."""
        return chosen

    def surroundings(self, words: Collection[str]) -> object:
        """Return what code with these names and strings may read from that run, or from globals."""
        return None

    def state(self, thing: object, state: dict[str, Any]) -> dict[str, Any]:
        """Return an object's attributes, as they are to be keyed."""
        return state

    def random_id(self, thing: object) -> str | None:
        """Return an object's `id` if the framework drew it at random."""
        return None

    def holdings(self, store: object) -> Holdings | None:
        """Return a store's documents, if they can be looked up."""
        return None


@cache
def _adapter(module: str) -> Framework:
    return importlib.import_module(module).FRAMEWORK  # type: ignore[no-any-return]


def frameworks() -> list[Framework]:
    return [_adapter(module) for sign, module in _ADAPTERS.items() if sign in sys.modules]


def ambient_options() -> Options:
    """Return the options of the block and of the run that the caller is in."""
    chosen = current_options()
    for framework in frameworks():
        chosen = framework.under_run(chosen)
    return chosen
