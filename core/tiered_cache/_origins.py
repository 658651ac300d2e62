"""Tells installed code, which goes by name, from an application's, which may be edited."""

import os
import sys
import sysconfig
from functools import cache, lru_cache

OURS = frozenset({"tiered_cache", "langchain_tiered_cache", "llamaindex_tiered_cache"})


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


@cache
def python_folders() -> tuple[str, ...]:
    return tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))


@lru_cache(maxsize=4096)
def is_installed(module: str | None) -> bool:
    """Say whether a module is part of Python, or of an installed package."""
    package = package_of(module)
    if package in OURS or package in sys.builtin_module_names:
        return module != "__main__"
    loaded = sys.modules.get(module or "") or sys.modules.get(package)
    file = getattr(loaded, "__dict__", {}).get("__file__") or ""
    if not file and loaded is not None:  # a namespace package, or a frozen part of Python
        file = next(iter(vars(loaded).get("__path__", ())), "") + os.sep
    is_python = package in sys.stdlib_module_names and file == os.sep
    is_library = file.startswith(python_folders()) or "-packages" + os.sep in file
    return module != "__main__" and (is_python or is_library)
