"""The private names of LlamaIndex that this adapter needs.

A name that has moved costs hits and never gives a wrong one: the call goes uncached, or the
attribute is keyed like any other.
"""

from typing import Any

from llama_index.core import Settings

from tiered_cache.adapter import Uncacheable

# Attributes of an index, of its retriever and of a document store.
INDEX_STRUCT, TRANSFORMATIONS = "_index_struct", "_transformations"
INDEX, NODE_IDS = "_index", "_node_ids"
KEY_VALUE_STORE = "_kvstore"


def _needed(owner: object, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        detail = f"this version of LlamaIndex has moved `{name}`. Upgrade tiered-cache"
        raise Uncacheable("unidentified", detail) from None


def default_models() -> list[object]:
    """The public properties would build an OpenAI model where none is set."""
    return [_needed(Settings, "_llm"), _needed(Settings, "_embed_model")]


def nodes_in_memory(docstore: object) -> dict[str, Any] | None:
    """Return a document store's own dict of nodes, if it keeps one in this process."""
    collections = getattr(getattr(docstore, KEY_VALUE_STORE, None), "_collections_mappings", None)
    name = getattr(docstore, "_node_collection", None)
    return None if collections is None or name is None else collections.get(name, {})


def query_of(tool: object, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return _needed(tool, "_get_query_str")(*args, **kwargs)


def field_defaults(tool: object) -> dict[str, Any]:
    """Older versions have none."""
    return getattr(tool, "_field_defaults", {})


def tracked_response_id(llm: object) -> str | None:
    return getattr(llm, "_previous_response_id", None)
