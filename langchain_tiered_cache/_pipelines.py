"""Cached retrievers, tools and chains."""

import functools
from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from tiered_cache.adapter import (
    BINDING,
    Binding,
    Recast,
    binding_of,
    by_name,
    keeping_options,
    plain,
)

from ._run_calls import RunCall

_PLUMBING = frozenset({"run_manager", "callbacks"})


class CachedStep(Recast):
    """Wraps the two methods that do a retriever's or a tool's work.

    LangChain reads their signatures to decide what to pass, so each keeps its own.
    """

    __slots__ = ()

    @classmethod
    def extend(cls, kind: Any) -> None:
        is_tool = hasattr(kind, "_run")
        blocking = "_run" if is_tool else "_get_relevant_documents"
        awaiting = f"_a{blocking[1:]}"

        def call_of(step: Recast, args: tuple[Any, ...], kwargs: dict[str, Any]) -> RunCall:
            given = next((v for v in kwargs.values() if _is_config(v)), None)
            named = {k: v for k, v in kwargs.items() if k not in _PLUMBING and v is not given}
            config, run = ensure_config(given), kwargs.get("run_manager")
            config["metadata"] |= run.metadata if run else {}
            what = "tool" if is_tool else "retriever"
            return RunCall(binding_of(step), what, step, [list(args), by_name(named)], config)

        @functools.wraps(getattr(kind, blocking))
        def run(step: Recast, /, *args: Any, **kwargs: Any) -> Any:
            work = functools.partial(getattr(plain(step), blocking), *args, **kwargs)
            call = call_of(step, args, kwargs)
            return call.run(work)

        @functools.wraps(getattr(kind, awaiting))
        async def arun(step: Recast, /, *args: Any, **kwargs: Any) -> Any:
            work = functools.partial(getattr(plain(step), awaiting), *args, **kwargs)
            call = call_of(step, args, kwargs)
            return await call.arun(work)

        setattr(kind, blocking, run)
        setattr(kind, awaiting, arun)

    def configurable_fields(self, **fields: Any) -> Any:
        """LangChain builds a new step for each configuration, which would have no cache."""
        return CachedRunnable(plain(self).configurable_fields(**fields), binding_of(self))


def _is_config(value: object) -> bool:
    return type(value) is dict and {"configurable", "recursion_limit", "callbacks"} <= value.keys()


class CachedAsChain(Recast):
    """For a retriever that does its work in `invoke`, as an ensemble does."""

    __slots__ = ()

    @staticmethod
    def suits(thing: object) -> bool:
        return isinstance(thing, BaseRetriever) and type(thing).invoke is not BaseRetriever.invoke

    def as_chain(self) -> "CachedRunnable":
        return CachedRunnable(plain(self), binding_of(self))

    def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        return self.as_chain().invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        return await self.as_chain().ainvoke(input, config, **kwargs)

    configurable_fields = CachedStep.configurable_fields


class CachedRunnable(Runnable[Any, Any]):
    """A run of its own, so that a hit shows in traces and stream events."""

    def __init__(self, bound: Runnable[Any, Any], binding: Binding) -> None:
        self.bound = bound
        self.binding = binding
        setattr(self, BINDING, binding)
        self.name = binding.name

    @property
    def InputType(self) -> Any:  # noqa: N802
        return self.bound.InputType

    @property
    def OutputType(self) -> Any:  # noqa: N802
        return self.bound.OutputType

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.bound.get_input_schema(config)

    def get_output_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.bound.get_output_schema(config)

    def get_graph(self, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self.bound.get_graph(config, **kwargs)

    @property
    def config_specs(self) -> Any:
        return self.bound.config_specs

    def call_of(self, input: Any, config: Any, kwargs: dict[str, Any]) -> RunCall:
        given = [input, by_name(kwargs)]
        return RunCall(self.binding, "runnable", self.bound, given, ensure_config(config))

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        call = self.call_of(input, config, kwargs)

        def run(input: Any, config: Any = None) -> Any:
            work = functools.partial(self.bound.invoke, input, config, **kwargs)
            return call.run(work)

        return self._call_with_config(run, input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        call = self.call_of(input, config, kwargs)

        async def run(input: Any, config: Any = None) -> Any:
            work = functools.partial(self.bound.ainvoke, input, config, **kwargs)
            return await call.arun(work)

        return await self._acall_with_config(run, input, config)

    # A graph streams its steps, which do not add up to its result.

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        if hasattr(self.bound, "stream_mode"):
            return keeping_options(self.bound.stream(input, config, **kwargs))
        call = self.call_of(input, config, kwargs)

        def run(_: Iterator[Any], config: Any = None) -> Iterator[Any]:
            live = functools.partial(self.bound.stream, input, config, **kwargs)
            return self.binding.stream(call, live)

        chunks = self._transform_stream_with_config(iter([input]), run, config)
        return keeping_options(chunks)

    def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        if hasattr(self.bound, "stream_mode"):
            return keeping_options(self.bound.astream(input, config, **kwargs))
        call = self.call_of(input, config, kwargs)

        async def given() -> AsyncIterator[Any]:
            yield input

        def run(_: AsyncIterator[Any], config: Any = None) -> AsyncIterator[Any]:
            live = functools.partial(self.bound.astream, input, config, **kwargs)
            return self.binding.astream(call, live)

        chunks = self._atransform_stream_with_config(given(), run, config)
        return keeping_options(chunks)

    def stream_events(self, *args: Any, **kwargs: Any) -> Any:
        source: Any = self.bound if kwargs.get("version") == "v3" else super()
        return source.stream_events(*args, **kwargs)

    def astream_events(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("version") == "v3":  # only graphs and models have it
            return self.bound.astream_events(*args, **kwargs)
        return keeping_options(super().astream_events(*args, **kwargs))
