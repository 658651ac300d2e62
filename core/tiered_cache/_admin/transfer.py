"""Writes a cache's live entries to a portable file, and stores those of such a file."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from msgspec import DecodeError, Struct, json, msgpack, structs

from .._concurrency.runtime import BLOCKING, drive
from .._engine.engine import Engine
from .._errors import ConfigurationError
from .._invalidation.ledger import Ledger
from .._invalidation.validity import validity
from .._storage.entry import DamagedError, Entry, Envelope
from . import upkeep

_FORMAT, _VERSION = "tiered-cache-export", 1
_PURPOSE = b"export"
_BATCH = 200


class _Header(Struct):
    format: str
    version: int
    namespace: str
    sealed: bool
    ledger: bytes


class _Line(Struct, omit_defaults=True):
    entry: bytes | None = None
    count: int | None = None


def export(
    engine: Engine, ledger: Ledger, path: Path, labels: set[int], advance: Callable[[int], object]
) -> int:
    """Write the live entries with any of the labels, or all of them. Return how many."""
    envelope = engine.stack.envelope
    if not path.parent.is_dir():
        raise ConfigurationError(f"There is no folder {path.parent}. Create it first.")
    if path.exists() and not _may_replace(path):
        raise ConfigurationError(f"{path} exists and is not an export. Choose another name.")
    record = envelope.wrap(msgpack.encode(ledger), _PURPOSE)
    header = _Header(_FORMAT, _VERSION, engine.settings.namespace, envelope.sealed, record)
    count = 0
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:  # no half-written file stays
        draft = Path(folder, "export")
        draft.touch(0o600)
        with draft.open("wb") as file:
            file.write(json.encode(header) + b"\n")
            for blob in _live_blobs(engine, ledger, labels, advance):
                file.write(json.encode(_Line(entry=blob)) + b"\n")
                count += 1
            file.write(json.encode(_Line(count=count)) + b"\n")
        os.replace(draft, path)
    return count


def _may_replace(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(64)
    return not start or _FORMAT.encode() in start


def _live_blobs(
    engine: Engine, ledger: Ledger, labels: set[int], advance: Callable[[int], object]
) -> Iterator[bytes]:
    """Yield each entry once, from the tier that would serve it."""
    done = set[str]()
    for guarded in engine.stack.guarded_tiers:
        for names in upkeep.name_pages(engine, guarded):
            held = upkeep.fetch(engine, guarded, [name for name in names if name not in done])
            for name, found in held.items():
                if found and validity(found.entry, ledger, engine.clock()) == "live":
                    done.add(name)
                    if not labels or labels.intersection(found.entry.labels):
                        yield found.blob
            advance(len(names))


def count_entries(engine: Engine, path: Path) -> int:
    """Check a whole file, so that a damaged one changes nothing."""
    if path.exists() and not path.is_file():
        raise ConfigurationError(f"{path} is not a file.")
    with path.open("rb") as file:
        envelope, _ = _read_header(engine, path, file)
        return sum(1 for _ in _entries(path, file, envelope))


def import_batches(engine: Engine, path: Path) -> Iterator[Counter[str]]:
    """Store a file's entries some at a time, and yield what became of them."""
    with path.open("rb") as file:
        envelope, source = _read_header(engine, path, file)
        engine.keeper.peek()  # refuses a namespace that is in use under another secret
        ledger = engine.keeper.absorb(source)
        entries = _entries(path, file, envelope)
        while batch := list(islice(entries, _BATCH)):
            yield _store(engine, ledger, [_restamped(entry, ledger) for entry in batch])


def _read_header(engine: Engine, path: Path, file: BinaryIO) -> tuple[Envelope, Ledger]:
    try:
        header = json.decode(file.readline(), type=_Header)
    except (DecodeError, ValueError, RecursionError):
        raise ConfigurationError(f"{path} is not a file from `tiered-cache export`.") from None
    if (header.format, header.version) != (_FORMAT, _VERSION):
        raise ConfigurationError(f"{path} is in a format that this version does not read.")
    if header.namespace != engine.settings.namespace:
        raise ConfigurationError(
            f"{path} is of the namespace {header.namespace!r}, which is part of every key. "
            "Import it with that --namespace."
        )
    envelope = engine.stack.envelope if header.sealed else Envelope({})
    try:
        return envelope, msgpack.decode(envelope.unwrap(header.ledger, _PURPOSE), type=Ledger)
    except (DamagedError, DecodeError, ValueError, RecursionError) as error:
        mend = "Set TIERED_CACHE_SECRET as it was for the export." if header.sealed else ""
        raise ConfigurationError(f"{path} cannot be read: {error}. {mend}".strip()) from None


def _entries(path: Path, file: BinaryIO, envelope: Envelope) -> Iterator[Entry]:
    seen, whole = 0, False
    for number, text in enumerate(file, start=2):
        if not text.strip():
            continue
        try:
            line = json.decode(text, type=_Line)
            entry = None if line.entry is None else envelope.read_entry(line.entry)
        except (DamagedError, DecodeError, ValueError, RecursionError) as error:
            raise ConfigurationError(f"{path}, line {number} is damaged: {error}.") from None
        whole = line.count == seen
        if entry:
            seen += 1
            yield entry
    if not whole:
        raise ConfigurationError(f"{path} is incomplete. Export or copy it again.")


def _restamped(entry: Entry, ledger: Ledger) -> Entry:
    """Stamp another cache's entry with the time of its miss, never with that of the import.

    Marks are times too, so what was invalidated here after the answer was asked for stays ended.
    """
    if entry.epoch == ledger.epoch:
        return entry
    missed = int((entry.created - entry.seconds) * 1e6)
    stamp = min(max(entry.stamp, missed), ledger.seq)
    return structs.replace(entry, epoch=ledger.epoch, stamp=stamp)


def _store(engine: Engine, ledger: Ledger, entries: list[Entry]) -> Counter[str]:
    stack, now, counts = engine.stack, engine.clock(), Counter[str]()
    wanted = {}
    for entry in entries:
        if (state := validity(entry, ledger, now)) == "live":
            wanted[stack.name(entry.key, entry.epoch)] = entry
        else:
            counts[state] += 1
    for guarded in stack.guarded_tiers:
        for name, found in upkeep.fetch(engine, guarded, list(wanted)).items():
            if found and validity(found.entry, ledger, now) == "live":
                newer_by = found.entry.created - wanted[name].created
                # The same answer is written again unless the last tier has it too.
                if newer_by > 0 or (newer_by == 0 and guarded is stack.guarded_tiers[-1]):
                    del wanted[name]
                    counts["present"] += 1
    drive(
        stack.write(BLOCKING, [stack.pack(entry) for entry in wanted.values()], stack.guarded_tiers)
    )
    counts["imported"] += len(wanted)
    return counts
