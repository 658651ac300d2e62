"""A LangChain model's call, as the engine sees it."""

import os
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.outputs import (
    ChatGeneration,
    ChatGenerationChunk,
    Generation,
    GenerationChunk,
)

from tiered_cache import Policy, Request
from tiered_cache.adapter import (
    MARKER,
    Binding,
    Keyer,
    Marker,
    ModelCall,
    Packed,
    Receipt,
    StreamCall,
    Uncacheable,
    assemble,
    check_ending,
    check_not_empty,
    endings,
    pieces,
    trimmed,
    unbilled,
    usage_in,
)

from . import _rejections
from ._chunks import joined, message_chunks, snapshot
from ._messages import canonical_messages
from ._run_options import under_metadata

Generations = list[Any]
_FOR_TRACING = ("ls_structured_output_format", "structured_output_format")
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


class _GenerationCall(ModelCall[Generations], StreamCall[Generations, Any]):
    def __init__(
        self,
        binding: Binding,
        model: Any,
        input: Any,
        stop: Any,
        arguments: dict[str, Any],
        run: Any,
    ) -> None:
        if arguments or stop is not None:
            arguments = {
                name: value for name, value in arguments.items() if name not in _FOR_TRACING
            }
            arguments |= {} if stop is None else {"stop": stop}
        metadata, nested = (run.metadata, run.parent_run_id is not None) if run else ({}, False)
        options = binding.options(lambda block: under_metadata(block, metadata, nested))
        super().__init__(binding, model, arguments, options)
        self.input = input
        self.run = run
        self._chunks: list[Any] = []

    def record(self, chunk: Any) -> None:
        self._chunks.append(snapshot(chunk))

    def delivered(self, receipt: Receipt, reply: Generations) -> None:
        _rejections.note(self.run.parent_run_id, receipt, reply[0].text)

    @abstractmethod
    def streamed(self) -> bool: ...

    def _check(self, generations: Generations) -> None:
        check_not_empty(generations)
        streamed = self.streamed()
        if streamed and (self.arguments.get("n") or getattr(self.model, "n", None) or 1) > 1:
            raise Uncacheable("unfinished", "a stream runs its several candidates together")
        for generation in generations:
            check_generation(generation, cut_off_silently=self.remote and streamed)


class ChatCall(_GenerationCall):
    def describe(self, keyer: Keyer, policy: Policy) -> Request:
        if self.run is None:
            raise Uncacheable("unidentified", "the run's metadata cannot be seen")
        return self.request(keyer, policy, "chat", canonical_messages(self.input, keyer, policy))

    def streamed(self) -> bool:
        """`invoke` streams too, when the model or a callback asks for it."""
        asked = {"async_api": True, "run_manager": self.run, **self.arguments}
        return bool(self._chunks or self.model._should_stream(**asked) or self.streams_events(True))

    def streams_events(self, async_api: bool) -> bool:
        """A callback wants content-block events, which older versions of LangChain lack."""
        wanted = getattr(self.model, "_should_use_protocol_streaming", None)
        return bool(wanted and wanted(async_api=async_api, run_manager=self.run, **self.arguments))

    def pack(self, reply: Generations) -> Packed:
        self._check(reply)
        first = reply[0].message
        usage = dict(getattr(first, "usage_metadata", None) or usage_in(first.response_metadata))
        return Packed(
            [[unbilled_message(g.message), unbilled(g.generation_info)] for g in reply], usage
        )

    def unpack(self, value: Any, marker: Marker) -> Generations:
        generations = []
        for index, (message, info) in enumerate(value):
            _mark(message, marker, getattr(self.run, "run_id", None), index)
            generations.append(_generation(ChatGeneration, message, info))
        return generations

    def recorded(self) -> Generations:
        check_not_empty(self._chunks)
        return [joined(self._chunks, self.model.output_version)]

    def replay(self, reply: Generations) -> Iterator[ChatGenerationChunk]:
        for chunk in message_chunks(reply[0].message):
            yield _generation(ChatGenerationChunk, chunk, None)


def _generation(kind: Any, message: Any, info: Any) -> Any:
    if type(message.content) is not str:
        return kind(message=message, generation_info=info)
    fields = {"text": message.content, "generation_info": info, "type": kind.__name__}
    return assemble(kind, fields | {"message": message})


class CompletionCall(_GenerationCall):
    """A legacy LLM has no message, so its marker goes into `generation_info`."""

    replaying = False

    def describe(self, keyer: Keyer, policy: Policy) -> Request:
        return self.request(keyer, policy, "completion", keyer.flatten(trimmed(self.input, policy)))

    def streamed(self) -> bool:
        return bool(self._chunks or getattr(self.model, "streaming", False))

    def pack(self, reply: Generations) -> Packed:
        self._check(reply)
        value = [[g.text, unbilled(g.generation_info)] for g in reply]
        return Packed(value, usage_in(reply[0].generation_info))

    def unpack(self, value: Any, marker: Marker) -> Generations:
        return [
            Generation(text=text, generation_info=(info or {}) | {MARKER: dict(marker)})
            for text, info in value
        ]

    def recorded(self) -> Generations:
        info: dict[str, Any] = {}
        for chunk in self._chunks:
            info |= {k: v for k, v in (chunk.generation_info or {}).items() if v is not None}
        return [
            Generation(text="".join(c.text for c in self._chunks), generation_info=info or None)
        ]

    def replay(self, reply: Generations) -> Iterator[GenerationChunk]:
        self.replaying = True
        *first, last = pieces(reply[0].text)
        yield from (GenerationChunk(text=text) for text in first)
        yield GenerationChunk(text=last, generation_info=reply[0].generation_info)
