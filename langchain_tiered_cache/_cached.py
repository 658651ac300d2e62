"""`cached` and `explain`."""

from typing import Any, TypeVar, cast

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import (
    Runnable,
    RunnableConfig,
    RunnableParallel,
    RunnableSequence,
    RunnableWithFallbacks,
    ensure_config,
)
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable, RunnableConfigurableAlternatives
from langchain_core.tools import BaseTool

from tiered_cache import Cache, ConfigurationError, Explanation
from tiered_cache.adapter import Binding, Recast, binding_of, harmless_copy, plain, recast

from . import _compat
from ._calls import ChatCall, CompletionCall, Step
from ._compat import CONFIGURABLE_MODEL
from ._embeddings import CachedEmbeddings
from ._hook import TieredCache
from ._pipelines import CachedAsChain, CachedRunnable, CachedStep
from ._run_calls import RunCall
from ._views import binding_for
from ._wrappers import install

T = TypeVar("T")

_INNER = {
    RunnableBindingBase: "bound",
    RunnableSequence: "first",
    DynamicRunnable: "default",
}


def cached(
    thing: T,
    cache: Cache | TieredCache,
    *,
    name: str | None = None,
    depends_on: object = None,
    **options: Any,
) -> T:
    """Return a cached equivalent of a model, embedder, retriever, tool or chain.

    Args:
        name: Needed, with `ttl`, for a retriever, tool or chain, where it stands for
            the data that it fetches. For a model it stands for attributes that cannot be read.
        depends_on: Plain data, or a function that returns it. It stands for all that your own
            code within reads besides its input, and for whatever cannot be read.
        options: Defaults for `tiered_cache.options`, such as `ttl` and `tags`.
    """
    install()
    return cast(T, _cached(thing, Binding(cache, name, depends_on, **options)))


def _cached(thing: Any, binding: Binding) -> Any:
    if isinstance(thing, BaseChatModel | BaseLLM):
        model = harmless_copy(thing)
        vars(model).update(cache=TieredCache._bound(binding))
        return model
    if isinstance(thing, Embeddings):
        return recast(thing, CachedEmbeddings, binding)
    if _is_model_factory(thing):
        return recast(thing, _CachedModelFactory, binding)
    if _is_model(thing, with_parser=binding.name is None):
        return _with_cached_models(thing, binding)
    if isinstance(thing, BaseRetriever | BaseTool):
        binding.require_name_and_ttl("tool" if isinstance(thing, BaseTool) else "retriever")
        return recast(
            thing, CachedAsChain if CachedAsChain.suits(plain(thing)) else CachedStep, binding
        )
    if isinstance(thing, Runnable):
        binding.require_name_and_ttl("chain")
        return CachedRunnable(thing.bound if isinstance(thing, CachedRunnable) else thing, binding)
    raise ConfigurationError(
        f"cached takes a LangChain model, embedder, retriever, tool or runnable; got a "
        f"{type(thing).__name__}. For a plain function, use cache.memoize."
    )


def _is_model(thing: object, with_parser: bool) -> bool:
    """Say whether it is a model with things bound to it, fallbacks, or structured output."""
    if isinstance(thing, RunnableSequence) and not with_parser:
        return False
    if inner := _inner_parts(thing):
        return all(_is_model(part, with_parser) for part in inner)
    return isinstance(thing, BaseChatModel | BaseLLM) or _is_model_factory(thing)


def _is_model_factory(thing: object) -> bool:
    """What `init_chat_model` returns when fields are left to configure."""
    return type(thing).__name__ == CONFIGURABLE_MODEL


class _CachedModelFactory(Recast):
    """Caches the model that is built for each call."""

    __slots__ = ()

    def _model(self, config: Any = None) -> Any:
        return _with_cached_models(plain(self)._model(config), binding_of(self))

    def with_config(self, *args: Any, **kwargs: Any) -> Any:
        return _cached(plain(self).with_config(*args, **kwargs), binding_of(self))

    def __getattr__(self, name: str) -> Any:
        found = getattr(plain(self), name)
        if name not in ("bind_tools", "with_structured_output"):
            return found
        return lambda *args, **kwargs: _cached(found(*args, **kwargs), binding_of(self))


def _inner_parts(thing: object) -> list[Any]:
    if isinstance(thing, RunnableWithFallbacks):
        return list(thing.runnables)
    if isinstance(thing, RunnableConfigurableAlternatives):
        return [thing.default, *(a for a in thing.alternatives.values() if isinstance(a, Runnable))]
    if isinstance(thing, RunnableParallel):  # structured output with `include_raw`
        return [thing.steps__["raw"]] if thing.steps__.keys() == {"raw"} else []
    return [getattr(thing, field) for kind, field in _INNER.items() if isinstance(thing, kind)]


def _with_cached_models(thing: Any, binding: Binding) -> Any:
    """Each model inside is cached for itself."""
    parts = _inner_parts(thing)
    if not parts:
        return _cached(thing, binding)
    first = _with_cached_models(parts[0], binding)
    changes: dict[str, Any]
    if isinstance(thing, RunnableWithFallbacks):
        others = [_with_cached_models(part, binding) for part in thing.fallbacks]
        changes = {"runnable": first, "fallbacks": others}
    elif isinstance(thing, RunnableConfigurableAlternatives):
        choices = {key: _alternative(one, binding) for key, one in thing.alternatives.items()}
        changes = {"default": first, "alternatives": choices}
    elif isinstance(thing, RunnableParallel):
        changes = {"steps__": {"raw": first}}
    else:
        changes = {field: first for kind, field in _INNER.items() if isinstance(thing, kind)}
    return thing.model_copy(update=changes)


def _alternative(choice: Any, binding: Binding) -> Any:
    if isinstance(choice, Runnable):
        return _with_cached_models(choice, binding)
    return lambda: _with_cached_models(choice(), binding)


def explain(
    thing: Any,
    input: Any,
    config: RunnableConfig | None = None,
    *,
    cache: Cache | TieredCache | None = None,
    **kwargs: Any,
) -> Explanation:
    """Say how `thing.invoke(input, config, **kwargs)` would be cached, without calling it.

    `thing` is a model, with or without bound arguments or structured output, or a cached
    retriever or chain. `cache` defaults to its own, or else the global one.
    """
    config = ensure_config(config)
    while parts := [thing._model(config)] if _is_model_factory(thing) else _inner_parts(thing):
        if isinstance(thing, RunnableBindingBase):
            kwargs, config = {**thing.kwargs, **kwargs}, merge_configs(thing.config, config)
        elif isinstance(thing, DynamicRunnable):
            parts[0], config = thing.prepare(config)
        thing = parts[0]
    if isinstance(thing, CachedAsChain):
        thing = thing.as_chain()
    if isinstance(thing, CachedRunnable):
        return thing.binding.explain(thing.call_of(input, config, kwargs))
    if isinstance(thing, CachedStep) and isinstance(thing, BaseRetriever):
        binding = binding_of(thing)
        return binding.explain(RunCall(binding, "retriever", thing, [[input], kwargs], config))
    if not isinstance(thing, BaseChatModel | BaseLLM):
        raise ConfigurationError(
            f"explain takes a model, or a cached retriever or chain; got a {type(thing).__name__}."
        )
    return _explain_model(thing, input, config, cache, kwargs)


def _explain_model(model: Any, input: Any, config: Any, cache: Any, kwargs: Any) -> Explanation:
    binding = Binding(cache) if cache else binding_for(model)
    if binding is None:
        return Explanation(None, "the model has no TieredCache, and there is no global one for it")
    if name := _compat.moved():
        return Explanation(None, f"this version of LangChain has moved `{name}`")
    run = Step.of(model, config)
    prompt, stop = model._convert_input(input), kwargs.pop("stop", None)
    if isinstance(model, BaseLLM):
        return binding.explain(
            CompletionCall(binding, model, prompt.to_string(), stop, kwargs, run)
        )
    messages = _compat.normalize_messages(prompt.to_messages())
    return binding.explain(ChatCall(binding, model, messages, stop, kwargs, run))
