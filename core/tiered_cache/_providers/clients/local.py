"""Reads a model that runs in this process: its weights, its tokenizer and its settings.

Weights count by content. A name says nothing of a revision, a folder that was written again,
a merged adapter or some training in memory.
"""

import hashlib
import json
import re
import sys
from collections.abc import Callable, Mapping
from enum import Enum
from functools import lru_cache, partial
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

from ..._errors import Uncacheable
from ..._origins import is_installed, package_of, words
from ..._storage.flatten import MAX_DEPTH, SCALARS, class_path, per_class
from .known import is_applications

_PACKAGES = words("peft sentence_transformers transformers")
_TORCH = words("torch.nn.modules.module:Module torch:dtype torch:device")
# Where it was loaded from, how that went, and what it notes of past calls.
_NEUTRAL = re.compile(
    r"(.*_)?(name_or_path|file|auth_token)|token|commit_hash|transformers_version|hf_quantizer"
    r"|weight_conversions|is_hf_initialized|original_object_hash|model_card_.*|hf_hook"
    r"|call_count|cache|warnings_issued|parameters|buffers|(backward|.*state_dict).*_hooks"
    r"|.*_hooks_installed|forward.*hooks_(with_kwargs|always_called)"
)
_ROW_BYTES = 8192

_remembered: WeakKeyDictionary[object, tuple[object, bytes]] = WeakKeyDictionary()


@per_class
def is_local(kind: type) -> bool:
    return any(
        class_path(base) in _TORCH
        or (package_of(base.__module__) in _PACKAGES and is_installed(base.__module__))
        for base in kind.__mro__
    )


class LocalModel:
    """One pass over a pipeline, a network, a tokenizer or one of their settings.

    Attributes:
        digest: Equal in every process for equal content.
        code: The application's classes and functions that run within it.
    """

    def __init__(self, root: object) -> None:
        self.code: list[object] = []
        self._numbers: dict[int, tuple[int, object]] = {}
        self._has_weights = False
        try:
            self.digest = hashlib.sha256(repr(self._form(root, 0)).encode()).digest()
        except (AttributeError, NotImplementedError, RuntimeError, TypeError, ValueError) as error:
            detail = f"a {type(root).__name__} cannot be read ({type(error).__name__})"
            raise Uncacheable("unkeyable", detail) from None

    def _form(self, value: Any, depth: int) -> object:
        kind = type(value)
        if kind in SCALARS:
            return value
        if depth > MAX_DEPTH:
            raise ValueError("too deep")
        if isinstance(value, Mapping):
            return {str(name): self._form(item, depth + 1) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._form(item, depth + 1) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(self._form(item, depth + 1)) for item in value)
        if isinstance(value, Enum | PurePath | re.Pattern) or kind.__name__ in ("dtype", "device"):
            return repr(value).partition(", index")[0]  # one GPU is like another
        if kind is MethodType:
            return self._form([value.__func__, value.__self__], depth)
        if kind is partial:
            return self._form([value.func, value.args, value.keywords], depth)
        if kind in (FunctionType, BuiltinFunctionType) or isinstance(value, type):
            self._note(value)
            return value.__qualname__
        if id(value) in self._numbers:
            return "again", self._numbers[id(value)][0]
        self._numbers[id(value)] = len(self._numbers), value
        self._note(kind)
        return kind.__qualname__, self._content(value, depth + 1)

    def _note(self, code: object) -> None:
        if is_applications(code) and code not in self.code:
            self.code.append(code)

    def _content(self, value: Any, depth: int) -> object:
        sort = _sort_of(type(value))
        if sort == "Tensor":
            return _checksum(value)
        if sort == "PreTrainedTokenizerBase":
            return _tokenizer(value)
        if not hasattr(value, "__dict__") or sort == "Tokenizer":
            raise Uncacheable("unkeyable", f"a {type(value).__name__} cannot be keyed")
        outer, weights = self._has_weights, None
        if sort == "Module" and not outer:  # its weights include those of its parts
            weights = _weights(value)
        form: dict[str, object] = {}
        for name, item in sorted(vars(value).items()):
            if name.endswith("_hooks") and isinstance(item, Mapping):
                # A library adds its own on first use, to record outputs.
                item = [hook for hook in item.values() if is_applications(hook)] or None
            if name == "training" and type(value).__module__.startswith("sentence_transformers."):
                continue  # it turns this off before each use
            if item is not None and not _is_neutral(name):
                self._has_weights = name == "_modules"
                form[name] = item if type(item) in SCALARS else self._form(item, depth)
        self._has_weights = outer
        return weights, form


@lru_cache(maxsize=4096)
def _is_neutral(name: str) -> bool:
    return _NEUTRAL.fullmatch(name.lstrip("_")) is not None


@per_class
def _sort_of(kind: type) -> str | None:
    names = (base.__name__ for base in kind.__mro__ if is_installed(base.__module__))
    sorts = ("Tensor", "Module", "PreTrainedTokenizerBase", "Tokenizer")
    return next((name for name in names if name in sorts), None)


def _once(owner: object, sign: object, read: Callable[[], object]) -> bytes:
    """Return a digest of what is slow to read, and read it again when its sign changes."""
    known = _remembered.get(owner)
    if known is None or known[0] != sign:
        known = _remembered[owner] = sign, hashlib.sha256(repr(read()).encode()).digest()
    return known[1]


def _weights(network: Any) -> bytes:
    tensors = network.state_dict(keep_vars=True)
    if any(tensor.is_meta for tensor in tensors.values()):
        raise Uncacheable("unkeyable", "some of the model's weights are not in memory")
    # Read on every call: a write through `.data`, as in merging an adapter, leaves no other trace.
    sums = {name: _checksum(tensor) for name, tensor in tensors.items()}
    return hashlib.sha256(repr(sums).encode()).digest()


def _octets(tensor: Any) -> Any:
    return tensor.detach().contiguous().reshape(-1).view(sys.modules["torch"].uint8)


def _bytes_of(tensor: Any) -> bytes:
    return bytes(_octets(tensor).cpu().numpy())


def _checksum(tensor: Any) -> object:
    """Sum the bits by rows and by columns, on the tensor's device. Hashing them is far slower."""
    octets = _octets(tensor)
    octets = octets.clone() if octets.storage_offset() % 8 else octets
    end = len(octets) - len(octets) % _ROW_BYTES
    parts = [octets[end:]]
    if end:
        rows = octets[:end].view(sys.modules["torch"].int64).view(-1, _ROW_BYTES // 8)
        parts += [rows.sum(0), rows.sum(1)]
    digest = hashlib.sha256(b"".join(map(_bytes_of, parts))).digest()
    return str(tensor.dtype), [*tensor.shape], digest


def _tokenizer(tokenizer: Any) -> object:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    steps = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
    added = repr(sorted(tokenizer.added_tokens_decoder.items()))
    sign = [id(backend), added, [repr(getattr(backend, step, None)) for step in steps]]

    def vocabulary() -> object:
        if backend is None:
            return sorted(tokenizer.get_vocab().items())
        return json.loads(backend.to_str()) | {"padding": None, "truncation": None}  # set per call

    state = sorted(vars(tokenizer).items())
    plain = {name: item for name, item in state if type(item) in SCALARS and not _is_neutral(name)}
    special = repr(sorted(tokenizer.special_tokens_map.items()))
    return _once(tokenizer, sign, vocabulary), plain, special, repr(tokenizer.chat_template)
