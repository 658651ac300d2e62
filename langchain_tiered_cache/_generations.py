"""How a model's generations are stored and served."""

import os
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import (
    ChatGeneration,
    ChatGenerationChunk,
    Generation,
    GenerationChunk,
)

from tiered_cache.adapter import (
    MARKER,
    Marker,
    Owned,
    Packed,
    Scrubber,
    alias_id,
    assemble,
    check_not_empty,
    is_response,
    original_id,
    pieces,
    usage_in,
)

from ._chunks import joined, message_chunks

Generations = list[Any]
Account = Callable[[], bytes]

# A system call for each id would be a tenth of a hit, and applications seed the shared generator.
_ids = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ids.seed)


def zero_usage(message: Any) -> None:
    """Give a stored copy explicit zeros, since usage callbacks fail on None."""
    if isinstance(message, AIMessage):
        vars(message)["usage_metadata"] = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}


def has_response_id(message: Any) -> bool:
    """Say whether a message's id is also what `previous_response_id` takes."""
    return is_response(notes := message.response_metadata) and message.id == notes.get("id")


def response_id_for(id: str, metadata: Mapping[str, Any]) -> str:
    """In a graph, a repeated id would overwrite the earlier reply."""
    return alias_id(id) if "langgraph_node" in metadata else id


def restore_ids(model: Any, messages: Any, arguments: dict[str, Any]) -> None:
    """In a call that continues a kept response, replace a hit's aliases by the provider's ids."""
    if previous := arguments.get("previous_response_id"):
        arguments["previous_response_id"] = original_id(previous)
    elif "previous_response_id" not in (vars(model).get("model_kwargs") or ()):
        return
    sent = {call["id"] for message in messages for call in getattr(message, "tool_calls", ())}
    for place, message in enumerate(messages):
        if isinstance(message, ToolMessage) and message.tool_call_id not in sent:
            answered = original_id(message.tool_call_id)
            messages[place] = message.model_copy(update={"tool_call_id": answered})


def pack_chat(reply: Generations, account: Account) -> Packed:
    scrubber, value = Scrubber(account=account, marked=True), []
    for generation in scrubber.reply(reply):
        message = generation.message
        message = message.model_copy(update={} if has_response_id(message) else {"id": None})
        zero_usage(message)
        value.append([message, generation.generation_info])
    first = reply[0].message
    usage = dict(getattr(first, "usage_metadata", None) or usage_in(first.response_metadata))
    return scrubber.packed(value, usage)


def unpack_chat(value: Any, marker: Marker, run: Any, account: Account) -> Generations:
    if type(value) is Owned:
        value = value.open(account())
    generations = []
    for index, (message, info) in enumerate(value):
        state = vars(message)
        if state["id"]:
            state["id"] = response_id_for(state["id"], run.metadata)
        else:  # a repeated id would make LangGraph overwrite the earlier reply
            run_id = getattr(run, "run_id", None) or f"{_ids.getrandbits(128):032x}"
            state["id"] = f"lc_run--{run_id}-{index}"
        state["response_metadata"][MARKER] = dict(marker)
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


def pack_completion(reply: Generations, account: Account) -> Packed:
    scrubber = Scrubber(account=account, marked=True)
    value = [[generation.text, generation.generation_info] for generation in scrubber.reply(reply)]
    return scrubber.packed(value, usage_in(reply[0].generation_info))


def unpack_completion(value: Any, marker: Marker, account: Account) -> Generations:
    if type(value) is Owned:
        value = value.open(account())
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
