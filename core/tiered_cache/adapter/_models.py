"""A call of a live model."""

from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from .._call import Call, changed_meanwhile
from .._keys import Keyer, Request
from .._options import Options
from .._policy import Policy
from .._reading._credentials import account_of
from .._reading._models import ModelReading

T = TypeVar("T")

_MODEL_NAMES = ("model", "model_name", "model_id", "deployment_name")


def _model_name(settings: dict[str, Any] | None) -> str | None:
    for field in _MODEL_NAMES if settings else ():
        if settings and type(name := settings.get(field)) is str:
            return name
    return None


class ModelCall(Call[T]):
    """A call of a model. Subclasses translate its input and its reply.

    Args:
        name: Stands for whatever the model holds that cannot be read.
    """

    _places: Collection[str] = ()

    def __init__(
        self, model: Any, arguments: Mapping[str, Any], options: Options, name: str | None
    ) -> None:
        self.model = model
        self.arguments = arguments
        self.options = options
        self.name = name

    def request(self, keyer: Keyer, policy: Policy, kind: str, input: object) -> Request:
        self._ignored = policy.ignore_settings
        self._settings = settings = self.read_settings(keyer, self.arguments)
        source = self._source
        model = (
            _model_name(settings.get("(call)"))
            or _model_name(settings)
            or type(self.model).__name__
        )
        return Request(kind, [source, self.name] if self.name else source, model, settings, input)

    def read_settings(self, keyer: Keyer, arguments: Mapping[str, Any]) -> dict[str, Any]:
        reading = ModelReading(keyer, self._ignored, self.name is not None)
        settings = reading.settings(self.model, arguments)
        self._places, self._source = reading.places, reading.source(self.model)
        return settings

    @property
    def remote(self) -> bool:
        """The model is behind an endpoint, so its stream can be cut off without an error."""
        return any("://" in place for place in self._places)

    def account(self) -> bytes:
        """Return a digest of the model's credentials, for a reply that only they can follow up."""
        return account_of(self.model)

    def check_unchanged(self) -> None:
        # Providers alter the arguments that they are given, so only attributes are compared.
        source, before, after = self._source, self._settings, self.read_settings(Keyer(), {})
        per_call = {"(call)", "(headers)", *self.arguments}
        changed = [n for n in before | after if before.get(n) != after.get(n) and n not in per_call]
        if changed or source != self._source:
            what = f"the model's `{changed[0]}`" if changed else "a variable that the model reads"
            raise changed_meanwhile(what)
