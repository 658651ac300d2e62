"""How a model's generations are stored and served."""

import os
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.outputs import (
    ChatGeneration,
    ChatGenerationChunk,
    Generation,
    GenerationChunk,
)

from tiered_cache.adapter import (
    MARKER,
    Marker,
    Packed,
    Uncacheable,
    assemble,
    check_ending,
    check_not_empty,
    endings,
    pieces,
    unbilled,
    usage_in,
)

from ._chunks import joined, message_chunks

Generations = list[Any]
_THOUGHTS = frozenset({"reasoning", "thinking", "redacted_thinking", "reasoning_content"})


def check_generation(generation: Generation, *, cut_off_silently: bool) -> None:
    """Refuse a reply that is empty, filtered or broken off."""
    message = getattr(generation, "message", None)
    reasons = {
        *endings(generation.generation_info),
        *endings(message and message.response_metadata),
    }
    if message is None:
        check_ending(reasons, required=cut_off_silently)
        return check_not_empty(generation.text.strip())
    extras = message.additional_kwargs
    if extras.get("refusal"):
        reasons.add("refusal")
    check_ending(reasons, required=cut_off_silently)
    if getattr(message, "invalid_tool_calls", None):
        raise Uncacheable("unfinished", "a tool call's arguments are not valid JSON")
    blocks = [] if isinstance(message.content, str) else message.content
    media = [b for b in blocks if isinstance(b, dict) and b.get("type") not in {"text", *_THOUGHTS}]
    others = [value for name, value in extras.items() if value and name not in _THOUGHTS]
    return check_not_empty(
        message.text.strip() or getattr(message, "tool_calls", None) or media or others
    )


def unbilled_message(message: Any) -> Any:
    changes = {"id": None, "response_metadata": unbilled(message.response_metadata)}
    changes["response_metadata"].pop(MARKER, None)  # type: ignore[union-attr]
    if isinstance(message, AIMessage):
        # Explicit zeros: usage callbacks fail on None.
        changes["usage_metadata"] = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
        if "usage" in message.additional_kwargs:
            changes["additional_kwargs"] = unbilled(message.additional_kwargs)
    return message.model_copy(update=changes)


def _mark(message: Any, marker: Marker, run_id: object, index: int) -> None:
    # A repeated id would make LangGraph overwrite the earlier reply.
    vars(message)["id"] = f"lc_run--{run_id or os.urandom(16).hex()}-{index}"
    message.response_metadata[MARKER] = dict(marker)


def pack_chat(reply: Generations) -> Packed:
    first = reply[0].message
    usage = dict(getattr(first, "usage_metadata", None) or usage_in(first.response_metadata))
    return Packed(
        [[unbilled_message(g.message), unbilled(g.generation_info)] for g in reply], usage
    )


def unpack_chat(value: Any, marker: Marker, run: Any) -> Generations:
    generations = []
    for index, (message, info) in enumerate(value):
        _mark(message, marker, getattr(run, "run_id", None), index)
        generations.append(_generation(ChatGeneration, message, info))
    return generations


def recorded_chat(chunks: list[Any], output_version: str | None) -> Generations:
    check_not_empty(chunks)
    return [joined(chunks, output_version)]


def replay_chat(reply: Generations) -> Iterator[ChatGenerationChunk]:
    for chunk in message_chunks(reply[0].message):
        yield _generation(ChatGenerationChunk, chunk, None)


def _generation(kind: Any, message: Any, info: Any) -> Any:
    if type(message.content) is not str:
        return kind(message=message, generation_info=info)
    fields = {"text": message.content, "generation_info": info, "type": kind.__name__}
    return assemble(kind, fields | {"message": message})


def pack_completion(reply: Generations) -> Packed:
    value = [[g.text, unbilled(g.generation_info)] for g in reply]
    return Packed(value, usage_in(reply[0].generation_info))


def unpack_completion(value: Any, marker: Marker) -> Generations:
    return [
        Generation(text=text, generation_info=(info or {}) | {MARKER: dict(marker)})
        for text, info in value
    ]


def recorded_completion(chunks: list[Any]) -> Generations:
    info: dict[str, Any] = {}
    for chunk in chunks:
        info |= {k: v for k, v in (chunk.generation_info or {}).items() if v is not None}
    return [Generation(text="".join(c.text for c in chunks), generation_info=info or None)]


def replay_completion(reply: Generations) -> Iterator[GenerationChunk]:
    *first, last = pieces(reply[0].text)
    yield from (GenerationChunk(text=text) for text in first)
    yield GenerationChunk(text=last, generation_info=reply[0].generation_info)
