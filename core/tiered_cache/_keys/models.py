"""Reads a live model's class, endpoint and settings."""

import hashlib
import inspect
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

from msgspec import msgpack

from .._errors import Uncacheable
from .._origins import is_installed, package_of
from .._policy import Policy
from .._providers.clients import (
    Ambient,
    Client,
    LocalModel,
    Search,
    is_account,
    is_local,
    is_providers_own,
    read_known,
    sdk_names,
)
from .._providers.credentials import is_credential
from .._providers.neutral import is_neutral_argument, is_neutral_attribute, overriding_arguments
from .._storage.flatten import SCALARS, class_path, per_class
from .canonical import Keyer, by_name, tagged
from .classes import attributes, framework_of, is_inert, own_bases, public_settings, role_of
from .media import contents_in, is_media_argument
from .recast import BINDING, original_class

if TYPE_CHECKING:
    from .objects import Reader

_HEADERS = frozenset(
    {"default_headers", "additional_headers", "extra_headers", "headers", "default_metadata"}
)
_HTTPX_ARGUMENTS = frozenset(
    {"client_args", "client_kwargs", "sync_client_kwargs", "async_client_kwargs"}
)
PASSED_ON = frozenset({"model_kwargs", "additional_kwargs", "llm_kwargs"})
_SPECIAL = _HEADERS | _HTTPX_ARGUMENTS | PASSED_ON
_MODEL_NAMES = ("model", "model_name", "model_id", "deployment_name")


class NeedsReader(Exception):
    """The model holds or runs the application's code, which only a `Reader` can key."""


class ClassFacts(dict[str, bool]):
    """What is worked out once for a class. As a dict, it says whether an attribute is neutral."""

    def __init__(self, kind: type) -> None:
        self.kind = kind
        self.path = class_path(kind)
        self.overrides = overriding_arguments(kind)
        self.is_own = bool(own_bases(kind))
        self.declared = {n for base in own_bases(kind) for n in inspect.get_annotations(base)}
        self.sdks = sdk_names(b.__module__ for b in kind.__mro__ if framework_of(b.__module__))

    def __missing__(self, name: str) -> bool:
        neutral = self[name] = name == BINDING or is_neutral_attribute(self.kind, name)
        return neutral

    def derives(self, name: str) -> bool:
        """Say whether a provider's class builds an attribute from the others, on first use."""
        owner = next((base for base in self.kind.__mro__ if name in vars(base)), object)
        is_lazy = isinstance(vars(owner).get(name), cached_property)
        return is_lazy and framework_of(owner.__module__) is not None

    def inherits(self, name: str) -> bool:
        """Say whether an attribute is the framework's, and not the user's."""
        own = own_bases(self.kind)
        bases = (base for base in self.kind.__mro__ if base not in own)
        return not own or any(name in inspect.get_annotations(base) for base in bases)


@per_class
def facts_of(kind: type) -> ClassFacts:
    original = original_class(kind)
    return ClassFacts(kind) if original is kind else facts_of(original)


@per_class
def may_be_client(kind: type) -> bool:
    """Say whether a class is a library's, and not one of the parts that a framework is made of."""
    is_python = package_of(kind.__module__) in sys.stdlib_module_names
    return is_installed(kind.__module__) and not (is_python or role_of(kind) or is_local(kind))


class ModelReading:
    """One pass over a model, or over a call's arguments on top of that.

    Args:
        named: A name stands for the attributes that cannot be read.
    """

    def __init__(self, reader: "Reader | None", policy: Policy, named: bool) -> None:
        self.reader = reader
        self.keyer: Keyer = reader or Keyer()
        self.policy = policy
        self.named = named
        self.sent = Client()
        """What goes with each request besides its body."""
        self.places: set[str] = set()
        self.reads_files = False
        self._clients: set[int] = set()
        self._searches: list[Search] = []
        self._has_client = self._has_key = False

    def whole(self, model: object) -> object:
        """Key a model that is a part of something else."""
        return tagged("model", self.of(model).settings, self.source)

    def of(self, model: object) -> "ModelReading":
        self.facts = facts = facts_of(type(model))
        self.source: object = facts.path
        state, words = attributes(model), set[str]()
        if facts.is_own:
            reader = self._reader()
            reader.adopt(facts.kind.__module__)
            reader.kind(facts.kind)
            reader.catch_up()
            if reader.vouched:
                own = {name: item for name, item in state.items() if not facts.inherits(name)}
                state = {name: item for name, item in state.items() if name not in own}
                state |= reader.settings_among(facts.kind, own)
        if self.reader and not self.reader.vouched:
            words = self.reader.names | self.reader.texts | facts.declared
        self._attributes = settings = self._read(state, words)
        self._add_details(settings)
        self._add_ambient(settings, Ambient(facts.sdks, state.values()))
        # Some clients are built on first use, which must not move the key.
        if elsewhere := [place for place in self.places if not _is_declared(place, settings)]:
            settings["(endpoints)"] = sorted(elsewhere)
        self.places.update(v for v in settings.values() if type(v) is str and _is_url(v))
        return self._finished(dict(settings))

    def called_with(self, arguments: Mapping[str, Any]) -> "ModelReading":
        reading = ModelReading(self.reader, self.policy, self.named)
        reading.facts, reading.source, reading.places = self.facts, self.source, set(self.places)
        reading.sent.add(self.sent)
        reading._has_client = self._has_client
        settings, call = dict(self._attributes), reading._arguments(arguments)
        for name in self.facts.overrides.intersection(call):
            if call[name] is not None and name not in settings.get("model_kwargs", ()):
                settings[name] = call.pop(name)
        reading.places.update(v for v in call.values() if type(v) is str and _is_url(v))
        return reading._finished(settings | {"(call)": call} if call else settings)

    def _finished(self, settings: dict[str, Any]) -> "ModelReading":
        """Add what is sent besides the body. The brackets keep it apart from any attribute."""
        sent, policy, conceal = self.sent, self.policy, Keyer().concealed
        urls = [place for place in self.places if "://" in place]
        self.is_remote = bool(urls) or self._has_client
        is_custom = not all(map(is_providers_own, urls)) if urls else self.facts.is_own
        if headers := sent.headers_without(policy.ignore_settings):
            settings["(headers)"] = conceal(headers)
        if sent.hooks:
            settings["(hooks)"] = self._reader().named("http_client", sent.hooks, 1)
        if sent.accounts and not policy.share_across_keys:
            settings["(account)"] = conceal(sorted(sent.accounts))
        if is_custom and not policy.share_across_keys and (sent.secrets or sent.providers):
            providers = sent.providers and self._reader().named("credentials", sent.providers, 1)
            settings["(credentials)"] = conceal([sorted(sent.secrets), Keyer.encode(providers)])
        self.settings = by_name(settings)
        self.model = (
            _name_in(settings.get("(call)", {})) or _name_in(settings) or self.facts.kind.__name__
        )
        self.server_tag = None
        if urls and is_custom and "reported_model" not in policy.ignore_settings:
            route = [settings.get(n) for n in ("(headers)", "(credentials)", "extra_body")]
            server = Keyer.encode([sorted(urls), self.model, route])
            self.server_tag = f"\0{hashlib.sha256(server).hexdigest()[:32]}"
        return self

    def _reader(self) -> "Reader":
        if self.reader is None:
            raise NeedsReader
        return self.reader

    def _read(self, state: Mapping[str, Any], words: set[str]) -> dict[str, Any]:
        facts, settings = self.facts, dict[str, Any]()
        for name, value in state.items():
            if value is None or name in self.policy.ignore_settings:
                continue
            kind = type(value)
            if facts[name] and (self._set_apart(name.lstrip("_"), value) or name not in words):
                continue
            if kind in SCALARS:
                settings[name] = self._scalar(value)
            elif id(value) not in self._clients and (
                kind is not dict or value or name not in _SPECIAL
            ):
                self._add(settings, name, value)
        return settings

    def _set_apart(self, name: str, value: Any) -> bool:
        """Take in a credential or an HTTP client, and say whether it was one."""
        if is_account(name):
            self.sent.accounts.add(str(value))
        elif is_credential(name):
            self.sent.add_secret(value)
            self._has_key |= name == "api_key" and bool(value)
        elif name.endswith("client") and (client := read_known(value)):
            self.sent.add(client)
            self.sent.headers.update((f"({n})", str(v)) for n, v in client.settings.items())
        else:
            return False
        return True

    def _arguments(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        words = self.reader.texts if self.reader and self.facts.is_own else ()
        for name, value in arguments.items():
            if name in self.policy.ignore_settings or (value is None and is_neutral_argument(name)):
                continue
            if is_neutral_argument(name) and (self._set_apart(name, value) or name not in words):
                continue
            if is_media_argument(name):
                self.reads_files = True
                if files := contents_in(value, self.policy, "url"):
                    kept[f"({name})"] = files
            if type(value) in SCALARS:
                kept[name] = self._scalar(value)
            elif name == "tools" and (tools := _plain_tools(value)):
                kept[name] = tools
            elif name in _SPECIAL:
                self._add(kept, name, value)
            else:
                kept[name] = self._flatten(name, value)
        return by_name(kept)

    def _add(self, settings: dict[str, Any], name: str, value: Any) -> None:
        if name in _HEADERS:
            self.sent.add_headers(value)
        elif name in _HTTPX_ARGUMENTS:
            self.sent.add_headers(value.get("headers"))
            self.sent.add_secret(repr(auth) if type(auth := value.get("auth")) is tuple else auth)
            if value.get("params"):
                settings[name] = self.keyer.concealed(value["params"])
        elif name in PASSED_ON and type(value) is dict:
            if kept := value and self._arguments(value):
                settings[name] = kept
        elif (client := read_known(value)) and client.place:
            self._clients.add(id(getattr(value, "_client", None)))  # a resource's own client
            self._add_client(settings, client)
        elif client:  # each connection counts
            settings[name] = self._reader().named(name, value, 1)
        elif role_of(type(value)) == "model" and not self.reader:
            inner = ModelReading(None, self.policy, self.named)
            settings[name] = inner.whole(value)
            self.places |= inner.places
            self._has_client |= inner._has_client
        elif isinstance(value, ModuleType) and self.facts.inherits(name):
            settings[name] = tagged("module", value.__name__)
        elif not is_inert(type(value)):
            try:
                self._add_object(settings, name, value)
            except Uncacheable:
                if not self.named:
                    raise
                plain = public_settings(value)
                settings[name] = tagged("opaque", class_path(type(value)), *[plain] * bool(plain))

    def _add_object(self, settings: dict[str, Any], name: str, value: Any) -> None:
        """Key it as data if it is data, and else as a client."""
        kind = type(value)
        if is_local(kind):
            settings[name] = self._local(name, value)
            return
        try:
            is_data = not may_be_client(kind) or not self.facts.inherits(name)
            settings[name] = self._flatten(name, value) if is_data else self._plain(value)
        except Uncacheable:
            if not may_be_client(kind):
                raise
            if (search := Search(value)).is_client:
                self._add_search(name, search)
            elif not self.facts.derives(name):
                settings[name] = self._reader().named(name, value, 1)

    def _local(self, name: str, value: object) -> object:
        try:
            local = LocalModel(value)
        except Uncacheable as why:
            raise Uncacheable(why.reason, f"in `{name}`, {why.detail}") from None
        code = local.code and self._reader().named(name, local.code, 1)
        return tagged("local", type(value).__name__, local.digest, code)

    def _add_search(self, name: str, search: Search) -> None:
        if search.unread:
            raise Uncacheable("unkeyable", f"in `{name}`, {search.unread} cannot be keyed")
        self._has_client = True
        self._searches.append(search)
        self.places.update(map(_as_url, search.places or search.urls))
        self.sent.add(search.found).add(Client(hooks=search.code))

    def _add_details(self, settings: dict[str, Any]) -> None:
        """Add the clients' settings, but for those that the model gave them."""
        if found := {detail for search in self._searches for detail in search.details}:
            given = [(n.lstrip("_"), repr(v)) for n, v in settings.items() if type(v) in SCALARS]
            if details := [
                [owner, name, value]
                for owner, name, value in sorted(found)
                if not any(value == v and name and (name in n or n in name) for n, v in given)
            ]:
                settings["(client)"] = Keyer.digest(details)

    def _add_ambient(self, settings: dict[str, Any], ambient: Ambient) -> None:
        """Add what the model leaves to environment variables and to its SDK's globals."""
        passed = (settings.get(name) for name in PASSED_ON)
        given = [*settings.values(), *(v for p in passed if type(p) is dict for v in p.values())]
        has_place = self.places or any(type(v) is str and _is_url(v) for v in given)
        if ambient.modules:
            search, places, keys = ambient.read(_providers_in(settings))
            search.urls.clear()  # such as that of a list of prices
            self._add_search(ambient.modules[0].__name__, search)
            self.places.update(filter(_is_url, (v for v in given if type(v) is str)))
            settings["(globals)"] = Keyer.digest(sorted(search.details))
        elif has_place and (self.sent.secrets or self.sent.providers):
            return
        else:
            places, keys = ambient.at_start()
        self.places.update(() if has_place else map(_as_url, places))
        # A router may hold one provider's key, and look another's up.
        if not (self._has_key if ambient.modules else self.sent.secrets):
            self.sent.add(keys)

    def _add_client(self, settings: dict[str, Any], client: Client) -> None:
        self.places.add(client.place)
        self.sent.add(client)
        # The sync and the async client repeat each other, and the model's own fields.
        for detail, setting in client.settings.items():
            if detail.startswith("http_"):
                self.sent.headers.add((f"({detail.removeprefix('http_')})", str(setting)))
            elif setting is not None and setting != {"api-version": settings.get("api_version")}:
                settings[f"client.{detail}"] = Keyer().concealed(setting)

    def _flatten(self, name: str, value: object) -> Any:
        if name == "extra_body" and type(value) is dict:
            value = {k: v for k, v in value.items() if k != "prompt_cache_key"}
        if self.facts.inherits(name):
            with suppress(Uncacheable):
                return self._plain(value)
        return self._reader().named(name, value, 1)

    def _plain(self, value: object) -> Any:
        keyer = Keyer()
        flat = keyer.flatten(value)
        self.keyer.types.update(keyer.types)
        return flat

    def _scalar(self, value: Any) -> Any:
        kind = type(value)
        if kind is float and abs(value) < 1e9 and value.is_integer():
            return int(value)  # a field turns 0 into 0.0, and a call argument does not
        return self.sent.add_address(value) if kind is str and _is_url(value) else value


def _plain_tools(tools: object) -> Any:
    """Copy tool definitions at C speed. They are sent as JSON, so a tuple is a list here."""
    try:
        return _decoded(msgpack.encode(tools))
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None


_decoded = lru_cache(maxsize=32)(msgpack.decode)


def _name_in(settings: Mapping[str, Any]) -> str | None:
    return next((name for n in _MODEL_NAMES if type(name := settings.get(n)) is str), None)


def _is_url(text: str) -> bool:
    return text.startswith(("http://", "https://")) and " " not in text and "\n" not in text


def _as_url(address: str) -> str:
    """An SDK may keep its endpoint as a bare host."""
    return address if "://" in address else f"https://{address.removesuffix(':443')}"


def _providers_in(settings: Mapping[str, Any]) -> list[str]:
    """Return whom a router may call for a model such as `azure/gpt-4o`."""
    named = f"{settings.get('custom_llm_provider')}/{_name_in(settings)}".lower()
    return [*re.split("[/_]", named)[:-1], "aws", "openai"]


def _is_declared(place: str, settings: dict[str, Any]) -> bool:
    if azure := settings.get("azure_endpoint"):
        return place in (
            f"{azure}/openai",
            f"{azure}/openai/deployments/{settings.get('azure_deployment')}",
        )
    return place in settings.values() or place.removeprefix("https://") in settings.values()
