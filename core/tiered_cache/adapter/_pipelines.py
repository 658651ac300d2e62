"""A call of a retriever, query engine, chain or tool."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any, TypeVar

from .._engine.surveyed_call import SurveyedCall
from .._keys.canonical import Keyer
from .._keys.objects import Reader
from .._options import Options
from .._policy import Policy, Request
from ._binding import Binding
from ._repeats import SampledCall

T = TypeVar("T")


class PipelineCall(SurveyedCall[T], SampledCall[T]):
    observes_retrievers = True

    def __init__(
        self, binding: Binding, kind: str, pipeline: object, input: Any, options: Options
    ) -> None:
        self.options = options
        self.binding = binding
        self._kind = kind
        self._pipeline = pipeline
        self.input = input

    def describe(self, keyer: Keyer, policy: Policy) -> Request:
        survey = self.take_survey(keyer, policy, self._read, self.binding.dependencies)
        settings = {"setup": survey.parts["setup"]}
        if survey.variables:
            settings["variables"] = survey.variables
        return Request(self._kind, self.binding.name, "", settings, survey.parts["input"])

    def repeat(self, key: bytes, request: Request) -> tuple[int, ...]:
        """A search or a tool gives the same result again, and a model's answer need not."""
        asks_model = self.survey and self.survey.reader.accounts
        is_sample = asks_model and self._kind in ("runnable", "query")
        return super().repeat(key, request) if is_sample else ()

    def _read(self, reader: Reader) -> dict[str, Any]:
        setup = self.setup(reader)
        return {"setup": setup, "input": reader.given("input", self.canonical_input(reader))}

    def setup(self, reader: Reader) -> object:
        reader.held = True
        flat = reader.flatten(self._pipeline)
        reader.held = False
        reader.catch_up()
        return flat

    @abstractmethod
    def canonical_input(self, reader: Reader) -> object:
        """Return the query or the arguments, as they are to be keyed."""

    @abstractmethod
    def observing(self) -> AbstractContextManager[object]:
        """Hear which documents the steps in the block find, and how their models end."""

    def watching(self) -> AbstractContextManager[object]:
        stack = ExitStack()
        stack.enter_context(super().watching())
        stack.enter_context(self.observing())
        return stack

    def run(self, work: Callable[[], T]) -> T:
        return self.binding.run(self, work)

    async def arun(self, work: Callable[[], Awaitable[T]]) -> T:
        return await self.binding.arun(self, work)
