"""A call of a live model."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from .._engine.surveyed_call import SurveyedCall
from .._errors import Uncacheable
from .._keys.canonical import Keyer
from .._keys.models import ModelReading, NeedsReader
from .._keys.objects import Reader
from .._keys.snapshots import remembered
from .._options import Options
from .._policy import Policy, Request
from ._binding import Binding

T = TypeVar("T")


class ModelCall(SurveyedCall[T]):
    """A call of a model. Subclasses translate its input and its reply."""

    def __init__(
        self, binding: Binding, model: Any, arguments: Mapping[str, Any], options: Options
    ) -> None:
        self.binding = binding
        self.model = model
        self.arguments = arguments
        self.options = options

    def request(self, keyer: Keyer, policy: Policy, kind: str, input: object) -> Request:
        self._policy, binding = policy, self.binding
        try:
            if binding.dependencies:
                raise NeedsReader
            self._alone = reading = self._read_alone()
            reading = reading.called_with(self.arguments) if self.arguments else reading
            keyer.types.update(self._alone.keyer.types | reading.keyer.types)
            settings = reading.settings
        except NeedsReader:
            survey = self.take_survey(keyer, policy, self._read_code, binding.dependencies)
            reading = self._surveyed
            settings = reading.settings | {"(variables)": survey.variables}
        self._reading = reading
        if reading.server_tag:
            self.server_tag = reading.server_tag
            self.tags = self.tags | {reading.server_tag}
        source = [reading.source, binding.name] if binding.name else reading.source
        return Request(kind, source, reading.model, self.adjusted(settings), input)

    def adjusted(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Undo what a model's own use does to its settings, without changing `settings`."""
        return settings

    def _read_alone(self) -> ModelReading:
        """Read a provider's own class, which holds none of the application's code."""
        model, policy = self.model, self._policy
        return remembered(model, policy, lambda: ModelReading(None, policy, False).of(model))

    def _read_code(self, reader: Reader) -> dict[str, Any]:
        reader.met_before(self.model)
        reader.within = frozenset(["model"])
        alone = ModelReading(reader, reader.policy, self.binding.name is not None).of(self.model)
        # Providers alter the arguments that they are given, so those are read only once.
        if not self.survey:
            self._given = dict(self.arguments)
        self._surveyed = alone.called_with(self._given)
        return self.adjusted(alone.settings) | {"(run)": self.run_settings(reader)}

    @property
    def remote(self) -> bool:
        """The model is behind an endpoint, so its stream can be cut off without an error."""
        return self._reading.is_remote

    def account(self) -> bytes:
        """Return a digest of the model's credentials, for a reply that only they can follow up."""
        return self._reading.sent.account()

    def watching(self) -> AbstractContextManager[object]:
        return super().watching() if self.survey else nullcontext()

    def reported_model(self, reply: Any) -> str | None:
        first = reply[0] if type(reply) is list and reply else reply
        notes = getattr(getattr(first, "message", None), "response_metadata", None)
        for source in (notes, getattr(first, "generation_info", None), getattr(first, "raw", None)):
            fields = source if type(source) is dict else getattr(source, "__dict__", {})
            if type(name := fields.get("model_name") or fields.get("model")) is str:
                return name.rpartition("/")[2]  # a library may put the provider in front
        return None

    def check_unchanged(self) -> None:
        if self.survey:
            return super().check_unchanged()
        try:
            before, after = (self.adjusted(r.settings) for r in (self._alone, self._read_alone()))
        except NeedsReader:
            raise Uncacheable("changed", "the model gained an attribute during the call") from None
        for name in before | after:
            if before.get(name) != after.get(name):
                raise Uncacheable(
                    "changed",
                    f"the model's `{name}` changed during the call. If it changes no output, "
                    "list it in Policy(ignore_settings=...)",
                )
        return None
