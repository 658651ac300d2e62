"""Reads a model's reply, in any provider's or framework's form, and says if it may be stored."""

import dataclasses
import json
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from .._errors import Uncacheable
from .._storage.codec import REPLY_MODULES
from .._storage.equality import state_of
from .._storage.flatten import SCALARS, is_pydantic, per_class


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A dict is a reply if it has all the keys of one of these. Any other is the user's own data.
_DUMPS = [
    words(keys)
    for keys in (
        "object choices model",
        "object output model created_at",
        "type response sequence_number",
        "finish_reason index message",
        "role content refusal tool_calls",
        "type role content stop_reason",
        "candidates usage_metadata",
        "candidates usageMetadata",
        "candidates model_version",
        "candidates modelVersion",
        "prompt_feedback usage_metadata",
        "promptFeedback usageMetadata",
        "output stopReason",
        "ResponseMetadata",
        "model created_at done",
        "type content additional_kwargs response_metadata",
        "raw delta additional_kwargs",
    )
]
_DUMP_KEYS = frozenset().union(*_DUMPS)
# Within a reply, these hold data whose keys the model or the application chose.
ARGUMENTS = frozenset({"args", "arguments", "input", "tool_kwargs", "json", "logprobs"})
PARSED = frozenset({"parsed", "parsed_arguments", "parsed_output"})
ATTACHED = frozenset({"artifact", "raw_input", "raw_output", "function_response"})
_NOT_READ = ARGUMENTS | PARSED | ATTACHED | {"automatic_function_calling_history"}
# A response of OpenAI's repeats its request in these.
_REQUEST_ECHOES = words("tools tool_choice text instructions prompt metadata")

_ENDING_FIELDS = (
    "normalized_finish_reason",
    "finish_reason",
    "finishReason",
    "stop_reason",
    "stopReason",
    "done_reason",
)
_AT_LIMIT = "length|model_length|max(_output)?_tokens|model_context_window_exceeded"
# Joining a stream's chunks can repeat the reason.
_GOOD_ENDING = re.compile(
    r"(stop(_sequence)?|end(_turn)?|eos(_token)?|done|finish(ed)?|completed?"
    rf"|tool_calls?|tool_use|function_call|{_AT_LIMIT})+"
)
_FILTERED = re.compile("filter|refus|safety|block|prohibit|recitation|spii|guardrail")
_GOOD_STATUSES = frozenset({"completed", "success", "succeeded", "processed", "incomplete"})

_THOUGHTS = frozenset({"reasoning", "thinking", "redacted_thinking", "reasoning_content"})
_TEXTS = frozenset({"text", "output_text", "message", "refusal", "non_standard", "compaction"})
_CALLS = frozenset({"tool_call", "tool_use", "function_call", "custom_tool_call", "function"})
_OTHER_CONTENT = words(
    """image image_url audio video file media document text-plain json citation citations_content
    guard_content computer_call local_shell_call apply_patch_call tool_call_chunk
    input_json_delta"""
)
# Any other sort of block is taken to come from a tool that the provider ran.
_KNOWN_BLOCKS = _THOUGHTS | _TEXTS | _CALLS | _OTHER_CONTENT
_BLOCK_LISTS = ("content", "output", "tool_outputs", "built_in_tool_calls")
_CONTENT_FIELDS = words(
    """tool_calls function_call functionCall toolUse audio image images inline_data inlineData
    file_data fileData parsed"""
)
_LIVE_FIELDS = words(
    """grounding_metadata groundingMetadata url_context_metadata urlContextMetadata executable_code
    executableCode code_execution_result codeExecutionResult executed_tools search_results
    server_tool_use num_sources_used num_search_queries"""
)
_LIVE_CITATIONS = ("url_citation", "file_citation", "web_search_result_location")
_SEARCHING_MODEL = re.compile(
    r"-search-(preview|api)|deep-research|(^|/)sonar|:online$|/compound|^compound(-|$)"
)

_USAGE_FIELDS = ("usage", "token_usage", "usage_metadata", "usageMetadata")
_INPUT_COUNTS = (
    "input_tokens",
    "prompt_tokens",
    "inputTokens",
    "prompt_token_count",
    "promptTokenCount",
    "prompt_eval_count",
)
_OUTPUT_COUNTS = (
    "output_tokens",
    "completion_tokens",
    "outputTokens",
    "candidates_token_count",
    "candidatesTokenCount",
    "eval_count",
)
BILLED = frozenset({*_USAGE_FIELDS, *_INPUT_COUNTS, *_OUTPUT_COUNTS, "total_tokens"})

Fields = dict[Any, Any]


def fields_of(value: Any) -> Fields:
    """Return the items of a dict, or the attributes of a pydantic model or a dataclass."""
    kind = type(value)
    if isinstance(value, dict):
        return value
    if is_pydantic(kind):
        return {**vars(value), **(value.__pydantic_extra__ or {})}
    return state_of(value) if dataclasses.is_dataclass(kind) else {}


@per_class
def _is_reply_class(kind: type) -> bool:
    return is_pydantic(kind) and any(b.__module__.startswith(REPLY_MODULES) for b in kind.__mro__)


def is_reply(value: object) -> bool:
    """Say whether it is an SDK's object, a framework's message, or a dump of one."""
    if not isinstance(value, dict):
        return _is_reply_class(type(value))
    keys = _DUMP_KEYS.intersection(value)
    return bool(keys) and any(keys >= dump for dump in _DUMPS)


def is_response(fields: Fields) -> bool:
    """Say whether it is a reply of OpenAI's Responses API, or a framework's note of one."""
    return str(fields.get("object")).startswith("response")


def sort_of(fields: Fields) -> str | None:
    sort = fields.get("type") or fields.get("block_type")
    return sort if isinstance(sort, str) else None


def parts(reply: Any, *, thoughts: bool = True) -> Iterator[Fields]:
    """Yield the fields of every object within a reply whose form a provider or framework set."""
    if type(reply) in (list, tuple):
        for item in reply:
            if type(item) not in SCALARS:
                yield from parts(item, thoughts=thoughts)
    elif fields := fields_of(reply):
        if not thoughts and (sort_of(fields) in _THOUGHTS or fields.get("thought") is True):
            return
        yield fields
        skipped = _NOT_READ | _REQUEST_ECHOES if is_response(fields) else _NOT_READ
        for name, item in fields.items():
            is_thought = not thoughts and str(name).startswith(("reasoning", "thinking"))
            if type(item) not in SCALARS and name not in skipped and not is_thought:
                yield from parts(item, thoughts=thoughts)


def calls_in(fields: Fields) -> Iterator[Fields]:
    """Yield the tool calls that are this part of a reply, or that it lists."""
    if sort_of(fields) in _CALLS or "toolUseId" in fields:
        yield fields
    for name in ("tool_calls", "function_call", "functionCall"):
        listed = fields.get(name)
        yield from filter(None, map(fields_of, listed if type(listed) is list else [listed]))


def endings(reply: Any) -> set[str]:
    """Return the finish reasons anywhere in a reply or a chunk."""
    return {reason for fields in parts(reply) for reason in _endings(fields)}


def _endings(fields: Fields) -> Iterator[str]:
    for name in _ENDING_FIELDS:
        # An incomplete response gives its reason in `incomplete_details`.
        if isinstance(reason := fields.get(name), str) and reason not in ("", "incomplete"):
            # LangChain says "other" of a reason that it does not know, and keeps that beside it.
            unknown = name == "normalized_finish_reason" and reason.startswith("other")
            if not (unknown and fields.get("finish_reason")):
                yield reason.lower()
    # LlamaIndex hides Bedrock's stop event. The usage comes after it.
    if fields.get("done") is True or _get(fields.get("metadata"), "metrics"):
        yield "done"
    if is_response(fields) and fields.get("status") not in ("in_progress", None):
        yield _get(fields.get("incomplete_details"), "reason") or str(fields["status"])
    blocked = fields.get("block_reason") or fields.get("blockReason")
    if fields.get("refusal") or (blocked and "UNSPECIFIED" not in str(blocked)):
        yield "refusal"


def check_reply(reply: Any, *, needs_ending: bool = False, seen: Collection[str] = ()) -> None:
    """Refuse a reply that is filtered, broken off, empty or drawn from a live tool.

    Text that hit the token limit is whole, as the limit is in the key.

    Args:
        needs_ending: It came as a stream that could have been cut off without an error.
        seen: The finish reasons in earlier chunks.
    """
    reasons = endings(reply).union(seen)
    if any(map(_FILTERED.search, reasons)):
        raise Uncacheable("filtered", "the provider filtered or refused the reply")
    for reason in reasons:
        if not _GOOD_ENDING.fullmatch(reason):
            raise Uncacheable("unfinished", f"the reply ended with {reason[:40]!r}")
    if needs_ending and not reasons:
        raise Uncacheable("unfinished", "the stream ended without a finish reason")
    at_limit = any(re.search(_AT_LIMIT, reason) for reason in reasons)
    for fields in parts(reply):
        _check_calls(fields, at_limit)
        _check_not_live(fields)
    check_not_empty(any(map(_has_content, parts(reply, thoughts=False))))


def check_succeeded(fields: Fields) -> None:
    """Refuse an SDK's object or a tool's message that reports a failure, or work still to come."""
    status = fields.get("status")
    if isinstance(status, str) and status not in _GOOD_STATUSES:
        raise Uncacheable("unfinished", f"the reply's status is {status[:40]!r}")
    if fields.get("error") or fields.get("is_error"):
        raise Uncacheable("unfinished", "the reply reports an error")


def check_not_empty(has_content: object) -> None:
    if not has_content:
        raise Uncacheable("empty", "the reply is empty")


def _check_calls(fields: Fields, at_limit: bool) -> None:
    if fields.get("invalid_tool_calls"):
        raise Uncacheable("unfinished", "a tool call's arguments are not valid JSON")
    for call in calls_in(fields):
        # Frameworks and providers complete cut-off arguments, which then look whole.
        if at_limit:
            raise Uncacheable("unfinished", "the token limit cut a tool call off")
        arguments = call.get("tool_kwargs") or _get(call.get("function") or call, "arguments")
        try:
            if isinstance(arguments, str) and arguments:
                json.loads(arguments, strict=False)
        except ValueError:
            raise Uncacheable("unfinished", "a tool call's arguments are not valid JSON") from None


def _check_not_live(fields: Fields) -> None:
    if fields.get("container") or fields.get("thread") or fields.get("conversation"):
        raise Uncacheable("server_state", "the reply belongs to state at the provider")
    blocks = [b for name in _BLOCK_LISTS if type(fields.get(name)) is list for b in fields[name]]
    blocks += [fields.get("value")] if sort_of(fields) == "non_standard" else []
    for block in map(fields_of, blocks):
        sort = sort_of(block)
        # Searching among the request's own tools is not live, and each result has its call.
        is_search = sort == "server_tool_result" or "tool_search" in f"{sort} {block.get('name')}"
        if sort and sort not in _KNOWN_BLOCKS and not is_search:
            raise Uncacheable("live_tool", f"the reply holds a {sort[:40]!r} block")
    citations = fields.get("citations")
    if (
        sort_of(fields) in _LIVE_CITATIONS
        or any(_is_filled(fields[name]) for name in _LIVE_FIELDS.intersection(fields))
        or (type(citations) is list and any(type(source) is str for source in citations))
        or any(type(m := fields.get(n)) is str and searches(m) for n in ("model", "model_name"))
    ):
        raise Uncacheable("live_tool", "the reply shows that the provider ran a live tool")


@lru_cache(maxsize=256)
def searches(model: str) -> bool:
    return bool(_SEARCHING_MODEL.search(model))


def _is_filled(value: Any) -> bool:
    fields = fields_of(value)
    return any(map(_is_filled, fields.values())) if fields else bool(value)


def _has_content(fields: Fields) -> bool:
    texts = [fields.get(name) for name in ("text", "content", "response")]
    texts += fields["content"] if type(fields.get("content")) is list else []
    # A LangChain message may hold all that it says beside its content.
    extras = fields.get("additional_kwargs", {}) if "response_metadata" in fields else {}
    return (
        any(isinstance(text, str) and text.strip() for text in texts)
        or sort_of(fields) in _CALLS | _OTHER_CONTENT
        or any(fields[name] for name in _CONTENT_FIELDS.intersection(fields))
        or any(value for name, value in extras.items() if name not in _THOUGHTS | BILLED)
    )


def _get(source: Any, name: str) -> Any:
    if type(source) is dict:
        return source.get(name)
    return getattr(source, "__dict__", {}).get(name)


def usage_in(source: Any) -> dict[str, int]:
    """Return the token counts in a provider's response, under any of their names."""
    outer = (source, _get(source, "response"), _get(source, "metadata"))
    for holder in (*(_get(part, name) for part in outer for name in _USAGE_FIELDS), source):
        sent, received = (
            next((n for name in names if type(n := _get(holder, name)) is int), 0)
            for names in (_INPUT_COUNTS, _OUTPUT_COUNTS)
        )
        if sent or received:
            return {
                "input_tokens": sent,
                "output_tokens": received,
                "total_tokens": sent + received,
            }
    return {}
