"""Puts the wrappers on LangChain's classes, once."""

import threading

from langchain_core.language_models import BaseChatModel, BaseLLM

from tiered_cache.adapter import wrap

from . import _chat_models, _compat, _legacy_models, _runs
from ._batches import number_batches

_lock = threading.Lock()
_installed = threading.Event()


def install() -> None:
    with _lock:
        if _installed.is_set() or _compat.moved():
            return
        for kind, module in ((BaseChatModel, _chat_models), (BaseLLM, _legacy_models)):
            for name, wrapper in module.WRAPPERS.items():
                if hasattr(kind, name):  # older versions have no content-block streams
                    wrap(kind, name, wrapper)
        _runs.follow_runs()
        number_batches()
        _installed.set()
