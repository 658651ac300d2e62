"""The stored form of an answer. docs/format.md describes it byte by byte."""

import threading
import zlib
from typing import Any

import zstandard
from msgspec import DecodeError, Struct, msgpack, structs

from .encryption import ID_BYTES, Seal

_MAGIC = b"TC\x01"
_COMPRESSED, _SEALED = 1, 2
_HEADER_BYTES = len(_MAGIC) + 1
_CHECKSUM_BYTES = 4
_WORTH_COMPRESSING = 256
LARGEST_BODY = 2**29


class Entry(Struct, array_like=True, frozen=True, gc=False):
    """An answer and what is needed to judge it. Fields may only be appended."""

    key: bytes
    created: float
    deadline: float
    epoch: bytes
    stamp: int
    labels: list[int]
    kind: str
    model: str
    usage: dict[str, Any]
    seconds: float
    payload: bytes
    proof: bytes = b""


class DamagedError(Exception):
    """Stored bytes are not what this cache wrote."""


class _Zstandard(threading.local):
    """Its contexts are slow to make and cannot be shared between threads."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=3).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstandard = _Zstandard()
_decode_entry = msgpack.Decoder(Entry).decode


class Envelope:
    """Versions, compresses and checksums bytes, or seals them when there is a secret."""

    def __init__(self, seals: dict[bytes, Seal]) -> None:
        self._seals = seals
        self._writer = next(iter(seals.values()), None)
        self.sealed = bool(seals)

    def wrap(self, body: bytes, purpose: bytes, *, compress: bool = True) -> bytes:
        flags = _SEALED if self._writer else 0
        if compress and len(body) >= _WORTH_COMPRESSING:
            smaller = _zstandard.compress(body)
            if len(smaller) < 0.9 * len(body):
                body, flags = smaller, flags | _COMPRESSED
        header = _MAGIC + bytes([flags])
        if self._writer:
            return header + self._writer.id + self._writer.close(body, header + purpose)
        checksum = zlib.crc32(body, zlib.crc32(header + purpose))
        return header + checksum.to_bytes(_CHECKSUM_BYTES) + body

    def unwrap(self, blob: bytes, purpose: bytes) -> bytes:
        header = blob[:_HEADER_BYTES]
        if header[:-1] != _MAGIC:
            raise DamagedError("it is not in a format that this version reads")
        flags = header[-1]
        if bool(flags & _SEALED) != self.sealed:
            raise DamagedError("it is not sealed" if self.sealed else "it needs a secret")
        start = _HEADER_BYTES + (ID_BYTES if self.sealed else _CHECKSUM_BYTES)
        proof, body = blob[_HEADER_BYTES:start], blob[start:]
        if self.sealed:
            try:
                body = self._seals[proof].open(body, header + purpose)
            except Exception:
                raise DamagedError("it was altered, or sealed with another secret") from None
        elif zlib.crc32(body, zlib.crc32(header + purpose)) != int.from_bytes(proof):
            raise DamagedError("its checksum is wrong")
        if not flags & _COMPRESSED:
            return body
        try:
            if not 0 <= zstandard.frame_content_size(body) <= LARGEST_BODY:
                raise DamagedError("it is too large")
            return _zstandard.decompress(body)
        except zstandard.ZstdError:
            raise DamagedError("it does not decompress") from None

    def is_foreign(self, blob: bytes) -> bool:
        """Say whether it is sealed with a secret that was not given."""
        is_sealed = (
            blob[: len(_MAGIC)] == _MAGIC
            and int.from_bytes(blob[len(_MAGIC) : _HEADER_BYTES]) & _SEALED
        )
        return bool(is_sealed) and blob[_HEADER_BYTES:][:ID_BYTES] not in self._seals

    def write_entry(self, entry: Entry, *, compress: bool = True) -> bytes:
        body = msgpack.encode(entry if entry.proof else structs.astuple(entry)[:-1])
        # Vectors are noise to a compressor.
        return self.wrap(body, b"entry", compress=compress and entry.kind != "embedding")

    def read_entry(self, blob: bytes) -> Entry:
        try:
            return _decode_entry(self.unwrap(blob, b"entry"))
        except (DecodeError, ValueError, TypeError, RecursionError):
            raise DamagedError("its fields are wrong") from None
