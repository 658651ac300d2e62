"""Per-request settings."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, Final, Literal, TypeAlias, get_args

from msgspec import Struct, structs

from . import _checks
from ._errors import ConfigurationError

Mode: TypeAlias = Literal["use", "refresh", "bypass", "only"]

OPTION_NAMES = ("tenant", "tags", "ttl", "mode", "sample", "question")


class Shared(Enum):
    SHARED = "SHARED"

    def __repr__(self) -> str:
        return "SHARED"


SHARED: Final = Shared.SHARED
"""As a tenant, it marks what all tenants may share."""


class Options(Struct, frozen=True):
    """The settings in force for one request.

    Attributes:
        shared: The tenant is `SHARED`, and `tenant` is None.
        co_tenant: A second tenant that the request may belong to. It then shares with neither.
        ttl: None when unset, and inf for ever.
        repeat: The numbers of the repeated request that this one is a part of.
        doubt: The reason and the detail, if the request must go uncached because its options
            are not known for certain.
    """

    tenant: str | None = None
    shared: bool = False
    co_tenant: str | None = None
    tags: frozenset[str] = frozenset()
    ttl: float | None = None
    mode: Mode = "use"
    has_mode: bool = False
    sample: int | None = None
    question: str | None = None
    repeat: tuple[int, ...] = ()
    doubt: tuple[str, str] | None = None

    def merged(self, given: Mapping[str, Any]) -> "Options":
        """Check `given` and lay it over these options. Tags add up; None changes nothing."""
        changes: dict[str, Any] = {}
        for name, value in given.items():
            if name == "ttl":
                if value is not ...:
                    changes[name] = _checks.lifetime(name, value)
            elif name not in OPTION_NAMES:
                raise ConfigurationError(
                    f"{name!r} is not an option. The options are {', '.join(OPTION_NAMES)}."
                )
            elif value is not None:
                changes |= self._checked(name, value)
        return structs.replace(self, **changes)

    def under_run(self, given: Mapping[str, Any], *, nested: bool) -> "Options":
        """Lay a run's metadata over these options. It must not make the call fail.

        Within a chain, it is unknown whether the metadata or the block came last.
        """
        try:
            chosen = self.merged(given)
        except ConfigurationError:
            names = ", ".join(f"cache_{name}" for name in given)
            return self.doubting("bad_option", f"a value in the run's metadata is wrong ({names})")
        if not nested:
            return chosen
        if chosen.shared and self.tenant is not None:
            return chosen.owned_like(self)
        second = self.co_tenant if self.tenant == chosen.tenant else self.tenant
        return structs.replace(chosen, co_tenant=second)

    def over(self, defaults: "Options") -> "Options":
        """Fill what is unset here from the options that a cached object was made with."""
        owner = defaults if defaults.shared or (defaults.tenant and not self.tenant) else self
        return structs.replace(
            self.owned_like(owner),
            tags=self.tags | defaults.tags,
            # A long lifetime for a request's answers must not outlast a retriever's short one.
            ttl=min((ttl for ttl in (self.ttl, defaults.ttl) if ttl is not None), default=None),
            mode=self.mode if self.has_mode else defaults.mode,
            sample=defaults.sample if self.sample is None else self.sample,
            question=self.question or defaults.question,
            doubt=self.doubt or defaults.doubt,
        )

    def owned_like(self, other: "Options") -> "Options":
        return structs.replace(
            self, tenant=other.tenant, shared=other.shared, co_tenant=other.co_tenant
        )

    def doubting(self, reason: str, detail: str) -> "Options":
        return structs.replace(self, doubt=(reason, detail))

    def _checked(self, name: str, value: object) -> dict[str, object]:
        if name == "tenant":
            tenant = None if value is SHARED else _checks.label(name, value)
            return {"tenant": tenant, "shared": tenant is None, "co_tenant": None}
        if name == "tags":
            return {name: self.tags | _checks.labels("A tag", value)}
        if name == "mode":
            if value not in get_args(Mode):
                raise ConfigurationError(
                    f"mode must be use, refresh, bypass or only; got {value!r}."
                )
            return {name: value, "has_mode": True}
        if name == "sample" and type(value) is not int:
            raise ConfigurationError(f"sample must be a whole number; got {value!r}.")
        if name == "question" and not isinstance(value, str):
            raise ConfigurationError(f"question must be a string; got a {type(value).__name__}.")
        return {name: value}
