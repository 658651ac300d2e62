"""A LangChain model's call, as the engine sees it."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from langchain_core.outputs import (
    ChatGenerationChunk,
    GenerationChunk,
)

from tiered_cache import Policy, Request
from tiered_cache.adapter import (
    Binding,
    Keyer,
    Marker,
    ModelCall,
    Packed,
    Receipt,
    StreamCall,
    Uncacheable,
    check_not_empty,
    check_reply,
    trimmed,
)

from . import _generations, _rejections
from ._chunks import snapshot
from ._generations import Generations
from ._messages import canonical_messages
from ._run_options import under_metadata

_FOR_TRACING = ("ls_structured_output_format", "structured_output_format")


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
        _generations.restore_ids(model, input, arguments)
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
            check_reply(generation, needs_ending=self.remote and streamed)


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
        return _generations.pack_chat(reply, self.account)

    def unpack(self, value: Any, marker: Marker) -> Generations:
        return _generations.unpack_chat(value, marker, self.run, self.account)

    def recorded(self) -> Generations:
        return _generations.recorded_chat(self._chunks, self.model.output_version)

    def replay(self, reply: Generations) -> Iterator[ChatGenerationChunk]:
        return _generations.replay_chat(reply)


class CompletionCall(_GenerationCall):
    """A legacy LLM has no message, so its marker goes into `generation_info`."""

    replaying = False

    def describe(self, keyer: Keyer, policy: Policy) -> Request:
        return self.request(keyer, policy, "completion", keyer.flatten(trimmed(self.input, policy)))

    def streamed(self) -> bool:
        return bool(self._chunks or getattr(self.model, "streaming", False))

    def pack(self, reply: Generations) -> Packed:
        self._check(reply)
        return _generations.pack_completion(reply, self.account)

    def unpack(self, value: Any, marker: Marker) -> Generations:
        return _generations.unpack_completion(value, marker, self.account)

    def recorded(self) -> Generations:
        return _generations.recorded_completion(self._chunks)

    def replay(self, reply: Generations) -> Iterator[GenerationChunk]:
        self.replaying = True
        return _generations.replay_completion(reply)
