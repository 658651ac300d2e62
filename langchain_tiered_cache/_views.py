"""Finds a model's cache, and shows the model to LangChain's own methods without it."""

from typing import Any

from langchain_core.globals import get_llm_cache

from tiered_cache.adapter import BINDING, Binding


def binding_for(model: Any) -> Binding | None:
    """Return None unless the model's cache, or else the global one, is a `TieredCache`."""
    cache = model.cache
    if cache is None or cache is True:
        cache = get_llm_cache()
    return vars(cache).get(BINDING) if hasattr(cache, "__dict__") else None


class View:
    """Stands in for `self` in a method of the base class. All else is the model's own.

    So no copy of the model is made, and its own methods never meet the view.
    """

    cache = False

    def __init__(self, model: Any) -> None:
        self._viewed = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._viewed, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._viewed)
