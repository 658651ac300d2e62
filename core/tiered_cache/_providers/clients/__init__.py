"""Reads from an SDK's client where it sends requests, and what it adds to them."""

from ..._errors import Uncacheable
from ..._origins import package_of, words
from ..._storage.flatten import class_path
from .ambient import Ambient, sdk_names
from .client import Client, is_account, is_providers_own
from .known import read_known, state_of
from .local import LocalModel, is_local
from .search import Search, find_client

__all__ = [
    "Ambient",
    "Client",
    "LocalModel",
    "Search",
    "describe_client",
    "find_client",
    "is_account",
    "is_local",
    "is_providers_own",
    "read_known",
    "sdk_names",
    "state_of",
]

# Any library's client is searched when a model holds it. In the application's code an object
# may be anything, so only these are.
_MODEL_SDKS = words("cerebras cohere fireworks groq mistralai ollama openrouter together voyageai")


def describe_client(value: object) -> Client | None:
    """Return None unless the value is known to be a client or a local model, and can be read."""
    kind = type(value)
    if is_local(kind):
        try:
            local = LocalModel(value)
        except Uncacheable:
            return None
        return Client(class_path(kind), {"content": local.digest}, hooks=local.code)
    if package_of(kind.__module__) in _MODEL_SDKS and not hasattr(kind, "model_fields"):
        search = Search(value)
        return search.whole() if search.is_client and not search.unread else None
    return read_known(value)
