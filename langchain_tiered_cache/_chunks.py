"""Between a whole chat reply and its chunks."""

import json
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, Generation

from tiered_cache.adapter import assemble, pieces

_THOUGHTS = ("reasoning_content", "reasoning", "thinking")


def snapshot(value: Any) -> Any:
    """Copy a chunk's containers, which LangChain and the reader both go on to change."""
    if isinstance(value, dict):
        return type(value)({name: snapshot(item) for name, item in value.items()})
    if type(value) is list:
        return [snapshot(item) for item in value]
    if isinstance(value, BaseMessage | Generation):
        return value.model_copy(update=snapshot(vars(value)))
    return value


def joined(chunks: list[ChatGenerationChunk], output_version: str | None) -> ChatGeneration:
    """Return what `invoke` would have made of a provider's chunks."""
    for chunk in chunks:
        part = chunk.message
        part.response_metadata = (chunk.generation_info or {}) | part.response_metadata
    closing = ChatGenerationChunk(message=AIMessageChunk(content="", chunk_position="last"))
    whole = chunks[0] + [*chunks[1:], closing]
    message = message_chunk_to_message(whole.message)
    if output_version == "v1":
        if isinstance(message.content, str):  # it is not in blocks yet, whatever it says
            message.response_metadata.pop("output_version", None)
        message.content = list(message.content_blocks)  # type: ignore[arg-type]
        message.response_metadata["output_version"] = "v1"
    return ChatGeneration(message=message, generation_info=whole.generation_info)


def message_chunks(message: AIMessage) -> Iterator[AIMessageChunk]:
    """Yield chunks that add up to the message. The last carries all but its content."""
    metadata = message.response_metadata
    # Each chunk needs these to be read as blocks, and LangChain does not add them up.
    shared = {key: metadata[key] for key in ("model_provider", "output_version") if key in metadata}
    # A model thinks before it answers.
    extras = dict(message.additional_kwargs)
    thoughts = [
        {name: part}
        for name in _THOUGHTS
        if (thought := extras.get(name) and extras.pop(name))
        for part in (pieces(thought) if type(thought) is str else [thought])
    ]
    blank: Any = "" if isinstance(message.content, str) else []
    parts = [(blank[:], thought) for thought in thoughts]
    for content, thought in parts + [(piece, {}) for piece in _content_pieces(message.content)]:
        fields = {
            "content": content,
            "additional_kwargs": thought,
            "response_metadata": dict(shared),
            "type": "AIMessageChunk",
            "id": message.id,
            "tool_calls": [],
            "invalid_tool_calls": [],
            "tool_call_chunks": [],
        }
        yield assemble(AIMessageChunk, fields)
    calls = [(call, json.dumps(call["args"])) for call in message.tool_calls]
    yield AIMessageChunk(
        content=blank,
        additional_kwargs=extras,
        response_metadata=metadata,
        name=message.name,
        id=message.id,
        usage_metadata=message.usage_metadata,
        tool_call_chunks=[
            {"name": call["name"], "args": arguments, "id": call["id"], "index": index}
            for index, (call, arguments) in enumerate(calls)
        ],
        chunk_position="last",
    )


def _content_pieces(content: Any) -> Iterator[Any]:
    if isinstance(content, str):
        yield from pieces(content)
        return
    for position, block in enumerate(content):
        if not isinstance(block, dict):
            yield [block]
            continue
        # Chunks of one block are joined by their index.
        block = {"index": position, **block}
        if block.get("type") != "text" or not block.get("text"):
            yield [block]
            continue
        first, *rest = pieces(block["text"])
        yield [block | {"text": first}]
        yield from ([{"type": "text", "text": text, "index": block["index"]}] for text in rest)
