"""LangChain's messages in canonical form."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from tiered_cache import Policy
from tiered_cache.adapter import MARKER, CallIds, Keyer, by_name, contents_in, original_id, trimmed

_CHUNK_TYPES = {
    "AIMessageChunk": "ai",
    "HumanMessageChunk": "human",
    "SystemMessageChunk": "system",
    "ToolMessageChunk": "tool",
    "FunctionMessageChunk": "function",
    "ChatMessageChunk": "chat",
}
# `artifact` is for the application, and the chunk fields are spent once a stream is joined.
_UNSENT = frozenset(
    {"type", "content", "id", "usage_metadata", "artifact", "tool_call_chunks", "chunk_position"}
)
# What a reply's metadata says about its own making. Providers read some other keys back.
_RECEIPT_KEYS = frozenset(
    f"""{MARKER} id object created created_at model service_tier system_fingerprint headers
    token_usage usage usage_metadata logprobs metrics ResponseMetadata status incomplete_details
    finish_reason normalized_finish_reason finish_state stop_reason stopReason stop_sequence
    stop_details done done_reason total_duration load_duration prompt_eval_count
    prompt_eval_duration eval_count eval_duration safety_ratings prompt_feedback metadata
    user""".split()
)
# These steer how blocks, reasoning and tool calls are translated for the next provider.
_TRANSLATION_KEYS = frozenset({"model_provider", "model_name", "output_version"})
_CALL_BLOCKS = frozenset({"tool_call", "tool_use", "function_call"})
_ITEM_IDS = "__openai_function_call_ids__"


def _when_bare(kind: type[BaseMessage]) -> tuple[Any, object, int]:
    """Return a getter of the fields that could be sent, their empty values, and a count of all."""
    state = vars(kind(content=""))
    fields = itemgetter(*state.keys() - _UNSENT)
    return fields, fields(state), len(state)


PLAIN_MESSAGES: dict[type, tuple[Any, object, int]] = {
    kind: _when_bare(kind) for kind in (HumanMessage, SystemMessage, AIMessage)
}


def canonical_messages(messages: Sequence[BaseMessage], keyer: Keyer, policy: Policy) -> list[Any]:
    ids, flat = CallIds(), []
    for message in messages:
        state, usual = vars(message), PLAIN_MESSAGES.get(type(message))
        # Most messages are bare text, and one comparison tells that.
        if (
            usual
            and type(content := state["content"]) is str
            and usual[0](state) == usual[1]
            and len(state) == usual[2]
            and not (message.__pydantic_extra__ or policy.trim_whitespace)
        ):
            flat.append({"type": state["type"], "content": content})
        else:
            flat.append(_message(message, keyer, policy, ids))
    return flat


def _message(message: BaseMessage, keyer: Keyer, policy: Policy, ids: CallIds) -> dict[str, Any]:
    state = vars(message)
    rest = {name: value for name, value in state.items() if name not in _UNSENT and value}
    if message.__pydantic_extra__:
        rest["extra"] = message.__pydantic_extra__
    if rest:
        rest = _details(message, rest, ids)
        if files := contents_in(state["additional_kwargs"], policy):
            rest["<files>"] = files
    content = state["content"]
    if type(content) is list:
        content = keyer.flatten([_block(block, policy, ids) for block in content])
    elif policy.trim_whitespace or type(content) is not str:
        content = keyer.flatten(trimmed(content, policy))
    flat = {"type": _CHUNK_TYPES.get(state["type"], state["type"]), "content": content}
    return flat | keyer.flatten(by_name(rest)) if rest else flat


def _details(message: BaseMessage, rest: dict[str, Any], ids: CallIds) -> dict[str, Any]:
    if "tool_call_id" in rest:
        rest["tool_call_id"] = ids.refer(rest["tool_call_id"])
    if not isinstance(message, AIMessage):
        return rest
    for name in ("tool_calls", "invalid_tool_calls"):
        if name in rest:
            rest[name] = [by_name(c | {"id": ids.declare(c.get("id"))}) for c in rest[name]]
    # `parsed` repeats the content, as an object.
    extras = {k: v for k, v in message.additional_kwargs.items() if v is not None and k != "parsed"}
    if "tool_calls" in extras:
        extras["tool_calls"] = [
            _block(call, None, ids, is_call=True) for call in extras["tool_calls"]
        ]
    if _ITEM_IDS in extras:
        extras[_ITEM_IDS] = {original_id(id): item for id, item in extras[_ITEM_IDS].items()}
    plain_text = isinstance(message.content, str) and not extras and "tool_calls" not in rest
    metadata = {
        key: value
        for key, value in message.response_metadata.items()
        if not (value is None or key in _RECEIPT_KEYS or (plain_text and key in _TRANSLATION_KEYS))
    }
    rest |= {"additional_kwargs": by_name(extras), "response_metadata": by_name(metadata)}
    return {name: value for name, value in rest.items() if value}


def _block(block: Any, policy: Policy | None, ids: CallIds, is_call: bool = False) -> Any:
    if not isinstance(block, dict):
        return trimmed(block, policy) if policy else block
    # `index` is a block's place in a stream.
    block = {name: value for name, value in block.items() if name != "index"}
    if isinstance(id := block.get("id"), str) and id.startswith("lc_"):
        del block["id"]
    if is_call or block.get("type") in _CALL_BLOCKS:
        block |= {name: ids.refer(block[name]) for name in ("id", "call_id") if name in block}
    elif block.get("type") == "custom_tool_call" and "call_id" in block:
        block["call_id"] = original_id(block["call_id"])
    elif policy and block.get("type") == "text":
        block["text"] = trimmed(block.get("text"), policy)
    elif policy and (files := contents_in(block, policy)):
        block["<files>"] = files
    return by_name(block)
