"""Tells the equal prompts of one batch apart, so that each gets a sample of its own."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable
from langchain_core.runnables.config import get_config_list

from tiered_cache.adapter import RunLog, wrap

from ._views import binding_for

COPY = "cache_copy"
"""In a run's metadata: how many equal prompts come before this one in a model's batch."""

# For any other batch, whose prompts are known only as they arrive.
current_batch: ContextVar[RunLog | None] = ContextVar("tiered_cache_batch", default=None)


@contextmanager
def as_batch() -> Iterator[None]:
    token = current_batch.set(current_batch.get() or RunLog())
    try:
        yield
    finally:
        current_batch.reset(token)


def _copies(prompts: Iterable[Hashable]) -> list[int]:
    seen: Counter[Hashable] = Counter()
    numbers = []
    for prompt in prompts:
        numbers.append(seen[prompt])
        seen[prompt] += 1
    return numbers


def number_batches() -> None:
    wrap(Runnable, "batch", _batching)
    wrap(Runnable, "abatch", _abatching)
    for name in ("batch_as_completed", "abatch_as_completed"):
        wrap(BaseChatModel, name, _numbering)


def _numbered(model: Any, inputs: Any, config: Any) -> Any:
    """Number by position, since threads would not arrive in the same order next time."""
    if not isinstance(model, BaseChatModel) or len(inputs) < 2 or not binding_for(model):
        return config
    configs = get_config_list(config, len(inputs))
    try:
        prompts = [
            repr([(m.type, m.content) for m in model._convert_input(input).to_messages()])
            for input in inputs
        ]
    except Exception:  # the batch reports it in its own way
        return config
    owners = [str(config["metadata"].get("cache_tenant")) for config in configs]
    for config, copy in zip(configs, _copies(zip(prompts, owners, strict=True)), strict=True):
        if copy:
            config["metadata"] = config["metadata"] | {COPY: copy}
    return configs


def _numbering(original: Any) -> Callable[..., Any]:
    def batch(self: Any, inputs: Any, config: Any = None, **kwargs: Any) -> Any:
        return original(self, inputs, _numbered(self, inputs, config), **kwargs)

    return batch


def _batching(original: Any) -> Callable[..., Any]:
    def batch(self: Any, inputs: Any, config: Any = None, **kwargs: Any) -> Any:
        with as_batch():
            return original(self, inputs, _numbered(self, inputs, config), **kwargs)

    return batch


def _abatching(original: Any) -> Callable[..., Any]:
    async def abatch(self: Any, inputs: Any, config: Any = None, **kwargs: Any) -> Any:
        with as_batch():
            return await original(self, inputs, _numbered(self, inputs, config), **kwargs)

    return abatch
