"""Turns a reply, or a result that holds replies, into what is stored of it.

The user's own data is left as it is. Nothing is changed in place.
"""

import copy
import math
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from .._errors import Uncacheable
from .._storage.codec import UNFILLED, Owned, check_copyable
from .._storage.defaults import check_can_generate, generated_fields
from .._storage.flatten import MAX_DEPTH, SCALARS, is_pydantic
from .._storage.ids import AliasedId, FreshId
from .._storage.packed import MARKER, Packed
from .replies import (
    ARGUMENTS,
    ATTACHED,
    BILLED,
    PARSED,
    Fields,
    calls_in,
    check_reply,
    check_succeeded,
    endings,
    fields_of,
    is_reply,
    is_response,
    parts,
    sort_of,
    words,
)

# A framework keeps what the provider said of its reply in these.
_NOTES = frozenset({"response_metadata", "generation_info", "llm_output", "raw"})
_ENVELOPES = frozenset({"response", "metadata", "choices", "generations"})
_HEADERS = words(
    """headers ResponseMetadata sdk_http_response sdkHttpResponse _request_id _response_headers
    _hidden_params"""
) | {MARKER}
_ECHOES = words(
    """instructions prompt prompt_logprobs prompt_token_ids prompt_text model_output
    automatic_function_calling_history automaticFunctionCallingHistory"""
)
# A response of OpenAI's repeats most of its request, so here it is what stays that is listed.
_OF_THE_RESPONSE = words(
    """id object model status output output_text usage error incomplete_details service_tier
    reasoning tool_choice truncation prompt_cache_retention"""
)
_RESPONSE_SECONDS = 30 * 86400  # for how long OpenAI keeps a response
_ANSWER_FIELDS = words(
    """choices candidates prompt_feedback promptFeedback finish_reason stop_reason stopReason done
    refusal generation_info generations raw"""
)
_LISTS = (list, tuple, set, frozenset)
_SIGNATURE = re.compile("thought_?signature", re.IGNORECASE)
_RANDOM_UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
# These count within one reply, as in `0` or `functions.search:0`.
_ORDINAL = re.compile(r".{0,4}|.*:\d+")


def within(value: object, stop: Callable[[Any], bool] = lambda _: False) -> Iterator[Any]:
    """Yield a value and all that it holds, apart from what lies within those to stop at."""
    pending, seen = [value], set()
    while pending:
        item: Any = pending.pop()
        if type(item) in SCALARS:
            yield item
        elif id(item) not in seen:
            seen.add(id(item))
            yield item
            if isinstance(item, _LISTS):
                pending += item
            elif not stop(item):
                pending += fields_of(item).values()


class Scrubber:
    """Checks and copies one result.

    Args:
        given: Says whether an id or an object came with the request, and so is not the reply's.
        account: Returns a digest of the credentials that paid, where those are known.
        marked: A hit will have a marker with the original usage, so its own usage is zero.
        parsed: Objects that are known to have been built from a model's reply.
        ran_graph: A graph made the result, and gave ids to the messages that had none.
    """

    def __init__(
        self,
        *,
        given: Callable[[Any], bool] = lambda _: False,
        account: Callable[[], bytes] | None = None,
        marked: bool = False,
        parsed: Collection[object] = (),
        ran_graph: bool = False,
    ) -> None:
        self._given = given
        self._account = account
        self._marked = marked
        self._parsed = {id(item) for item in parsed}
        self._ran_graph = ran_graph
        self._ids: dict[str, str] = {}
        self._owned = False
        self._ends_at = self._lasts = math.inf

    def reply(self, reply: Any) -> Any:
        """Return what to store of a model's own reply, which the caller has checked."""
        self._note(reply)
        return self._provided(reply, True, 0)

    def result(self, result: Any) -> Any:
        """Return what to store of any value, after checking each reply within it."""
        replies, needs_copy = [], False
        for item in self._objects_in(result):
            if type(item).__module__.startswith("langgraph."):
                raise Uncacheable("unstorable", f"a {type(item).__name__} steers a graph")
            replies += [item] if is_reply(item) else []
            needs_copy = needs_copy or bool(generated_fields(item))
        if chunks := [reply for reply in replies if _is_chunk(reply)]:
            check_reply(chunks, needs_ending=True, seen=endings(replies))
        for reply in replies:
            if not _is_chunk(reply):
                _check_whole(reply)
            self._note(reply)
        self._note_message_ids([f for reply in replies for f in parts(reply) if _is_message(f)])
        return self._plain(result, False, 0) if replies or needs_copy else result

    def packed(
        self, value: object, usage: dict[str, Any] | None = None, tags: Collection[str] = ()
    ) -> Packed:
        """Add to a scrubbed value when it ends, and whose it is."""
        if self._owned and self._account:
            value = Owned(self._account(), value)
        is_owned = self._owned and not self._account
        return Packed(value, usage or {}, tags, self._ends_at, self._lasts, is_owned)

    def _objects_in(self, value: object) -> Iterator[Any]:
        """Yield the replies, and the objects outside them, that did not come with the request."""
        for item in within(value, lambda item: is_reply(item) or self._given(item)):
            if type(item) in SCALARS or type(item) is list or self._given(item):
                continue
            if is_reply(item):
                yield item
                for name in ATTACHED.intersection(fields_of(item)):
                    yield from self._objects_in(fields_of(item)[name])
            elif type(item) is not dict:
                yield item

    def _note(self, reply: Any) -> None:
        """Find the ids in a reply: those to renew, and those that the provider keeps."""
        found = list(parts(reply))
        for fields in found:
            self._note_handles(fields)
        if any(map(_signs_calls, found)):
            return
        kept = any(map(is_response, found))
        if kept and not self._account:  # only a cached model can turn an alias back
            return
        # LlamaIndex lists a streamed Bedrock reply's ids where keys do not number them.
        listed = any(type(f.get("tool_call_id")) is list and f["tool_call_id"] for f in found)
        signed = [f.get("id") for f in found if str(f.get("type")).startswith("reasoning.")]
        for call in (call for fields in found for call in calls_in(fields)):
            id = _renewable_id(call)
            if id and id not in signed and not self._given(id):
                self._ids[id] = AliasedId(id) if kept or listed else FreshId(id)

    def _note_handles(self, fields: Fields) -> None:
        if is_response(fields) and fields.get("store") is not False:
            self._owned, self._lasts = True, _RESPONSE_SECONDS
        expiry = fields.get("expires_at")
        if isinstance(expiry, int | float):
            self._ends_at = min(self._ends_at, expiry)
        if (
            (expiry and fields.get("id"))
            or any(fields.get(name) for name in ("file_id", "container_id", "encrypted_content"))
            or str(fields.get("id")).startswith(("rs_", "audio_"))
        ):
            if not self._account:
                raise Uncacheable(
                    "server_state",
                    "it holds reasoning, audio or a file that only one account can use. Cache the "
                    "model itself, whose account is known",
                )
            self._owned = True

    def _note_message_ids(self, messages: list[Fields]) -> None:
        """A graph replaces a message by its id, so only an id made at random may be renewed."""
        from_model = any(message["response_metadata"] for message in messages)
        for message in messages:
            id, notes = message.get("id"), message["response_metadata"]
            if message["type"] == "remove":
                raise Uncacheable("unstorable", "a message that removes others steers a graph")
            if not id or self._given(id):
                continue
            if is_response(notes) and id == notes.get("id"):
                if not self._marked:  # an adapter can tell whether a hit may repeat it
                    raise Uncacheable("server_state", "a message's id is that of a kept response")
            elif (
                id.startswith(("lc_run-", "run-"))
                or id == notes.get("id")
                or (id.startswith("lc_") and _RANDOM_UUID.fullmatch(id, 3))
                or ((from_model or self._ran_graph) and _RANDOM_UUID.fullmatch(id))
            ):
                self._ids[id] = FreshId(id)
            else:
                raise Uncacheable("unstorable", "a message has an id that the application chose")

    def _plain(self, value: Any, parsed: bool, depth: int) -> Any:
        """Copy the user's data as far as it holds replies, their ids or generated fields."""
        if type(value) in SCALARS:
            return self._ids.get(value, value) if type(value) is str else value
        if self._given(value):
            return value
        if is_reply(value) and not parsed:
            return self._provided(value, True, depth, is_raw=True)
        parsed = parsed or id(value) in self._parsed
        unfilled = self._unfilled(value, parsed)

        def change(name: Any, item: Any) -> Any:
            if name in unfilled:
                return UNFILLED
            is_answer = self._ran_graph and name == "structured_response"
            return self._plain(item, parsed or is_answer, depth + 1)

        return self._changed(value, change, depth)

    def _unfilled(self, value: Any, parsed: bool) -> list[str]:
        if not (parsed or is_pydantic(type(value))):
            return []
        names = [name for name in generated_fields(value) if not self._given(getattr(value, name))]
        for name in names:
            if not parsed:  # a new object needs a new id, and one that was looked up keeps its own
                raise Uncacheable(
                    "unstorable",
                    f"`{type(value).__name__}.{name}` came from a default_factory, so a hit might "
                    "need a new one. Set the field yourself, or cache the model itself",
                )
            check_can_generate(value, name)
        return names

    def _provided(self, value: Any, is_envelope: bool, depth: int, is_raw: bool = False) -> Any:
        """Copy a part of a reply. Only an envelope, around the content, has headers and echoes.

        Args:
            is_raw: Callers index it as an SDK's own dict, so a key is emptied but never dropped.
        """
        if type(value) in SCALARS:
            return self._plain(value, False, depth)
        fields = fields_of(value)
        hidden = _private_names(fields, self._account is not None) if is_envelope else ()
        if hidden and not is_raw and type(value) is dict:
            value = {name: item for name, item in value.items() if name not in hidden}
        is_users = _is_message(fields) and not _is_answer(fields)

        def change(name: Any, item: Any) -> Any:
            if name in hidden:
                return _emptied(name, item)
            if name in ARGUMENTS:
                return item
            if name in PARSED or name in ATTACHED or is_users:
                return self._plain(item, name in PARSED, depth + 1)
            if self._marked and name in BILLED and (is_envelope or name == "usage"):
                return self._zeroed(item)
            is_note = name in _NOTES or (name == "additional_kwargs" and not _is_message(fields))
            # A choice's message is content. A generation's or a response's has notes of its own.
            is_wrapped = name == "message" and "finish_reason" not in fields
            inner = is_envelope and (is_note or is_wrapped or name in _ENVELOPES or name is None)
            return self._provided(item, inner, depth + 1, is_raw and not is_note)

        return self._changed(value, change, depth)

    def _zeroed(self, value: Any) -> Any:
        if type(value) in (int, float):
            return type(value)()
        return self._changed(value, lambda _, item: self._zeroed(item), 0)

    def _changed(self, value: Any, change: Callable[[Any, Any], Any], depth: int) -> Any:
        """Apply `change` to each name and item. Return the value itself if nothing changes."""
        if depth > MAX_DEPTH:
            raise Uncacheable("unstorable", f"a value is nested more than {MAX_DEPTH} deep")
        if type(value) in _LISTS:
            items = [change(None, item) for item in value]
            is_same = all(new is old for new, old in zip(items, value, strict=True))
            return value if is_same else type(value)(items)
        fields = fields_of(value)
        changes = {n: new for n, old in fields.items() if (new := change(n, old)) is not old}
        if not changes and self._ids.keys().isdisjoint(fields):
            return value
        check_copyable(type(value))
        copied = copy.copy(value)
        if isinstance(value, dict):
            copied.clear()
            for name, item in (fields | changes).items():
                copied[self._ids.get(name, name)] = item
            return copied
        extra = getattr(copied, "__pydantic_extra__", None) or {}
        for name, item in changes.items():
            if name in extra:
                extra[name] = item
            else:
                object.__setattr__(copied, name, item)
        return copied


def _is_message(fields: Fields) -> bool:
    """Say whether it is a LangChain message, whose id a graph goes by."""
    return "response_metadata" in fields and "type" in fields


def _is_answer(fields: Fields) -> bool:
    if _is_message(fields):
        return fields["type"] in ("ai", "AIMessageChunk") or fields.get("role") == "assistant"
    return is_response(fields) or not _ANSWER_FIELDS.isdisjoint(fields)


def _is_chunk(reply: Any) -> bool:
    fields = fields_of(reply)
    if _is_message(fields):
        return (
            fields["type"] == "AIMessageChunk" and "model_provider" in fields["response_metadata"]
        )
    return bool(
        type(reply).__name__.endswith("Event")
        or (fields.get("candidates") and not endings(reply))
        or str(fields.get("object")).endswith(".chunk")
        or "sequence_number" in fields
        or fields.get("done") is False
    )


def _check_whole(reply: Any) -> None:
    fields = fields_of(reply)
    # A tool call that stands alone is checked as well, unlike a file or a list of vectors.
    if _is_answer(fields) or any(calls_in(fields)):
        check_reply(reply)
    check_succeeded(fields)


def _renewable_id(call: Fields) -> str | None:
    id = next(filter(None, map(call.get, ("call_id", "tool_call_id", "toolUseId", "id"))), None)
    if not isinstance(id, str) or id in (call.get("name"), call.get("tool_name")):
        return None
    return None if _ORDINAL.fullmatch(id) or "__thought__" in id else id  # LiteLLM's signature


def _signs_calls(fields: Fields) -> bool:
    """Gemini signs a turn's tool calls, and may check their ids against the signature."""
    if sort_of(fields) == "tool_call" and fields_of(fields.get("extras")).get("signature"):
        return True
    return any(
        any(item) if type(item) is list else item
        for name, item in fields.items()
        if _SIGNATURE.search(str(name))
    )


def _private_names(fields: Fields, from_model: bool) -> Collection[str]:
    names = _HEADERS.intersection(fields)
    # An assistant's `instructions`, or a note that the application added, echo nothing.
    if from_model or _is_answer(fields) or "model_name" in fields:
        names |= _ECHOES.intersection(fields)
        context = fields.get("context")  # Ollama's is the tokens of the prompt
        if isinstance(context, list) and all(type(token) is int for token in context):
            names |= {"context"}
    if not is_response(fields):
        return names
    if "output" not in fields:  # a framework's choice of its fields, with notes of its own
        return names | ({"user", "metadata"} & fields.keys())
    unlisted = fields.keys() - _OF_THE_RESPONSE
    return {name for name in unlisted if not isinstance(fields[name], int | float | None)}


def _emptied(name: str, value: Any) -> Any:
    if name == "ResponseMetadata" and type(value) is dict:  # callers of boto3 check the status
        return {"HTTPStatusCode": value.get("HTTPStatusCode"), "HTTPHeaders": {}}
    return type(value)() if type(value) in (list, dict) else None
