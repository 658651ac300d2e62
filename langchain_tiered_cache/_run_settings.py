"""What a run's config adds to the key of the application's code."""

from collections.abc import Collection
from typing import Any

from tiered_cache.adapter import Uncacheable, by_name

from ._compat import GRAPH, GRAPH_RESUMING, GRAPH_RUNTIME, GRAPH_SCRATCHPAD

# LangGraph's place in its own run, tracing, and this cache's options.
_PLUMBING = ("__", "checkpoint_")
_TRACING = (*_PLUMBING, "langgraph_", "ls_", "lc_", "cache_")
_CONFIGS = ("config", "get_config", "ensure_config", "run_manager", "var_child_runnable_config")


def run_settings(config: Any, words: Collection[str]) -> dict[str, Any]:
    """Return what code with these words in it may read from its config.

    A thread's id, the tags and the metadata differ from call to call and seldom matter, so they
    count only if the code mentions them.
    """
    configurable = config["configurable"]
    runtime = configurable.get(GRAPH_RUNTIME)
    if runtime is None and any(name.startswith(GRAPH) for name in configurable):
        raise Uncacheable("unidentified", "this version of LangGraph keeps its context elsewhere")
    found = {name: value for name, value in configurable.items() if not name.startswith(_PLUMBING)}
    if not ("thread_id" in words or "configurable" in words):
        found.pop("thread_id", None)
    if any(word in words for word in _CONFIGS):
        if "metadata" in words:
            found["(metadata)"] = own_metadata(config["metadata"], words)
        found |= {f"({n})": config.get(n) for n in ("tags", "run_name") if n in words}
    for name in ("context", "previous"):
        if runtime is not None and (value := getattr(runtime, name)) is not None:
            found[f"({name})"] = value
    if getattr(runtime, "store", None) is not None and ("store" in words or "get_store" in words):
        raise Uncacheable("server_state", "it uses the graph's store")
    if "interrupt" in words and runtime is not None:
        raise Uncacheable("server_state", "it may interrupt the graph to ask a person")
    return by_name(found)


def own_metadata(metadata: dict[str, Any], words: Collection[str]) -> dict[str, Any]:
    return by_name({k: v for k, v in metadata.items() if k in words or not k.startswith(_TRACING)})


def tool_runtime(runtime: Any, words: Collection[str]) -> list[object]:
    """Key the `ToolRuntime` that an agent gives to a tool. Its config is keyed with the run's."""
    parts = (
        getattr(runtime, name) if name in words else None for name in ("state", "tool_call_id")
    )
    return [runtime.context, *parts]


def check_not_resumed(config: Any) -> None:
    """A stored result would skip the question that a person was asked, and reuse the answer."""
    configurable = config["configurable"]
    scratchpad = configurable.get(GRAPH_SCRATCHPAD)
    if configurable.get(GRAPH_RESUMING) or getattr(scratchpad, "resume", None):
        raise Uncacheable("server_state", "it was resumed after an interrupt")
