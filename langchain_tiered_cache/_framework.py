"""What the core needs to know of LangChain's objects and runs."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.runnables import ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.vectorstores import VectorStore

from tiered_cache.adapter import Documents, Framework, Holdings, Options, Role, Uncacheable

from ._compat import DOCSTORE_DICT, FILLED_ON_FIRST_USE
from ._run_options import carry_options, under_config
from ._run_settings import run_settings

_WRITERS = (
    "get_stream_writer",
    "stream_writer",
    "push_ui_message",
    "dispatch_custom_event",
    "adispatch_custom_event",
)
_RANDOM_ID = re.compile(r"lc_(run--)?[0-9a-f]{8}")


class _LangChain(Framework):
    packages = ("langchain", "langgraph")
    roles: Mapping[str, Role] = {
        "BaseLanguageModel": "model",
        "Embeddings": "model",
        "VectorStore": "store",
        "BaseStore": "store",
        "BaseRetriever": "retriever",
        "BaseTool": "tool",
        "BaseCheckpointSaver": "memory",
        "RunnableWithMessageHistory": "memory",
        "BaseMemory": "memory",
        "BaseCallbackHandler": "listener",
        "BaseCallbackManager": "listener",
        "BaseRateLimiter": "listener",
        "BaseCache": "listener",
        "Runnable": "step",
    }
    derived = FILLED_ON_FIRST_USE

    def under_run(self, chosen: Options) -> Options:
        config = var_child_runnable_config.get()
        return under_config(chosen, config) if config else chosen

    def surroundings(self, words: Collection[str]) -> object:
        if any(word in words for word in _WRITERS):  # a function has no observer to hear them
            raise Uncacheable("unstorable", "it writes to a run's stream, which a hit would not")
        return var_child_runnable_config.get() and run_settings(ensure_config(), words)

    def random_id(self, thing: object) -> str | None:
        id = thing.id if isinstance(thing, BaseMessage) else None
        return id if id and _RANDOM_ID.match(id) else None

    def holdings(self, store: Any) -> Holdings | None:
        state = vars(store)
        if isinstance(held := state.get("store"), dict):
            return Holdings(Documents(lambda id: _content(held[id]), held), ["store"])
        held = getattr(state.get("docstore"), DOCSTORE_DICT, None)
        if type(held) is dict:  # as FAISS has it
            return Holdings(
                Documents(lambda id: _content(held[id]), held),
                ["docstore", "index", "index_to_docstore_id"],
            )
        if isinstance(store, VectorStore) and type(store).get_by_ids is not VectorStore.get_by_ids:
            return Holdings(Documents(lambda id: store.get_by_ids([id]) or None))
        return None


def _content(record: object) -> object:
    if isinstance(record, Document):
        return [record.page_content, record.metadata]
    is_embedded = type(record) is dict and record.keys() == {"id", "vector", "text", "metadata"}
    return [record["text"], record["metadata"]] if is_embedded else record  # type: ignore[index]


FRAMEWORK = _LangChain()
carry_options()
