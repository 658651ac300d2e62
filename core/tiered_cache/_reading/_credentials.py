"""Whose account a model works in."""

import hashlib

from .._clients import credentials_of
from ._classes import attributes
from ._neutral import _CREDENTIAL


def account_of(model: object) -> bytes:
    found = set()
    for name, value in attributes(model).items():
        if _CREDENTIAL.fullmatch(name.lstrip("_")):
            secret = getattr(value, "get_secret_value", lambda value=value: value)()
            found |= {secret} if isinstance(secret, str) else set()
        elif name in ("client", "_client", "root_client"):
            found.update(credentials_of(value))
    return hashlib.sha256(repr(sorted(found)).encode()).digest()[:8]
