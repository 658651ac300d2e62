"""A LangChain model's call, as the engine sees it."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from langchain_core.outputs import (
    ChatGenerationChunk,
    GenerationChunk,
)
from langchain_core.runnables.config import var_child_runnable_config

from tiered_cache import Policy, Request
from tiered_cache.adapter import (
    Binding,
    Delivery,
    Keyer,
    Marker,
    ModelCall,
    Options,
    Packed,
    Reader,
    Receipt,
    SampledCall,
    StreamCall,
    Uncacheable,
    check_not_empty,
    check_reply,
    current_options,
    trimmed,
)

from . import _generations
from ._batches import COPY, current_batch
from ._chunks import snapshot
from ._compat import WANTS_EVENTS
from ._generations import Generations
from ._messages import canonical_messages
from ._run_options import under_metadata
from ._run_settings import own_metadata
from ._runs import log_of

FOR_TRACING = ("ls_structured_output_format", "structured_output_format")


class Step(NamedTuple):
    """What a call needs of its run, where LangChain does not hand over the run's manager."""

    metadata: dict[str, Any]
    parent_run_id: object
    is_heard: bool
    """It has a callback, or an id that its caller chose."""

    @classmethod
    def of(cls, model: Any, config: Any) -> "Step":
        # A config overrides the one around it key by key, as in LangChain's `ensure_config`.
        outer, config = var_child_runnable_config.get() or {}, config or {}
        callbacks, metadata = config.get("callbacks"), config.get("metadata")
        callbacks = outer.get("callbacks") if callbacks is None else callbacks
        metadata = outer.get("metadata") if metadata is None else metadata
        return cls(
            {**getattr(callbacks, "metadata", {}), **(metadata or {}), **(model.metadata or {})},
            getattr(callbacks, "parent_run_id", None),
            bool(getattr(callbacks, "handlers", callbacks) or "run_id" in config),
        )


class _GenerationCall(
    ModelCall[Generations], SampledCall[Generations], StreamCall[Generations, Any]
):
    """Args:
    run: A callback manager, or a `Step`.
    block: The options of the block that asked for it, if that is not the present one.
    """

    def __init__(
        self,
        binding: Binding,
        model: Any,
        input: Any,
        stop: Any,
        arguments: dict[str, Any],
        run: Any,
        block: Options | None = None,
    ) -> None:
        _generations.restore_ids(model, input, arguments)
        arguments = (
            {n: v for n, v in arguments.items() if n not in FOR_TRACING} if arguments else {}
        )
        if stop is not None:
            arguments["stop"] = stop
        options, parent = block or current_options(), run.parent_run_id
        if metadata := run.metadata:
            options = under_metadata(options, metadata, parent is not None)
            self.copy = copy if type(copy := metadata.get(COPY)) is int else 0
        super().__init__(binding, model, arguments, binding.over_defaults(options))
        self.input = input
        self.run = run
        self.batch = current_batch.get()
        if parent is not None:
            self.log = log_of(parent)
        self._chunks: list[Any] = []

    def run_settings(self, reader: Reader) -> list[object]:
        """A model class of the user's own may read its run's metadata."""
        found, words = super().run_settings(reader), reader.words
        if "run_manager" in words and "metadata" in words:
            found.append(reader.given("metadata", own_metadata(self.run.metadata, words)))
        return found

    def record(self, chunk: Any) -> None:
        self._chunks.append(snapshot(chunk))

    def delivered(self, receipt: Receipt, reply: Generations) -> None:
        if self.log:
            id = getattr(getattr(reply[0], "message", None), "id", None)
            self.log.deliveries.append(Delivery(receipt, reply[0].text, id, self.run.parent_run_id))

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
        return self.request(keyer, policy, "chat", canonical_messages(self.input, keyer, policy))

    def streamed(self) -> bool:
        """`invoke` streams too, when the model or a callback asks for it."""
        asked = {"async_api": True, "run_manager": self._manager, **self.arguments}
        return bool(self._chunks or self.model._should_stream(**asked) or self.streams_events(True))

    @property
    def _manager(self) -> Any:
        return None if type(self.run) is Step else self.run

    def streams_events(self, async_api: bool) -> bool:
        """A callback wants content-block events, which older versions of LangChain lack."""
        wanted = getattr(self.model, WANTS_EVENTS, None)
        return bool(
            wanted and wanted(async_api=async_api, run_manager=self._manager, **self.arguments)
        )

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
