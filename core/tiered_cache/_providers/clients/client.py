"""Where a client sends requests, and what it adds to them."""

import hashlib
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct

from ..._storage.flatten import class_path
from ..credentials import is_credential

_ACCOUNT = re.compile(r"openai[-_](organization|project)")
# Any other header may steer a gateway or turn a feature on.
_NEUTRAL_HEADER = re.compile(
    r"user-agent|x-goog-api-client|x-stainless-.*|x-server-timeout|accept(-encoding)?|connection"
    r"|content-type|http-referer|x-title|idempotency-key"
    r"|(.*-)?(request|correlation|trace|span)-?id|trace(parent|state)|x-cloud-trace-context"
    r"|(sentry|langsmith)-trace|baggage|(x-)?b3(-.*)?|x-datadog-.*|newrelic|helicone-session-.*"
)
_SDK_DEFAULT = ("anthropic-version", "2023-06-01")
# Here a key only pays. Anywhere else it may also choose the model.
_PROVIDERS_OWN = re.compile(
    r"https://([\w-]+\.)*("
    r"api\.(openai|anthropic|groq|cohere|deepseek|voyageai)\.com"
    r"|api\.(mistral|cohere|together|fireworks|x|perplexity|cerebras|jina)\.ai|api\.together\.xyz"
    r"|(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)"
    r"|(generativelanguage|([\w-]+-)?aiplatform)\.googleapis\.com|api\.(nvcf\.)?nvidia\.com"
    r"|(ml|dataplatform|dai)\.cloud\.ibm\.com"
    r"|bedrock(-runtime)?(-fips)?\.[\w-]+\.(vpce\.)?amazonaws\.com(\.cn)?"
    r")(:443)?(/.*)?"
)


def is_account(name: str) -> bool:
    return _ACCOUNT.fullmatch(name) is not None


@lru_cache(maxsize=256)
def is_providers_own(url: str) -> bool:
    return _PROVIDERS_OWN.fullmatch(url) is not None


class Client(Struct):
    """Where requests go, and what is added to each.

    Attributes:
        place: The endpoint's URL, or the name of a local model.
        headers: Those that may change a reply.
        accounts: The organisation and the project.
        providers: Objects that come up with a credential when it is needed.
        hooks: Code that may alter a request on its way.
        file: The file of a local database.
    """

    place: str = ""
    settings: dict[str, Any] = {}
    headers: set[tuple[str, str]] = set()
    secrets: set[str] = set()
    accounts: set[str] = set()
    providers: list[object] = []
    hooks: list[object] = []
    file: str | None = None

    @property
    def is_providers_own(self) -> bool:
        return is_providers_own(self.place)

    def account(self) -> bytes:
        whose = repr([sorted(self.secrets), sorted(self.accounts)])
        return hashlib.sha256(whose.encode()).digest()[:8]

    def headers_without(self, ignored: Collection[str]) -> list[list[str]]:
        lowered = {name.lower() for name in ignored}
        return [[name, value] for name, value in sorted(self.headers) if name not in lowered]

    def add_headers(self, headers: Any) -> "Client":
        pairs = headers.items() if isinstance(headers, Mapping) else headers or ()
        for name, value in pairs:
            name, text = name.lower(), value if isinstance(value, str) else type(value).__name__
            if is_credential(name):
                self.add_secret(value.removeprefix("Bearer ") if text is value else value)
            elif is_account(name):
                self.accounts |= {text} if text is value else set()
            elif not _NEUTRAL_HEADER.fullmatch(name) and (name, text) != _SDK_DEFAULT:
                self.headers.add((name, text))
        return self

    def add_secret(self, secret: Any) -> None:
        secret = secret.get_secret_value() if hasattr(secret, "get_secret_value") else secret
        secret = _google_identity(secret) or secret
        if type(secret) is str:
            self.secrets |= {secret} if secret else set()
        elif secret is not None and secret not in self.providers:
            self.providers.append(secret)

    def add_address(self, url: str) -> str:
        """Keep the user and the password of a URL, and return the rest."""
        self.secrets.update(re.findall(r"^[^/]*://([^/]*)@", url))
        return clean_url(url)

    def add(self, other: "Client") -> "Client":
        self.headers |= other.headers
        self.secrets |= other.secrets
        self.accounts |= other.accounts
        self.hooks += [hook for hook in other.hooks if hook not in self.hooks]
        for provider in other.providers:
            self.add_secret(provider)
        return self


@lru_cache(maxsize=256)
def clean_url(url: str) -> str:
    """Drop the credentials and the last slash."""
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1).rstrip("/")


def _google_identity(credentials: object) -> str | None:
    """Say whose credentials they are. Their token is renewed, so it counts only if it is all."""
    kind = type(credentials)
    if not kind.__module__.startswith(("google.auth.", "google.oauth2.")):
        return None
    if kind.__name__ == "AnonymousCredentials":
        return class_path(kind)
    state = vars(credentials)
    if "_signer" in state:
        return f"{state.get('_service_account_email')} {state.get('_subject')}"
    is_users = kind.__module__ == "google.oauth2.credentials"
    return (state.get("_refresh_token") or state.get("token")) if is_users else None
