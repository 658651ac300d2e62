"""The cache for `set_llm_cache`."""

from typing import Any

from langchain_core.caches import RETURN_VAL_TYPE, BaseCache

from tiered_cache import Cache, ConfigurationError
from tiered_cache.adapter import ASYNCIO, BINDING, BLOCKING, Binding, drive

from ._opaque import OpaqueStrings
from ._wrappers import install


class TieredCache(BaseCache):
    """A LangChain cache over a `tiered_cache.Cache`.

    Building one wraps the methods of LangChain's base models. The wrappers serve each model whose
    cache is a `TieredCache`, so `lookup` and `update` are only for those who call them directly.

    Args:
        cache: The core to use. Without it, one is built from the keywords.
    """

    def __init__(self, cache: Cache | None = None, **keywords: Any) -> None:
        if cache is not None and keywords:
            raise ConfigurationError("Give TieredCache a Cache or keywords for one, but not both.")
        self._bind(Binding(Cache(**keywords) if cache is None else cache))

    @classmethod
    def _bound(cls, binding: Binding) -> "TieredCache":
        made = cls.__new__(cls)
        made._bind(binding)
        return made

    def _bind(self, binding: Binding) -> None:
        install()
        self._binding = binding
        setattr(self, BINDING, binding)
        self._opaque = OpaqueStrings(binding)

    @property
    def core(self) -> Cache:
        return self._binding.cache

    def lookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        return drive(self._opaque.lookup(BLOCKING, prompt, llm_string))

    async def alookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        return await self._opaque.lookup(ASYNCIO, prompt, llm_string)

    def update(self, prompt: str, llm_string: str, return_val: RETURN_VAL_TYPE) -> None:
        drive(self._opaque.update(BLOCKING, prompt, llm_string, return_val))

    async def aupdate(self, prompt: str, llm_string: str, return_val: RETURN_VAL_TYPE) -> None:
        await self._opaque.update(ASYNCIO, prompt, llm_string, return_val)

    def clear(self, **kwargs: Any) -> None:
        """End every answer in this cache's namespace."""
        self.core.clear(**kwargs)

    async def aclear(self, **kwargs: Any) -> None:
        await self.core.aclear(**kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._bound, (self._binding,)  # a new process needs the wrappers too
