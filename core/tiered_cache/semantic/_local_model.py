"""The default embedder: a small English model that runs on the CPU."""

import os
import threading
from typing import Any

from .._concurrency import forks
from .._errors import require

NAME = "Xenova/all-MiniLM-L6-v2"
_DIMENSIONS = 384
_MOST_TOKENS = 256


class LocalModel:
    """One copy serves every cache in the process."""

    def __init__(self) -> None:
        self._model: Any = None
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def load(self) -> Any:
        """Return the model, which is downloaded if it is not on this machine."""
        with self._lock:
            if self._model is None:
                self._model = _open()
            return self._model

    def __call__(self, text: str) -> Any:
        """Return a text's vector, or None if the model would not read all of it."""
        model = self.load()
        if model.token_count([text]) > _MOST_TOKENS:
            return None
        return next(iter(model.embed([text])))


def _open() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads it on import
    models = require("fastembed", "semantic").TextEmbedding
    described = require("fastembed.common.model_description", "semantic")
    if all(known["model"] != NAME for known in models.list_supported_models()):
        source = described.ModelSource(hf=NAME)
        models.add_custom_model(NAME, described.PoolingType.MEAN, True, source, _DIMENSIONS)
    # Requests bring their own threads, and a pool of the model's would not survive a fork.
    return models(NAME, threads=1)


local_model = LocalModel()
