"""Cached retrievers, query engines and tools."""

import copy
import dataclasses
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from llama_index.core.base.response.schema import (
    AsyncStreamingResponse,
    PydanticResponse,
    Response,
    StreamingResponse,
)
from llama_index.core.schema import QueryBundle
from llama_index.core.tools import QueryEngineTool, RetrieverTool

from tiered_cache.adapter import (
    ASYNCIO,
    BLOCKING,
    MARKER,
    Flat,
    Marker,
    Packed,
    PipelineCall,
    Reader,
    Recast,
    Runtime,
    Scrubber,
    StreamCall,
    Uncacheable,
    as_async,
    binding_of,
    by_name,
    check_not_empty,
    drive,
    file_digest,
    pieces,
    plain,
    trimmed,
)

from ._compat import field_defaults, query_of
from ._observer import Relay
from ._runs import current_log

_EMPTY = "Empty Response"


def _source_ids(nodes: Any) -> list[str]:
    return [scored.node.ref_doc_id or scored.node.node_id for scored in nodes or ()]


class _Call(PipelineCall[Any]):
    def __init__(self, kind: str, pipeline: Recast, input: object) -> None:
        binding = binding_of(pipeline)
        super().__init__(binding, kind, pipeline, input, binding.options())
        self.relay = Relay()
        self.log = current_log()

    def observing(self) -> AbstractContextManager[None]:
        return self.relay.watching()

    def setup(self, reader: Reader) -> object:
        flat = super().setup(reader)
        return [flat, found] if (found := self.run_settings(reader)) else flat

    def cited(self, reply: Any) -> list[str | None]:
        return [scored.node.node_id for scored in self.relay.observer().documents]

    def canonical_input(self, reader: Reader) -> object:
        input = self.input
        if isinstance(input, QueryBundle):
            if input.image_path:
                return [input, Flat(file_digest(input.image_path))]
            if input.embedding is None and input.custom_embedding_strs is None:
                input = input.query_str
        return trimmed(input, reader.policy)

    def unpack(self, value: Any, marker: Marker) -> Any:
        return value


class RetrieverCall(_Call):
    def pack(self, reply: Any) -> Packed:
        # With no source to tag it by, nothing would drop it when documents arrive.
        check_not_empty(reply)
        self.relay.observer().check()
        scrubber = Scrubber()
        return scrubber.packed(scrubber.result(reply), tags=_source_ids(reply))


class CachedRetriever(Recast):
    __slots__ = ()

    def retrieve(self, str_or_query_bundle: Any) -> Any:
        call = RetrieverCall("retriever", self, str_or_query_bundle)
        return call.run(partial(plain(self).retrieve, str_or_query_bundle))

    async def aretrieve(self, str_or_query_bundle: Any) -> Any:
        call = RetrieverCall("retriever", self, str_or_query_bundle)
        return await call.arun(partial(plain(self).aretrieve, str_or_query_bundle))


class _ToolCall(_Call):
    def pack(self, reply: Any) -> Packed:
        if reply.is_error:
            raise Uncacheable("unfinished", "the tool reported an error")
        self.relay.observer().check()
        check_not_empty(
            any(getattr(b, "text", "?").strip() not in ("", _EMPTY) for b in reply.blocks)
        )
        nodes = getattr(reply.raw_output, "source_nodes", None) or self.relay.observer().documents
        scrubber = Scrubber()
        # The input is the caller's to give again, and is never stored.
        stored = scrubber.result(reply.model_copy(update={"raw_input": {}}))
        if stored.raw_output is not reply.raw_output:
            raise Uncacheable("unstorable", "the tool's text may spell out a reply's ids or echoes")
        return scrubber.packed(stored, tags=_source_ids(nodes))

    def unpack(self, value: Any, marker: Marker) -> Any:
        value.raw_input = _raw_input(self._pipeline, *self.input)
        return value


def _raw_input(tool: Any, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Say what a tool was given, as that kind of tool says it."""
    if isinstance(tool, QueryEngineTool):
        return {"input": query_of(tool, args, kwargs)}
    if isinstance(tool, RetrieverTool):
        lines = [map(str, args), (f"{name} is {value}" for name, value in kwargs.items())]
        return {"input": "".join(f"{', '.join(line)}\n" for line in lines)}
    preset = field_defaults(tool) | getattr(tool, "partial_params", {})
    return {"args": tuple(args), "kwargs": preset | kwargs}


class CachedTool(Recast):
    __slots__ = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.call(*args, **kwargs)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        call = _ToolCall("tool", self, [list(args), by_name(kwargs)])
        return call.run(partial(plain(self), *args, **kwargs))

    async def acall(self, *args: Any, **kwargs: Any) -> Any:
        call = _ToolCall("tool", self, [list(args), by_name(kwargs)])
        return await call.arun(partial(plain(self).acall, *args, **kwargs))


class QueryCall(_Call, StreamCall[Any, str]):
    """Stores a streamed answer as a whole one, with a note to stream it again."""

    def __init__(self, engine: Recast, query: object) -> None:
        super().__init__("query", engine, query)
        self.live: Any = None
        self.was_streamed = False
        self._tokens: list[str] = []

    def pack(self, reply: Any) -> Packed:
        self.relay.observer().check()
        if not isinstance(reply, Response | PydanticResponse):
            raise Uncacheable("unstorable", f"a {type(reply).__name__} cannot be stored")
        check_not_empty(reply.response and str(reply).strip() not in ("", _EMPTY))
        scrubber = Scrubber(marked=True, parsed=[reply.response])
        return scrubber.packed(
            [scrubber.result(reply), self.live is not None],
            tags=_source_ids(reply.source_nodes or self.relay.observer().documents),
        )

    def unpack(self, value: Any, marker: Marker) -> Any:
        response, self.was_streamed = value
        response.metadata = (response.metadata or {}) | {MARKER: marker}
        return response

    def tokens_in(self, response: Any) -> Any:
        if not isinstance(response, StreamingResponse | AsyncStreamingResponse):
            return None
        # The caller may change the nodes before it reads the stream to its end.
        self.live = copy.deepcopy(Response("", response.source_nodes, response.metadata))
        return response.response_gen

    def record(self, chunk: str) -> None:
        self._tokens.append(chunk)

    def recorded(self) -> Response:
        return Response("".join(self._tokens), self.live.source_nodes, self.live.metadata)

    def replay(self, reply: Any) -> Iterator[str]:
        return pieces(reply.response)


async def _query(rt: Runtime, call: QueryCall, ask: Any) -> Any:
    response, tokens = await call.binding.open_stream(rt, call, ask, call.tokens_in)
    if tokens is not None:
        return dataclasses.replace(response, response_gen=tokens)
    return _streaming(rt, response, call.replay(response)) if call.was_streamed else response


def _streaming(rt: Runtime, response: Response, tokens: Iterator[str]) -> Any:
    async def awaited() -> Any:
        for token in tokens:
            yield token

    if rt.blocking:
        return StreamingResponse(tokens, response.source_nodes, response.metadata)  # type: ignore[arg-type]
    return AsyncStreamingResponse(awaited(), response.source_nodes, response.metadata)


class CachedQueryEngine(Recast):
    __slots__ = ()

    def query(self, str_or_query_bundle: Any) -> Any:
        ask = as_async(partial(plain(self).query, str_or_query_bundle))
        return drive(_query(BLOCKING, QueryCall(self, str_or_query_bundle), ask))

    async def aquery(self, str_or_query_bundle: Any) -> Any:
        ask = partial(plain(self).aquery, str_or_query_bundle)
        return await _query(ASYNCIO, QueryCall(self, str_or_query_bundle), ask)
