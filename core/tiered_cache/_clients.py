"""Reads from an SDK's client where it sends requests, and what it adds to them."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct

from ._flatten import per_class
from ._origins import is_installed

_CREDENTIAL = re.compile(
    r"(.*_)?(api_?key|api_?secret|secret_key|access_key(_id)?|password|token_provider)"
    r"|(.*_)?(access|auth|session|ad|api|bearer|hf)_token|credentials(_profile_name)?"
    r"|(proxy-)?authorization|(x-|x-goog-|x-portkey-|x-litellm-)?api-key|helicone-auth"
    r"|cf-aig-authorization|ocp-apim-subscription-key|x-amz-security-token"
)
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
    r"|(generativelanguage|([\w-]+-)?aiplatform)\.googleapis\.com|api\.nvidia\.com"
    r"|bedrock(-runtime)?(-fips)?\.[\w-]+\.(vpce\.)?amazonaws\.com(\.cn)?"
    r")(:443)?(/.*)?"
)
_ADDRESS = re.compile(r"(.*_)?(url|uri|endpoint|host|dsn|address|api_base|connection_string)s?")
_SEARCH_DEPTH, _MOST_SEARCHED = 4, 200


@lru_cache(maxsize=4096)
def is_credential(name: str) -> bool:
    return _CREDENTIAL.fullmatch(name) is not None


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


def _at(url: object, **settings: Any) -> Client:
    client = Client(settings=settings)
    client.place = client.add_address(str(url))
    return client


def _stainless(sdk: Any) -> Client:
    sdk = sdk if "_custom_query" in vars(sdk) else sdk._client  # it may be one of its resources
    state = vars(sdk)
    client = _at(sdk.base_url).add_headers(state["_custom_headers"])
    if state["_custom_query"]:
        client.settings["query"] = dict(state["_custom_query"])
    for name, value in state.items():
        if name in ("region", "project_id"):  # Anthropic on Vertex AI puts these in each path
            client.settings[name] = value
        elif name in ("organization", "project"):
            client.accounts |= {value} if value else set()
        elif is_credential(name.lstrip("_")) or name == "_api_key_provider":
            client.add_secret(value)
    return _through(client, state["_client"])


def _through(client: Client, http: Any) -> Client:
    """Add what the HTTP client beneath an SDK puts on each request."""
    if beneath := describe_client(http):
        client.settings |= {f"http_{name}": value for name, value in beneath.settings.items()}
        client.add(beneath)
    return client


def _httpx(http: Any) -> Client:
    client = _at(http.base_url).add_headers(http.headers)
    if http.params:
        client.settings["query"] = str(http.params)
    if header := getattr(http.auth, "_auth_header", None):
        client.add_secret(header)
    elif http.auth is not None:
        client.hooks.append(getattr(http.auth, "_func", http.auth))
    client.hooks += [h for h in http.event_hooks["request"] if _is_applications(h)]
    return client


def _is_applications(hook: object) -> bool:
    return not is_installed(getattr(getattr(hook, "func", hook), "__module__", None))


def _gemini(sdk: Any) -> Client:
    api = sdk._api_client
    http = api._http_options
    settings = {"api_version": http.api_version, "extra_body": http.extra_body}
    client = _at(http.base_url, **settings, project=api.project, location=api.location)
    return _through(client.add_headers(http.headers), getattr(http, "httpx_client", None))


def _botocore(sdk: Any) -> Client:
    client = _at(sdk.meta.endpoint_url)
    for name, value in getattr(sdk._request_signer._credentials, "__dict__", {}).items():
        if name.lstrip("_") in ("access_key", "secret_key"):
            client.add_secret(value)
    return client


def _cohere(wrapper: Any) -> Client:
    client = _at(wrapper.get_base_url())
    client.add_secret(wrapper._token)
    return client


def _requests(session: Any) -> Client:
    auth, headers = getattr(session.auth, "__dict__", session.auth), dict(session.headers)
    settings = {"auth": auth, "cookies": session.cookies.get_dict(), "cert": session.cert}
    return Client("", settings | {"headers": headers, "params": session.params})


def _sqlalchemy(engine: Any) -> Client:
    url = engine.url.render_as_string(hide_password=False)
    file = (engine.url.database or "") if url.startswith(("sqlite", "duckdb")) else None
    return Client("", {"url": url, "options": dict(engine.get_execution_options())}, file=file)


def _redis(client: Any) -> Client:
    given = client.connection_pool.connection_kwargs
    if not ("host" in given or "path" in given):
        raise KeyError("a sentinel finds its server")
    names = ("host", "port", "path", "db", "username", "password", "decode_responses")
    return Client("", {name: given.get(name) for name in names})


def _local(name: object, **settings: object) -> Client:
    if not isinstance(name, str) or not name:
        raise AttributeError("the model has no name")
    return Client(name, settings)


_READERS: dict[str, Callable[[Any], Client]] = {
    **dict.fromkeys(("openai", "anthropic", "groq", "cerebras", "together"), _stainless),
    **dict.fromkeys(("httpx", "httpx2"), _httpx),
    "ollama": lambda client: _httpx(client._client),
    "google.genai": _gemini,
    "botocore": _botocore,
    "cohere": lambda client: _cohere(client._client_wrapper),
    "requests.sessions": _requests,
    "sqlalchemy.engine.base": _sqlalchemy,
    "redis.client": _redis,
    "redis.asyncio.client": _redis,
    "fastembed": lambda model: _local(model.model_name),
    "transformers": lambda model: _local(model.name_or_path),
    "sentence_transformers": lambda model: _local(
        model.tokenizer.name_or_path,
        length=model.max_seq_length,
        dimensions=model.truncate_dim,
        prompts=model.prompts,
        default_prompt=model.default_prompt_name,
    ),
}


@per_class
def reader_for(kind: type) -> Callable[[Any], Client] | None:
    module = kind.__module__
    if hasattr(kind, "model_fields"):  # an SDK's data, such as a generation config
        return None
    return next((read for p, read in _READERS.items() if f"{module}.".startswith(f"{p}.")), None)


def state_of(client: Any) -> list[Any]:
    """Return all the dicts and lists that `describe_client` reads from, if they are known."""
    read, described = reader_for(type(client)), describe_client(client)
    if described is None or described.hooks:
        return []
    own = vars(client)
    if read is _httpx:
        return [own, own["_headers"]._list, own["_event_hooks"]["request"]]
    if read is not _stainless:
        return []
    root = own if "_custom_query" in own else vars(own["_client"])
    headers, query, http = root["_custom_headers"], root["_custom_query"], state_of(root["_client"])
    is_plain = type(headers) is dict and type(query) is dict and not query and http
    return [own, root, headers, query, *http] if is_plain else []


def describe_client(value: object) -> Client | None:
    """Return None unless the value is a client or local model of an SDK that is known here."""
    read = reader_for(type(value))
    try:
        return read(value) if read else None
    except (AttributeError, KeyError, TypeError):
        return None


def find_client(root: object, skip: Callable[[type], object] = lambda kind: None) -> Client | None:
    """Look through an unknown object for the addresses that it calls. Return None without one."""
    found, places = Client(), set()
    for name, value in _held_by(root, skip):
        if known := describe_client(value):
            found.add(known)
            if known.file is None and (known.place or "cookies" not in known.settings):
                places.add(known.place or repr(known.settings))
        elif is_credential(name):
            found.add_secret(
                value if isinstance(value, str) or "Secret" in type(value).__name__ else None
            )
        elif name.endswith("headers") and isinstance(value, Mapping):
            found.add_headers(value)
        elif type(value) is str and value and _ADDRESS.fullmatch(name):
            places.add(found.add_address(value))
        elif name == "port" and type(value) is int:
            found.settings["port"] = value
    found.place = " ".join(sorted(places))
    return found if found.place else None


def _held_by(root: object, skip: Callable[[type], object]) -> Iterator[tuple[str, object]]:
    level, seen = [root], {id(root)}
    for _ in range(_SEARCH_DEPTH):
        holders, level = level, []
        for holder in holders:
            state = holder if type(holder) is dict else getattr(holder, "__dict__", {})
            for name, value in [*state.items()][:_MOST_SEARCHED]:
                if type(name) is not str or callable(value) or skip(type(value)):
                    continue
                yield name.lstrip("_").lower(), value
                if (
                    id(value) not in seen
                    and len(seen) < _MOST_SEARCHED
                    and not describe_client(value)
                ):
                    seen.add(id(value))
                    level += [value] if type(value) is dict or hasattr(value, "__dict__") else []
