"""LlamaIndex's messages in canonical form."""

from collections.abc import Sequence
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, MessageRole, TextBlock

from tiered_cache import Policy
from tiered_cache.adapter import (
    MARKER,
    CallIds,
    Keyer,
    by_name,
    content_at,
    contents_in,
    file_digest,
    trimmed,
)

# What some providers note on their reply about its making.
_RECEIPT_KEYS = frozenset(
    {MARKER, "usage", "stop_reason", "prompt_tokens", "completion_tokens", "total_tokens"}
)


def canonical_messages(messages: Sequence[ChatMessage], keyer: Keyer, policy: Policy) -> list[Any]:
    ids = CallIds()
    return [_message(message, keyer, policy, ids) for message in messages]


def _message(message: ChatMessage, keyer: Keyer, policy: Policy, ids: CallIds) -> dict[str, Any]:
    blocks, role = message.blocks, message.role
    if len(blocks) == 1 and type(blocks[0]) is TextBlock:
        content = trimmed(blocks[0].text, policy)
    else:
        content = [_block(block, policy, ids) for block in blocks]
    flat = {"type": getattr(role, "value", role), "content": keyer.flatten(content)}
    extras = dict(message.additional_kwargs)
    if extras and role in (MessageRole.ASSISTANT, MessageRole.MODEL):
        extras = {k: v for k, v in extras.items() if k not in _RECEIPT_KEYS and v not in (None, [])}
        if isinstance(calls := extras.get("tool_calls"), list):
            extras["tool_calls"] = [_provider_call(call, ids) for call in calls]
    if files := extras and contents_in(extras, policy):
        extras["<files>"] = files
    if "tool_call_id" in extras:
        extras["tool_call_id"] = ids.refer(extras["tool_call_id"])
    return flat | {"additional_kwargs": keyer.flatten(by_name(extras))} if extras else flat


def _block(block: Any, policy: Policy, ids: CallIds) -> Any:
    fields = {name: value for name, value in vars(block).items() if value is not None}
    if "text" in fields:
        fields["text"] = trimmed(fields["text"], policy)
    if "tool_call_id" in fields:
        fields["tool_call_id"] = ids.declare(fields["tool_call_id"])
    if "path" in fields:  # the name may be sent as a title, and the content is read later
        fields["path"] = [str(fields["path"]).rpartition("/")[2], file_digest(fields["path"])[1]]
    if "url" in fields and (file := content_at(str(fields["url"]), policy)):
        fields["<file>"] = file
    for name, value in fields.items():
        if hasattr(value, "getvalue"):  # it is read from the start, wherever it stands
            fields[name] = value.getvalue()
        elif name == "content" and type(value) is list:
            fields[name] = [_block(inner, policy, ids) for inner in value]
    return fields


def _provider_call(call: Any, ids: CallIds) -> Any:
    """A streamed call and a whole one are objects of different classes, with the same fields."""
    fields = call.model_dump(exclude_none=True) if hasattr(call, "model_dump") else call
    if not isinstance(fields, dict):
        return call
    fields = {name: value for name, value in fields.items() if name != "index"}
    fields["id"] = ids.declare(fields.get("id"))
    return by_name({k: by_name(v) if k == "function" else v for k, v in fields.items()})
