"""The private names of LangChain and LangGraph that this adapter needs, checked once."""

import inspect
import os
from functools import cache
from typing import Any

from langchain_core.callbacks import AsyncCallbackManager, CallbackManager
from langchain_core.globals import get_debug
from langchain_core.language_models import BaseChatModel, BaseLLM, _utils
from langchain_core.runnables import Runnable
from langchain_core.tracers import context

from tiered_cache.adapter import is_stock

# Each name, and the parameters that it must start with.
_NEEDED: list[tuple[Any, str, str]] = [
    (_utils, "_normalize_messages", "messages"),
    (BaseChatModel, "_generate_with_cache", "self messages stop run_manager"),
    (BaseChatModel, "_agenerate_with_cache", "self messages stop run_manager"),
    (BaseChatModel, "_stream", "self messages stop"),
    (BaseChatModel, "_astream", "self messages stop"),
    (BaseChatModel, "_should_stream", "self async_api run_manager"),
    (BaseChatModel, "_convert_input", "self"),
    (BaseLLM, "_generate_helper", "self prompts stop run_managers new_arg_supported"),
    (BaseLLM, "_agenerate_helper", "self prompts stop run_managers new_arg_supported"),
    (BaseLLM, "_generate", "self prompts stop run_manager"),
    (BaseLLM, "_agenerate", "self prompts stop run_manager"),
    (BaseLLM, "_stream", "self prompt stop run_manager"),
    (BaseLLM, "_astream", "self prompt stop run_manager"),
    (BaseLLM, "_convert_input", "self"),
    (Runnable, "_call_with_config", "self func"),
    (Runnable, "_acall_with_config", "self func"),
    (Runnable, "_transform_stream_with_config", "self"),
    (Runnable, "_atransform_stream_with_config", "self"),
]

# Streams of content blocks, which older versions lack. Each pair is blocking, then async.
EVENT_STREAMS = "_chat_model_stream_v3", "_achat_model_stream_v3"
NATIVE_EVENTS = "_stream_chat_model_events", "_astream_chat_model_events"
REPLAY_EVENTS = "_replay_v2_events_for_cache_hit", "_areplay_v2_events_for_cache_hit"
WANTS_EVENTS = "_should_use_protocol_streaming"

CONFIGURABLE_MODEL = "_ConfigurableModel"
FILLED_ON_FIRST_USE = "_repr", "deps", "_serialized"
DOCSTORE_DICT = "_dict"

# What LangGraph adds to a run's `configurable`.
GRAPH = "__pregel"
GRAPH_RUNTIME, GRAPH_STREAM = f"{GRAPH}_runtime", f"{GRAPH}_stream"
GRAPH_SCRATCHPAD, GRAPH_RESUMING = f"{GRAPH}_scratchpad", f"{GRAPH}_resuming"

normalize_messages: Any = getattr(_utils, "_normalize_messages", None)
_hooks: Any = getattr(context, "_configure_hooks", None)
_is_tracing: Any = getattr(context, "_tracing_v2_is_enabled", None)


@cache
def moved() -> str | None:
    """Return a name that this version of LangChain no longer has in the expected form."""
    for owner, name, parameters in _NEEDED:
        if not callable(function := getattr(owner, name, None)):
            return name
        found = inspect.signature(function).parameters
        # As a tracer's wrapper does.
        passes_all_on = any(p.kind is p.VAR_POSITIONAL for p in found.values())
        if not (passes_all_on or " ".join(found).startswith(parameters)):
            return name
    return None


def may_have_listeners() -> bool:
    """Say whether LangChain could give a run a callback that its caller did not ask for."""
    if _hooks is None or _is_tracing is None or get_debug() or _is_tracing():
        return True
    for variable, _, _, switch in _hooks:
        if variable.get() is not None or (switch and switch in os.environ):
            return True
    # Tracing libraries add their handlers here.
    return not (is_stock(CallbackManager.__init__) and is_stock(AsyncCallbackManager.__init__))
