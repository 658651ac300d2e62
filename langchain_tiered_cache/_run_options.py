"""Reads `cache_*` keys from a run's metadata, and carries options to where LangChain does not."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable
from langchain_core.runnables.config import var_child_runnable_config

from tiered_cache.adapter import (
    OPTION_NAMES,
    Options,
    Tenants,
    current_options,
    streams_keep_options,
    using,
    wrap,
)

_KEYS = {f"cache_{name}": name for name in OPTION_NAMES}
_STREAMS = ("stream", "astream", "astream_events", "astream_log", "transform", "atransform")


def under_metadata(chosen: Options, metadata: Mapping[str, Any] | None, nested: bool) -> Options:
    if not metadata or _KEYS.keys().isdisjoint(metadata):
        return chosen
    given = {name: metadata[key] for key, name in _KEYS.items() if key in metadata}
    return chosen.under_run(given, nested=nested)


def under_config(chosen: Options, config: Mapping[str, Any]) -> Options:
    """The same for a config. Its manager also has the metadata of the runs around it."""
    manager = config.get("callbacks")
    metadata = getattr(manager, "metadata", {}) | (config.get("metadata") or {})
    return under_metadata(chosen, metadata, getattr(manager, "parent_run_id", None) is not None)


def carry_options() -> None:
    """Wrap what would lose the options of a call."""
    wrap(BaseRetriever, "invoke", _retrieving)
    wrap(BaseRetriever, "ainvoke", _aretrieving)
    for kind in set(_descendants(Runnable)):
        if kind.__module__.startswith(("langchain_core.runnables", "langgraph.pregel")):
            for name in vars(kind).keys() & _STREAMS:
                wrap(kind, name, streams_keep_options)


def _descendants(kind: Any) -> Iterator[type]:
    yield kind
    for child in kind.__subclasses__():
        yield from _descendants(child)


def _retrievers_options(retriever: Any, config: Any) -> AbstractContextManager[None]:
    """A retriever does not show its config to the embedder or the helpers that it calls."""
    ambient, outer = current_options(), var_child_runnable_config.get() or {}
    chosen = under_config(ambient, {**outer, **(config or {})})
    chosen = under_metadata(chosen, retriever.metadata, nested=False)
    if chosen is ambient:
        return nullcontext()
    if chosen.tenant is not None:
        Tenants.note()
    return using(chosen)


def _retrieving(original: Any) -> Callable[..., Any]:
    def invoke(self: Any, input: Any, config: Any = None, **kwargs: Any) -> Any:
        with _retrievers_options(self, config):
            return original(self, input, config, **kwargs)

    return invoke


def _aretrieving(original: Any) -> Callable[..., Any]:
    async def ainvoke(self: Any, input: Any, config: Any = None, **kwargs: Any) -> Any:
        with _retrievers_options(self, config):
            return await original(self, input, config, **kwargs)

    return ainvoke
