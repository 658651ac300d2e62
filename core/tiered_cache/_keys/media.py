"""Images, audio and documents that a request points to, and does not hold."""

import re
from collections.abc import Iterator
from typing import Any

from .._errors import Uncacheable
from .._policy import Policy
from .files import digest_of

_LONGEST_PATH = 4096
_URL = re.compile(r"[a-zA-Z][\w+.-]*://")
_MEDIA = "image|audio|video|file|media|document|attachment|pdf"
_POINTER = re.compile(rf"(.*_)?(url|uri|path)|(file)?(Url|Uri)|({_MEDIA})s?")
_MEDIA_ARGUMENT = re.compile(rf"(.*_)?({_MEDIA})s?(_.*)?")
# What a model wrote, or what is only quoted to it, points to nothing that is fetched.
_QUOTED_TYPE = re.compile("call|tool_use|search|citation|function|reasoning|^(output_)?text$")
_QUOTED_FIELDS = frozenset({"tool_calls", "annotations", "citations", "tools", "response_format"})


def content_at(location: str, policy: Policy) -> bytes | None:
    """Return the digest of the local file at a location, if there is one. Refuse a remote one."""
    path = location.removeprefix("file://") if len(location) <= _LONGEST_PATH else ""
    if not _URL.match(path or location):
        return digest_of(path) if path else None
    if not policy.trust_urls:
        raise Uncacheable(
            "url",
            "the content behind a URL is unknown. Send the content itself, or set "
            "Policy(trust_urls=True) if it never changes",
        )
    return None


def contents_in(value: Any, policy: Policy, name: str = "") -> list[bytes]:
    """Return the digests of the local files that a block or an argument points to."""
    found = (content_at(location, policy) for location in _locations(value, name, 0))
    return [digest for digest in found if digest]


def is_media_argument(name: str) -> bool:
    return _MEDIA_ARGUMENT.fullmatch(name) is not None


def check_request_media(request: dict[str, Any], policy: Policy) -> None:
    """Refuse an SDK's request that points to content which its key would lack."""
    parts = (request.get(name) for name in ("messages", "input", "contents", "images"))
    if contents_in(list(parts), policy) or contents_in(request.get("images"), policy, "images"):
        raise Uncacheable("unkeyable", "a file is named by a string. Give it as a pathlib.Path")


def _locations(value: Any, name: str, depth: int) -> Iterator[str]:
    if type(value) is str:
        yield from [value] if _POINTER.fullmatch(name) else ()
    elif isinstance(value, dict) and depth < 100:
        if not (type(sort := value.get("type")) is str and _QUOTED_TYPE.search(sort)) or (
            sort.endswith("call_output")
        ):
            for field, item in value.items():
                if field not in _QUOTED_FIELDS:
                    yield from _locations(item, str(field), depth + 1)
    elif isinstance(value, list | tuple) and depth < 100:
        for item in value:
            yield from _locations(item, name, depth + 1)
