"""Reads one line of a log of OpenAI-style requests."""

import contextlib
import json
import math
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, NamedTuple

from .._errors import Uncacheable
from .._functions.calls import function_request
from .._keys.canonical import Keyer, by_name, request_key
from .._policy import Policy
from .._providers.neutral import is_neutral_argument
from .._providers.replies import usage_in

_TIMES = ("time", "timestamp", "created", "created_at", "ts", "@timestamp")
_INPUTS = ("messages", "prompt", "input")
_ABOUT_THE_CALL = frozenset({*_TIMES, "usage", "response", "id", "request_id", "custom_id"})
_COUNTS = ("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens")
_YEAR_2000 = 946_684_800
_POLICY = Policy()


class Logged(NamedTuple):
    key: bytes
    model: str
    time: float | None
    usage: dict[str, int]
    bypass: str
    """Why the cache would not look it up, if so."""
    fields: Collection[str]


class BadLine(Exception):
    """Its message never quotes a prompt."""


def read_line(line: bytes, ignored: Collection[str]) -> Logged | None:
    """Return None for a blank line."""
    try:
        if not (text := line.decode("utf-8-sig")).strip():
            return None
        return _read(json.loads(text), ignored)
    except UnicodeDecodeError:
        raise BadLine("it is not UTF-8. Save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise BadLine(
            f"it is not JSON ({error.msg}: column {error.pos + 1}). Put one request on each line"
        ) from None
    except (RecursionError, ValueError):
        raise BadLine("it is nested too deeply, or holds an endless number") from None


def _read(record: Any, ignored: Collection[str]) -> Logged:
    if not isinstance(record, dict):
        raise BadLine("it is not a JSON object. Put one request on each line")
    body = record.get("body") or record.get("request") or record
    if not isinstance(body, dict) or not any(body.get(name) for name in _INPUTS):
        raise BadLine("it has no messages, prompt or input, at the top or under body")
    if not isinstance(model := body.get("model"), str) or not model:
        raise BadLine("it names no model")
    fields = {
        name: _canonical(name, value)
        for name, value in by_name(body).items()
        if not (value is None or name in _ABOUT_THE_CALL or name in ignored)
        and not is_neutral_argument(name)
    }
    try:
        request = function_request(None, {}, Keyer().flatten(fields), _POLICY)
        _POLICY.check_request(request)
        key, bypass = request_key(request, str(record.get("tenant"))), ""
    except Uncacheable as why:
        key, bypass = b"", why.reason
    return Logged(key[:16], model, _time(record), _usage(record), bypass, fields.keys())


def _canonical(name: str, value: Any) -> Any:
    """Undo what loggers vary and the adapters do not: 0.0 for 0, and a message's key order."""
    if type(value) is float and value.is_integer():
        return int(value)
    if name in _INPUTS and type(value) is list:
        return [by_name(item) if type(item) is dict else item for item in value]
    return value


def _usage(record: dict[str, Any]) -> dict[str, int]:
    response = record.get("response")
    for holder in (record, response, isinstance(response, dict) and response.get("body")):
        if isinstance(holder, dict) and isinstance(usage := holder.get("usage"), dict):
            counts = {name: usage[name] for name in _COUNTS if usage.get(name) is not None}
            return usage_in({name: _count(name, value) for name, value in counts.items()})
    return {}


def _count(name: str, value: Any) -> int:
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if 0 <= float(value) == int(value) < 10**9:
            return int(value)
    raise BadLine(f"{name} must be a whole number, not {value!r:.40}")


def _time(record: dict[str, Any]) -> float | None:
    value = next((record[name] for name in _TIMES if record.get(name) is not None), None)
    if value is None:
        return None
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if math.isfinite(number := float(value)):
            while number > 1000 * _YEAR_2000:  # milliseconds, or finer
                number /= 1000
            return number
    with contextlib.suppress(ValueError, TypeError):
        moment = datetime.fromisoformat(value)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    raise BadLine(f"the time {value!r:.40} is neither ISO 8601 nor seconds since 1970")
