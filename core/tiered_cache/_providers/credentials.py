"""Recognises credentials: strictly to leave them out of a key, and widely to hide them."""

import re
from functools import lru_cache

_CREDENTIAL = re.compile(
    r"(.*_)?(api_?key|api_?secret|secret_key|access_key(_id)?|password|token_provider)"
    r"|(.*_)?(access|auth|session|ad|api|bearer|hf)_token|credentials(_profile_name)?"
    r"|(proxy-)?authorization|(x-|x-goog-|x-portkey-|x-litellm-)?api-key|helicone-auth"
    r"|cf-aig-authorization|ocp-apim-subscription-key|x-amz-security-token"
)
_SECRET_NAME = re.compile(
    r"(api|access|secret|private)[-_]?key(_id)?$|(?<!max_)token$|secret|passw|credential"
    r"|authorization|cookie|(^|_)auth$",
    re.IGNORECASE,
)
_PASSWORD = re.compile(r"(?<=://)\S*(?=@)|(?<=password=)[^&\s]+|(?<![^\s'\"(=]):\S+(?=@)")


@lru_cache(maxsize=4096)
def is_credential(name: str) -> bool:
    return _CREDENTIAL.fullmatch(name) is not None


def may_be_secret(name: str) -> bool:
    return is_credential(name) or _SECRET_NAME.search(name) is not None


def without_passwords(text: str) -> str:
    return _PASSWORD.sub("***", text)
