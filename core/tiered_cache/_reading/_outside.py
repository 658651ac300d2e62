"""The environment variables, files and date that some code names."""

import datetime
import os
import re
from collections.abc import Iterator
from itertools import islice

from .._clients import is_credential
from .._errors import Uncacheable
from .._files import digest_of
from .._origins import words
from ._objects import Reader

_READS_FILES = re.compile("open|read|load|path|file|connect|dir|template|parse", re.IGNORECASE)
_WHOLE_ENVIRONMENT = frozenset({"copy", "dict", "items", "keys", "values"})
_CALENDARS = frozenset({"datetime", "date", "pandas", "pendulum", "arrow", "timezone"})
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
    found = {n: os.environ[n] for n in os.environ if n.startswith(prefixes)} if prefixes else {}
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
    takes_all = "environ" in reader.names and not reader.names.isdisjoint(_WHOLE_ENVIRONMENT)
    return dict(os.environ) if takes_all else found | named


_SDKS = words(
    """openai azure anthropic google gemini genai vertexai aws boto3 bedrock ollama groq mistral
    cohere litellm together fireworks openrouter"""
)


def files(reader: Reader, flat: object) -> dict[str, bytes | None]:
    """Return each path that the code may open, with the digest of the file that is there."""
    names = list(reader.paths)
    if any(map(_READS_FILES.search, reader.names)):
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
    # SQLite keeps the newest rows beside the file.
    return found | {f"{name}-wal": digest_of(f"{name}-wal") for name in found if found[name]}


def calendar(reader: Reader) -> list[str] | None:
    """Return today's date if the code asks for it. The time of day cannot be keyed."""
    names = reader.names
    has_calendar = not names.isdisjoint(_CALENDARS)
    if (has_calendar and names & {"now", "utcnow"}) or ("time" in names and names & _TIMES_OF_DAY):
        raise Uncacheable("unkeyable", "it reads the time of day")
    return [datetime.date.today().isoformat()] if has_calendar and "today" in names else None
