"""The exceptions of this package."""

import importlib
from types import ModuleType


class ConfigurationError(ValueError):
    """A setting is wrong. The message says how to mend it."""


class MissingExtraError(ConfigurationError, ImportError):
    """A feature needs an extra that is not installed."""


class CacheMiss(LookupError):
    """`mode="only"` forbids a model call, and no answer is stored."""


class TierError(RuntimeError):
    """A tier failed or timed out. Only upkeep raises it, never a cached call."""


class InvalidationError(TierError):
    """An invalidation could not be made durable. Repeating it is safe."""


class Uncacheable(Exception):
    """A request or reply goes uncached.

    `reason` comes from a small fixed set, so that it can label a metric. `detail` names
    settings and types, never their values.
    """

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


def as_uncacheable(error: Exception, reason: str, doing: str) -> Uncacheable:
    if isinstance(error, Uncacheable):
        return error
    # The error's own message could quote a prompt.
    return Uncacheable(reason, f"{doing} raised {type(error).__name__}")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{module} could not be imported. Install tiered-cache with its '{extra}' extra: "
            f'pip install ".[{extra}]" in its source folder.'
        ) from error
