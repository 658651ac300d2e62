"""A LlamaIndex LLM's call, as the engine sees it."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    CompletionResponse,
    TextBlock,
    ThinkingBlock,
)

from tiered_cache import Policy, Request
from tiered_cache.adapter import (
    MARKER,
    Delivery,
    Keyer,
    Marker,
    ModelCall,
    Owned,
    Packed,
    Receipt,
    SampledCall,
    Scrubber,
    StreamCall,
    Uncacheable,
    assemble,
    binding_of,
    check_not_empty,
    check_reply,
    original_id,
    pieces,
    plain,
    trimmed,
    usage_in,
)

from ._compat import tracked_response_id
from ._endings import StreamEnding, notes_of
from ._messages import canonical_messages
from ._observer import Relay
from ._runs import current_log, current_step

DETECTED_WINDOW = "_detected_window"


class LLMCall(ModelCall[Any], SampledCall[Any]):
    def __init__(self, llm: Any, input: Any, arguments: Mapping[str, Any]) -> None:
        binding = binding_of(llm)
        super().__init__(binding, llm, arguments, binding.options())
        self.input = input
        self.log, self._step = current_log(), current_step()

    def delivered(self, receipt: Receipt, reply: Any) -> None:
        if self.log:
            text = _text_of(reply) if isinstance(reply, ChatResponse | CompletionResponse) else ""
            self.log.deliveries.append(Delivery(receipt, text, None, self._step))

    def adjusted(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Ollama's -1 becomes the server's figure on first use, which must not move the key."""
        if DETECTED_WINDOW not in settings:
            return settings
        settings = dict(settings)
        if settings.pop(DETECTED_WINDOW) == [settings.get("model"), settings.get("context_window")]:
            settings["context_window"] = -1
        return settings

    def live(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """Call the uncached LLM."""
        if getattr(self.model, "context_window", None) == -1 and hasattr(
            self.model, "get_context_window"
        ):
            self.model.get_context_window()
        return getattr(plain(self.model), method)(*args, **kwargs)


class ReplyCall(LLMCall, StreamCall[Any, Any]):
    """Chat and completion, whose responses have the same shape around their text."""

    def __init__(self, llm: Any, input: Any, arguments: Mapping[str, Any]) -> None:
        super().__init__(llm, input, arguments)
        self._last: Any = None
        self._deltas: list[str] = []
        self._ending = StreamEnding()
        self._usage: dict[str, int] = {}

    def request(self, keyer: Keyer, policy: Policy, kind: str, input: object) -> Request:
        base = ChatResponse if kind == "chat" else CompletionResponse
        keyer.expect(base.__subclasses__())  # a provider's own, with more fields
        return super().request(keyer, policy, kind, input)

    def pack(self, reply: Any) -> Packed:
        can_break_off = self._last is not None and self.remote and reply.raw is not None
        check_reply(reply, needs_ending=can_break_off, seen=self._ending.reasons())
        scrubber = Scrubber(account=self.account, marked=True)
        stored = scrubber.reply(reply).model_copy(update={"delta": None})
        return scrubber.packed(stored, _usage_of(reply) or self._usage)

    def unpack(self, value: Any, marker: Marker) -> Any:
        if type(value) is Owned:
            value = value.open(self.account())
        value.additional_kwargs[MARKER] = marker
        return value

    def record(self, chunk: Any) -> None:
        """Chunks are cumulative, so only the last is kept."""
        self._deltas.append(chunk.delta or "")
        self._ending.add(chunk)
        self._usage = _usage_of(chunk) or self._usage
        self._last = _snapshot(chunk)

    def recorded(self) -> Any:
        check_not_empty(self._last)
        whole, joined = _text_of(self._last), "".join(self._deltas)
        # Some providers put reasoning or a tool call's arguments into the deltas as well.
        plain_text = all(
            type(b) is TextBlock
            for b in getattr(getattr(self._last, "message", None), "blocks", ())
        )
        if plain_text and joined and whole != joined:
            raise Uncacheable("unstorable", "the stream's last chunk does not hold its whole text")
        return self._last

    def replay(self, reply: Any) -> Iterator[Any]:
        """The thoughts come first, and each chunk holds all that has come so far."""
        marker = {MARKER: reply.additional_kwargs[MARKER]}
        message = getattr(reply, "message", None)
        for holder in (reply, message or reply):  # providers put it on either
            if holder.additional_kwargs.get("thinking_delta"):
                holder.additional_kwargs["thinking_delta"] = ""
        thoughts: list[Any] = []

        def chunk(delta: str, text: str, blocks: list[Any], **notes: str) -> Any:
            fields = {"delta": delta, "raw": reply.raw, "additional_kwargs": marker | notes}
            if message is None:
                return assemble(CompletionResponse, fields | {"text": text})
            if text:
                blocks = [*blocks, assemble(TextBlock, {"block_type": "text", "text": text})]
            said = {"role": message.role, "additional_kwargs": notes, "blocks": blocks}
            return assemble(ChatResponse, fields | {"message": assemble(ChatMessage, said)})

        for block in message.blocks if message else ():
            if type(block) is ThinkingBlock:
                so_far = ""
                for delta in pieces(block.content or ""):
                    partial = block.model_copy(update={"content": (so_far := so_far + delta)})
                    yield chunk("", "", [*thoughts, partial], thinking_delta=delta)
                thoughts.append(block)
        *deltas, last = [*pieces(_text_of(reply))] or [""]
        so_far = ""
        for delta in deltas:
            yield chunk(delta, so_far := so_far + delta, thoughts)
        reply.delta = last
        yield reply


class ChatCall(ReplyCall):
    def live(self, method: str, messages: Any, /, **kwargs: Any) -> Any:  # type: ignore[override]
        if (
            kwargs.get("previous_response_id")
            or tracked_response_id(self.model)
            or "previous_response_id" in (getattr(self.model, "additional_kwargs", None) or ())
        ):
            messages = _with_original_ids(messages)
        return super().live(method, messages, **kwargs)

    def describe(self, keyer: Keyer, policy: Policy) -> Request:
        return self.request(keyer, policy, "chat", canonical_messages(self.input, keyer, policy))


class CompletionCall(ReplyCall):
    """Its input is the prompt, and whether that is already formatted."""

    def describe(self, keyer: Keyer, policy: Policy) -> Request:
        prompt, formatted = self.input
        self.arguments = {**self.arguments, "formatted": True} if formatted else self.arguments
        return self.request(keyer, policy, "completion", keyer.flatten(trimmed(prompt, policy)))


class StructuredCall(LLMCall):
    """Its input is the class, the template and the template's arguments.

    It is cached as a whole, because several providers answer it without `chat`.
    """

    def describe(self, keyer: Keyer, policy: Policy) -> Request:
        output_cls, template, values = self.input
        llm = plain(self.model)
        messages = template.format_messages(**values)
        if type(template).__name__ == "SelectorPromptTemplate":  # some providers pass the LLM
            messages = [*messages, *template.format_messages(llm=llm, **values)]
        parser = llm.output_parser or template.output_parser
        self.arguments = {
            **self.arguments,
            "output_cls": output_cls,
            "output_parser": parser and [type(parser).__qualname__, parser.format("")],
        }
        return self.request(
            keyer, policy, "structured", canonical_messages(messages, keyer, policy)
        )

    def live(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """The object does not say how the reply behind it ended, so that is observed."""
        self._relay = Relay()
        with self._relay.watching():
            outcome = super().live(method, *args, **kwargs)

        async def awaited() -> Any:
            with self._relay.watching():
                return await outcome

        return awaited() if inspect.isawaitable(outcome) else outcome

    def pack(self, reply: Any) -> Packed:
        self._relay.observer().check()
        check_not_empty(reply is not None)
        scrubber = Scrubber(parsed=[reply])
        return scrubber.packed(scrubber.result(reply))

    def unpack(self, value: Any, marker: Marker) -> Any:
        return value


def _with_original_ids(messages: list[ChatMessage]) -> list[ChatMessage]:
    """A kept response knows its tool calls by the provider's ids, not by a hit's aliases."""
    sent = {
        getattr(block, "tool_call_id", None) for message in messages for block in message.blocks
    }

    def restored(message: ChatMessage) -> ChatMessage:
        extras = message.additional_kwargs
        ids = {
            name: original_id(id)
            for name in ("tool_call_id", "call_id")
            if type(id := extras.get(name)) is str and id not in sent
        }
        return message.model_copy(update={"additional_kwargs": extras | ids}) if ids else message

    return [restored(message) for message in messages]


def _text_of(response: Any) -> str:
    if isinstance(response, CompletionResponse):
        return response.text
    return "".join(block.text for block in response.message.blocks if type(block) is TextBlock)


def _usage_of(response: Any) -> dict[str, int]:
    return next(filter(None, map(usage_in, notes_of(response))), {})


def _snapshot(chunk: Any) -> Any:
    """Readers such as chat engines change a chunk before they ask for the next."""
    changes = {"additional_kwargs": dict(chunk.additional_kwargs)}
    if message := getattr(chunk, "message", None):
        blocks = [copy.copy(block) for block in message.blocks]
        inner = {"blocks": blocks, "additional_kwargs": dict(message.additional_kwargs)}
        changes["message"] = message.model_copy(update=inner)
    return chunk.model_copy(update=changes)
