"""What the core needs to know of LlamaIndex's objects."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from llama_index.core.base.response.schema import AsyncStreamingResponse, StreamingResponse
from llama_index.core.data_structs import IndexDict
from llama_index.core.data_structs.data_structs import IndexStruct
from llama_index.core.indices.base import BaseIndex
from llama_index.core.schema import NodeRelationship
from llama_index.core.storage import StorageContext
from llama_index.core.storage.docstore import BaseDocumentStore
from llama_index.core.vector_stores import SimpleVectorStore
from llama_index.core.vector_stores.types import BasePydanticVectorStore

from tiered_cache.adapter import Documents, Framework, Holdings, Role, keeping_options, wrap

from . import _compat
from ._runs import follow_runs

_BUILDERS = re.compile(r"^(as_\w+|from_documents|from_defaults|\w+(Engine|Index|Agent|Evaluator))$")


class _LlamaIndex(Framework):
    packages = ("llama_index", "workflows")
    roles: Mapping[str, Role] = {
        "BaseLLM": "model",
        "BaseEmbedding": "model",
        "BasePydanticVectorStore": "store",
        "BaseDocumentStore": "store",
        "BaseIndex": "store",
        "StorageContext": "store",
        "BaseRetriever": "retriever",
        "BaseTool": "tool",
        "BaseMemory": "memory",
        "BaseCallbackHandler": "listener",
        "BaseRateLimiter": "listener",
        "PromptMixin": "step",
        "BasePromptTemplate": "step",
    }
    derived = ("template_vars",)

    def surroundings(self, words: Collection[str]) -> object:
        """An engine or an index that the code builds takes its models from `Settings`."""
        builds = any(map(_BUILDERS.search, words))
        return builds and _compat.default_models()

    def state(self, thing: object, state: dict[str, Any]) -> dict[str, Any]:
        if isinstance(thing, IndexStruct):
            return state | {"index_id": None}
        # `as_retriever` lists the whole index as a filter, and node ids are random.
        listed = getattr(
            getattr(state.get(_compat.INDEX), "index_struct", None), "nodes_dict", None
        )
        if listed is not None and state.get(_compat.NODE_IDS) == list(listed.values()):
            return state | {_compat.NODE_IDS: None}
        return state

    def holdings(self, store: Any) -> Holdings | None:
        if isinstance(store, BaseIndex):
            if type(store.index_struct) is IndexDict:
                return Holdings(
                    _listed(store.index_struct.nodes_dict),
                    [_compat.INDEX_STRUCT, _compat.TRANSFORMATIONS],
                )
            return Holdings({}, [_compat.TRANSFORMATIONS])
        if isinstance(store, StorageContext):
            return Holdings({}, ["index_store"])
        if isinstance(store, SimpleVectorStore):
            return Holdings(_listed(store.data.embedding_dict), ["data"])
        if isinstance(store, BaseDocumentStore):
            return _nodes_in(store)
        if type(store).get_nodes is not BasePydanticVectorStore.get_nodes:
            return Holdings(Documents(lambda id: store.get_nodes([id]) or None))
        return None


def _nodes_in(docstore: Any) -> Holdings:
    if (nodes := _compat.nodes_in_memory(docstore)) is None:
        return Holdings(Documents(lambda id: docstore.get_document(id, raise_error=False)))
    return Holdings(
        Documents(lambda id: _content(nodes[id]["__data__"]), nodes), [_compat.KEY_VALUE_STORE]
    )


def _content(node: dict[str, Any]) -> object:
    """Leave out the ids of a node and of its neighbours, which are new in each indexing."""
    source = node["relationships"].get(NodeRelationship.SOURCE.value, {}).get("node_id")
    return node | {"id_": None, "embedding": None, "relationships": source}


def _listed(ids: dict[str, Any]) -> Documents:
    return Documents(lambda id: True, ids)


def _keeping_options(original: Any) -> Callable[..., None]:
    """A streamed answer calls its LLM only when it is read."""

    def initialize(response: Any, *args: Any, **kwargs: Any) -> None:
        original(response, *args, **kwargs)
        response.response_gen = keeping_options(response.response_gen)

    return initialize


FRAMEWORK = _LlamaIndex()
wrap(StreamingResponse, "__init__", _keeping_options)
wrap(AsyncStreamingResponse, "__init__", _keeping_options)
follow_runs()
