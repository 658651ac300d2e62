"""What an SDK looks up at the time of a call: environment variables, and its own globals."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from types import ModuleType
from typing import Any

from ..._origins import is_installed, package_of, words
from ..._storage.flatten import SCALARS
from ..credentials import is_credential
from .client import Client
from .known import has_reader
from .search import Search

_ENDPOINT = re.compile(r"(.*_)?(api_base|base_url|api_url|server_url|endpoint(_url)?|host)")
_ANY_PROVIDERS = re.compile(r".*_(api_base|base_url|api_url|api_version|api_key)")
_ROUTE = re.compile(r".*_(region(_name)?|location|project(_id)?|organization|org_id|api_type)")
# A library's catalogue of models and prices, and what it keeps for logs and retries.
_NEUTRAL_GLOBAL = re.compile(
    r".*(callback|log(s|ger|ging)?(_|$)|verbose|debug|telemetry|timeout|retries|cost|langfuse).*"
    r"|.*_(models|providers|endpoints|llms)|(model|provider)_list(_set)?|models_by_provider"
    r"|.*_cache|module_level_.*|known_tokenizer_config|encoding"
)
_GENERIC = words("langchain llama index core llms embeddings chat models base community classic ai")


def sdk_names(modules: Iterable[str]) -> frozenset[str]:
    """Return the words in modules' names, one of which names the SDK that they wrap."""
    own = (m for m in modules if not m.startswith(("langchain_core.", "llama_index.core.")))
    return frozenset(word for module in own for word in re.split("[._]", module)) - _GENERIC - {""}


class Ambient:
    """The settings that a model may take from outside itself.

    Args:
        names: What its SDK may be called.
        held: Its attributes. An SDK's module or class may be among them.

    Attributes:
        modules: The SDKs that keep an endpoint in a global, and so have no client to read.
    """

    def __init__(self, names: Collection[str], held: Iterable[object]) -> None:
        owners = (_module_of(value) for value in held if isinstance(value, ModuleType | type))
        self._names = {*names, *map(package_of, filter(is_installed, owners))}
        loaded = (sys.modules.get(name) for name in sorted(self._names) if not has_reader(name))
        self.modules = [module for module in loaded if module and _is_client(module)]

    def environment(self, providers: Collection[str] = ()) -> dict[str, str]:
        """Return the variables that could choose an endpoint, an account or a key."""
        names, is_router = (*self._names, *providers), bool(self.modules)
        return {
            variable.lower(): os.environ[variable]
            for variable in (_chosen(tuple(os.environ), names, is_router) if names else ())
        }

    def read(self, providers: Collection[str]) -> tuple[Search, set[str], Client]:
        """Return the globals and variables, and apart from them the endpoints and the keys."""
        values, keys, places = dict[str, Any](), Client(), set[str]()
        for name, value in (*self._globals().items(), *self.environment(providers).items()):
            bare = name.rpartition(".")[2]
            if type(value) is str and (is_credential(bare) or bare.endswith("_key")):
                keys.add_secret(f"{name}={value}")
            elif type(value) is str and _ENDPOINT.fullmatch(bare):
                places |= {keys.add_address(value)} - {""}
                values[f"{name} is"] = keys.add_address(value)
            else:
                values[name if "headers" in name else f"{name} is"] = value
        return Search(values), places, keys

    def at_start(self) -> tuple[set[str], Client]:
        """Return the endpoints and the keys that a client would take if it were built now."""
        keys, found = Client(), self.environment()
        for name in filter(is_credential, found):
            keys.add_secret(found[name])
        return {keys.add_address(v) for n, v in found.items() if v and _ENDPOINT.fullmatch(n)}, keys

    def _owners(self) -> Iterator[ModuleType | type]:
        """Yield each module, and the classes in it that hold defaults, such as `OpenAIConfig`."""
        for module in self.modules:
            yield module
            for name, value in [*vars(module).items()]:
                if isinstance(value, type) and hasattr(value, "get_config") and name[0] != "_":
                    yield value

    def _globals(self) -> dict[str, Any]:
        return {
            f"{owner.__name__}.{name}": value
            for owner in self._owners()
            for name, value in [*vars(owner).items()]
            if value is not None and _is_setting(name) and _is_data(value)
        }

    def state(self) -> list[Any]:
        """Return the dicts that all of this is read from."""
        held = Search(self._globals()).state if self.modules else []
        if held is None:
            raise TypeError("a global could change unseen")
        return [vars(os.environ)["_data"], *map(vars, self._owners()), *held[1:]]


def _module_of(value: Any) -> str:
    return str(value.__name__ if isinstance(value, ModuleType) else value.__module__)


@lru_cache(maxsize=256)
def _is_client(module: ModuleType) -> bool:
    return is_installed(module.__name__) and any(
        _ENDPOINT.fullmatch(name) and type(value) in SCALARS
        for name, value in [*vars(module).items()]
    )


@lru_cache(maxsize=8192)
def _is_setting(name: str) -> bool:
    return name.islower() and name[0] != "_" and not _NEUTRAL_GLOBAL.fullmatch(name)


def _is_data(value: object) -> bool:
    """Leave out the functions, classes and helpers that a module is made of."""
    kind = type(value)
    return kind in SCALARS or kind in (dict, list) or kind.__module__.startswith("httpx")


@lru_cache(maxsize=64)
def _chosen(variables: tuple[str, ...], names: tuple[str, ...], is_router: bool) -> list[str]:
    def counts(variable: str) -> bool:
        prefix = variable.partition("_")[0]
        is_named = len(prefix) > 2 and any(
            n.startswith(prefix) or prefix == f"{n}ai" for n in names
        )
        matters = _ENDPOINT.fullmatch(variable) or _ROUTE.fullmatch(variable)
        if is_named and (matters or is_credential(variable)):
            return True
        return is_router and _ANY_PROVIDERS.fullmatch(variable) is not None

    return sorted(variable for variable in variables if counts(variable.lower()))
