"""How the result of a retriever, tool or chain is stored and served."""

import functools
import operator
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any
from uuid import uuid4

from langchain_core.documents import Document
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    BaseMessageChunk,
    message_chunk_to_message,
)
from langchain_core.runnables import AddableDict

from tiered_cache.adapter import (
    MARKER,
    Marker,
    Observer,
    Packed,
    Scrubber,
    StreamCall,
    Uncacheable,
    check_not_empty,
    pieces,
)

from ._chunks import message_chunks, snapshot
from ._compat import GRAPH_RUNTIME, GRAPH_STREAM
from ._generations import has_response_id, response_id_for, zero_usage
from ._observer import Relay
from ._repeated_input import RepeatedInput, mapped
from ._run_settings import check_not_resumed

_SOURCE_KEYS = ("source", "doc_id", "document_id")


class RunResult(StreamCall[Any, Any]):
    def __init__(self, config: Any) -> None:
        self.config = config
        self.observer = Observer()
        self._relay = Relay(self.observer)
        self.repeated = RepeatedInput()
        self._chunks: list[Any] = []

    def hearing(self, input: object) -> AbstractContextManager[None]:
        """Watch the work on a miss. A tool finds its stream writer in its input."""
        self._relay.hear_writes(self.config["configurable"].get(GRAPH_RUNTIME))
        leaves: list[object] = []
        mapped(input, leaves.append)
        for leaf in leaves:
            if type(leaf).__name__ == "ToolRuntime":
                self._relay.hear_writes(leaf)
        return self._relay.watching()

    def pack(self, reply: Any) -> Packed:
        self.observer.check()
        check_not_resumed(self.config)
        content = reply[0] if type(reply) is tuple and reply else reply  # beside an artifact
        check_not_empty(content if isinstance(content, str | list) else True)
        documents, ran_graph = list(self.observer.documents), self.observer.ran_graph
        scrubber = Scrubber(
            given=self.repeated.holds,
            marked=True,
            parsed=self.observer.parsed_objects,
            ran_graph=ran_graph,
        )

        def storable(leaf: Any) -> object:
            if isinstance(leaf, Document):
                documents.append(leaf)
            elif isinstance(leaf, BaseMessage):
                zero_usage(leaf := leaf.model_copy())
            return leaf

        value = self.repeated.cut_from(scrubber.result(reply), storable)
        ids = [id for d in documents for id in (d.id, *map(d.metadata.get, _SOURCE_KEYS))]
        tags = [str(id) for id in ids if id not in (None, "")]
        return scrubber.packed([*value, ran_graph], tags=tags)

    def unpack(self, value: Any, marker: Marker) -> Any:
        result, holes, *notes = value
        if any(notes) and GRAPH_STREAM in self.config["configurable"]:
            raise Uncacheable("unstorable", "the caller streams the steps of the graph within it")
        # An entry without the note holds no ids, so all its messages need one.
        gives_ids = all(notes)

        def finish(message: BaseMessage, is_input: bool) -> None:
            if not message.id:
                message.id = str(uuid4()) if gives_ids else None
            elif not is_input and has_response_id(message):
                message.id = response_id_for(message.id, self.config["metadata"])
            if isinstance(message, AIMessage) and not is_input:
                message.response_metadata[MARKER] = dict(marker)

        return self.repeated.fill([result, holes], finish)

    def record(self, chunk: Any) -> None:
        self._chunks.append(snapshot(chunk))

    def recorded(self) -> Any:
        check_not_empty(self._chunks)
        if self.observer.ran_parser:
            raise Uncacheable("unstorable", "a parser's stream may hold a part of its result")
        return mapped(
            _sum_of(self._chunks),
            lambda x: message_chunk_to_message(x) if isinstance(x, BaseMessage) else x,
        )

    def replay(self, reply: Any) -> Iterator[Any]:
        if isinstance(reply, str):
            return pieces(reply)
        if isinstance(reply, AIMessage):
            return message_chunks(reply)
        return iter([AddableDict(reply) if type(reply) is dict else reply])


def _sum_of(chunks: list[Any]) -> Any:
    """Return what `invoke` would have."""
    if all(isinstance(chunk, str) for chunk in chunks):
        return "".join(chunks)
    if len(chunks) == 1:
        return chunks[0]
    if all(isinstance(chunk, BaseMessageChunk) for chunk in chunks):
        return functools.reduce(operator.add, chunks)
    if all(isinstance(chunk, AddableDict) for chunk in chunks):
        names = dict.fromkeys(name for chunk in chunks for name in chunk)
        return {name: _sum_of([c[name] for c in chunks if name in c]) for name in names}
    raise Uncacheable("unstorable", f"it is unknown how {type(chunks[0]).__name__} chunks add up")
