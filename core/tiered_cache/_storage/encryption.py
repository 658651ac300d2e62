"""Encryption and authentication under `secret=`."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any, TypeAlias

from .._errors import ConfigurationError

Secret: TypeAlias = str | bytes | Sequence[str | bytes]

ID_BYTES = 4
_NONCE_BYTES = 12


class Seal:
    """AES-256-GCM under one secret."""

    def __init__(self, secret: bytes, namespace: str) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        # A slow hash, because people choose passphrases.
        salt = b"tiered-cache/1/" + namespace.encode()
        derived = hashlib.scrypt(secret, salt=salt, n=2**14, r=8, p=1, dklen=32 + ID_BYTES)
        self._cipher = AESGCM(derived[:32])
        self.id = derived[32:]

    def close(self, data: bytes, purpose: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, data, purpose)

    def open(self, sealed: bytes, purpose: bytes) -> bytes:
        return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], purpose)


def seals_for(secret: Secret | None, namespace: str) -> dict[bytes, Seal]:
    """Return a seal for each secret, by id. The first one writes, and all of them read."""
    if secret is None:
        return {}
    secrets: Sequence[Any] = secret if isinstance(secret, list | tuple) else [secret]
    if not secrets or not all(isinstance(item, str | bytes) and item for item in secrets):
        raise ConfigurationError(
            "secret must be a non-empty string, or a list of them with the newest first."
        )
    seals = [Seal(s.encode() if isinstance(s, str) else s, namespace) for s in secrets]
    return {seal.id: seal for seal in seals}
