"""The settings of semantic matching."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .. import _checks
from .._errors import ConfigurationError
from ._report import Report, Reporter

# Equal plain forms or a budget decide by themselves, so similarity only has to find candidates.
_THRESHOLD = 0.5
_THRESHOLD_FOR_A_VERIFIER = 0.885
EMBEDDING_METHODS = ("embed_query", "get_query_embedding")  # LangChain's, and LlamaIndex's


class Semantic:
    """Lets a cache answer a reworded question with the stored reply to its original.

    By default, every difference between the two must be known to be harmless. `max_error` and
    `verifier` match more widely, and can be wrong.

    Args:
        embedder: A function from a text to its vector, or a LangChain or LlamaIndex embedder.
            By default, all-MiniLM-L6-v2 runs in this process.
        threshold: The least cosine similarity of a match: 0.5, or 0.885 with a `verifier` and
            no `max_error`. Both suit the default embedder.
        max_error: The share of hits that may be wrong, for answers that can be compared.
            The cache then learns which matches to trust.
        audit: With `max_error`, the share of matches that go to the model as a check.
        shadow: Serve nothing, and only `report` what would have been served.
        verifier: Gets a question and the stored one that it matched, and returns whether they
            may share an answer. With it, the text of questions is stored.
        answer: Returns the part of a reply that is compared. By default, its text and tool calls.
        max_entries: How many questions are kept.
        max_length: A question of more characters is never matched.
        timeout: Seconds to wait for embedding and search, and again for the verifier.
    """

    def __init__(
        self,
        embedder: Any = None,
        *,
        threshold: float | None = None,
        max_error: float | None = None,
        audit: float = 0.05,
        shadow: bool = False,
        verifier: Callable[[str, str], object] | None = None,
        answer: Callable[[Any], object] | None = None,
        max_entries: int = 100_000,
        max_length: int = 1000,
        timeout: _checks.Duration = 5,
    ) -> None:
        self._keywords = {name: value for name, value in locals().items() if name != "self"}
        if not any(hasattr(embedder, method) for method in EMBEDDING_METHODS):
            _checks.plain_function("embedder, unless it is LangChain's or LlamaIndex's,", embedder)
        _checks.plain_function("verifier", verifier)
        _checks.plain_function("answer", answer)
        if threshold is None:
            verified = verifier is not None and max_error is None
            threshold = _THRESHOLD_FOR_A_VERIFIER if verified else _THRESHOLD
        self.embedder = embedder
        self.threshold = _share("threshold", threshold, 0.9)
        self.max_error = None if max_error is None else _share("max_error", max_error, 0.01)
        self.audit = _share("audit", audit, 0.05)
        self.shadow = _checks.instance("shadow", shadow, bool)
        self.verifier = verifier
        self.answer = answer
        self.max_entries = _count("max_entries", max_entries)
        self.max_length = _count("max_length", max_length)
        self.timeout = _checks.seconds("timeout", timeout)
        self._reporter = Reporter()

    def report(self) -> Report:
        """Return what the caches that were given this object have matched so far."""
        return self._reporter.snapshot()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._keywords), ()


def _share(name: str, value: object, example: float) -> float:
    if not isinstance(value, float) or not 0 < value < 1:
        raise ConfigurationError(
            f"{name} must be above 0 and below 1, such as {example}; got {value!r}."
        )
    return value


def _count(name: str, value: object) -> int:
    if type(value) is not int or value <= 0:
        raise ConfigurationError(f"{name} must be a positive whole number; got {value!r}.")
    return value
