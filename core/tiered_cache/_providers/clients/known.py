"""Reads the HTTP and database clients, and the SDKs whose form in a key is fixed."""

from collections.abc import Callable
from typing import Any

from ..._origins import is_installed, words
from ..._storage.flatten import class_path, per_class
from ..credentials import is_credential
from .client import Client

_HTTPX = words("httpx:Client httpx:AsyncClient httpx2:Client httpx2:AsyncClient")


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
    if beneath := read_known(http):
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
    client.hooks += [h for h in http.event_hooks["request"] if is_applications(h)]
    return client


def is_applications(code: object) -> bool:
    return not is_installed(getattr(getattr(code, "func", code), "__module__", None))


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


def _fastembed(model: Any) -> Client:
    if not isinstance(model.model_name, str) or not model.model_name:
        raise AttributeError("the model has no name")
    return Client(model.model_name)


_READERS: dict[str, Callable[[Any], Client]] = {
    **dict.fromkeys(("openai", "anthropic"), _stainless),
    **dict.fromkeys(("httpx", "httpx2"), _httpx),
    "google.genai": _gemini,
    "botocore": _botocore,
    "requests.sessions": _requests,
    "sqlalchemy.engine.base": _sqlalchemy,
    "redis.client": _redis,
    "redis.asyncio.client": _redis,
    "fastembed": _fastembed,
}


def has_reader(package: str) -> bool:
    return package in _READERS


@per_class
def reader_for(kind: type) -> Callable[[Any], Client] | None:
    module = kind.__module__
    if hasattr(kind, "model_fields"):  # an SDK's data, such as a generation config
        return None
    if is_installed(module) and any(class_path(base) in _HTTPX for base in kind.__mro__):
        return _httpx  # an SDK's subclass, with its own defaults
    return next((read for p, read in _READERS.items() if f"{module}.".startswith(f"{p}.")), None)


def state_of(client: Any) -> list[Any]:
    """Return all the dicts and lists that `read_known` reads from, if they are known."""
    read, described = reader_for(type(client)), read_known(client)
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


def read_known(value: object) -> Client | None:
    """Return None unless the value is a client of a library that is known here."""
    read = reader_for(type(value))
    try:
        return read(value) if read else None
    except (AttributeError, KeyError, TypeError):
        return None
