"""The environment variables, files, folder and date that some code names."""

import datetime
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from itertools import islice

from .._errors import Uncacheable
from .._origins import package_of, words
from .._providers.credentials import is_credential
from .code import READS_OUTSIDE
from .files import digest_of
from .objects import Reader

_WHOLE_ENVIRONMENT = frozenset({"copy", "dict", "items", "keys", "values"})
_ENDPOINTS = ("_BASE_URL", "_API_BASE", "_ENDPOINT", "_HOST")
_LOOKS = words("exists isfile is_file isdir is_dir getsize getmtime stat")
_FROM_HERE = words("getcwd getcwdb cwd abspath realpath relpath absolute resolve")
_CALENDARS = frozenset({"datetime", "date", "pandas", "pendulum", "arrow", "timezone", "Timestamp"})
_TIMES_OF_DAY = frozenset({"localtime", "gmtime", "ctime", "asctime", "strftime"})
# A file that is missed here is noticed when it is opened, and the result is then not stored.
_MOST_NAMES, _MOST_FOLDERS, _LONGEST_NAME = 200, 8, 1024


def strings_in(flat: object) -> Iterator[str]:
    pending = [flat]
    while pending:
        value = pending.pop()
        if type(value) is str:
            yield value
        elif type(value) is dict:
            pending += [*value, *value.values()]
        elif type(value) is list:
            pending += reversed(value)


def environment(reader: Reader, flat: object) -> dict[str, str]:
    """Return the variables whose names the code holds or could put together."""
    # An SDK's client takes its endpoint from variables that are named after the SDK.
    parts = {word for module in reader.libraries for word in re.split("[._]", module) if word}
    prefixes = tuple(f"{word.upper()}_" for word in parts if word in _SDKS)
    found: dict[str, str] = {}
    if not {*map(package_of, reader.libraries)} <= {"", *sys.stdlib_module_names}:
        for name in os.environ:
            is_sdks = name.partition("_")[0].lower() in _SDKS and name.endswith(_ENDPOINTS)
            found |= {name: os.environ[name]} if is_sdks or name.startswith(prefixes) else {}
    if reader.policy.share_across_keys or not any("://" in value for value in found.values()):
        found = {name: value for name, value in found.items() if not is_credential(name.lower())}
    if reader.names.isdisjoint(("environ", "getenv", "expandvars")):
        return found
    texts = {text.upper() for text in (*reader.texts, *strings_in(flat))}
    whole, ends = "\0".join(texts), tuple(text for text in texts if 2 < len(text) < 100)
    named = {
        name: value
        for name, value in os.environ.items()
        if (upper := name.upper()) in texts
        or ((len(name) > 2 and f"{{{upper}" in whole) or f"${upper}" in whole)
        or upper.startswith(ends)
        or upper.endswith(ends)
    }
    asks_for_one = named or "get" in reader.names or "environ" not in reader.names
    takes_all = not asks_for_one and not reader.names.isdisjoint(_WHOLE_ENVIRONMENT)
    return dict(os.environ) if takes_all else found | named


_SDKS = words(
    """openai azure anthropic google gemini genai vertexai aws boto3 bedrock ollama groq mistral
    cohere litellm together fireworks openrouter"""
)


def files(reader: Reader, flat: object) -> dict[str, bytes | None]:
    """Return each path that the code may open, with the digest of the file that is there."""
    names = list(reader.paths)
    if any(map(READS_OUTSIDE.search, reader.names)):
        texts = (*sorted(reader.texts), *islice(strings_in(flat), 10 * _MOST_NAMES))
        usable = (t for t in texts if 0 < len(t) <= _LONGEST_NAME and t.isprintable())
        names += islice(dict.fromkeys(usable), _MOST_NAMES)
    found = {name: digest_of(name) for name in names}
    beside = (os.path.dirname(name) if digest else name for name, digest in found.items())
    folders = [folder for folder in dict.fromkeys(beside) if os.path.isdir(folder)]
    for folder in folders[:_MOST_FOLDERS]:
        for name in names[:_MOST_NAMES]:
            path = os.path.join(folder, name.lstrip("/"))
            found[path] = digest_of(path)
    # Asking whether a file exists opens nothing, so then the files of each folder count.
    if not _LOOKS.isdisjoint(reader.names):
        named = [f for f in folders[:_MOST_FOLDERS] if f in found and f.strip("./")]
        for folder in named or ([] if any(found.values()) else [os.curdir]):
            found[os.path.join(folder, "")] = _listing(folder)
    # SQLite keeps the newest rows beside the file.
    return found | {f"{name}-wal": digest_of(f"{name}-wal") for name in found if found[name]}


def _listing(folder: str) -> bytes:
    return hashlib.sha256(repr(sorted(os.listdir(folder))).encode()).digest()


def working_folder(reader: Reader) -> str | None:
    return None if reader.names.isdisjoint(_FROM_HERE) else os.getcwd()


def calendar(reader: Reader) -> list[str] | None:
    """Return today's date if the code asks for it. The time of day cannot be keyed."""
    names = reader.names
    has_calendar = not names.isdisjoint(_CALENDARS)
    clocks = names & {"now", "utcnow", "date" not in names and "today"} if has_calendar else set()
    if clocks := clocks | (names & _TIMES_OF_DAY if "time" in names else set()):
        raise Uncacheable("unkeyable", f"`{min(clocks)}` may read the time of day")
    return [datetime.date.today().isoformat()] if has_calendar and "today" in names else None
