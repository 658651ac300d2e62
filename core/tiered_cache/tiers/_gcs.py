"""The tier in a Google Cloud Storage bucket."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from .. import _checks
from .._concurrency import forks
from .._concurrency.workers import Workers
from .._errors import ConfigurationError, TierError, require
from ._contract import HEAD_BYTES, Item, Tier

T = TypeVar("T")
U = TypeVar("U")

_URL = re.compile(r"gs://([a-z0-9][a-z0-9._-]{1,220}[a-z0-9])(?:/([^\r\n]{0,400}))?")
_PARALLEL = 16
_NOT_FOUND, _CHANGED, _EMPTY, _TOO_OFTEN = 404, 412, 416, 429


class GCSTier(Tier):
    """A bucket, by `gs://bucket/prefix` URL or as a ready `Bucket`.

    Each object's `customTime` is its deadline, for a `daysSinceCustomTime` lifecycle rule.

    Args:
        prefix: The folder within a ready bucket.
        timeout: Seconds to wait for one call.
        vectors: Whether embeddings are kept here. A write can cost as much as an embedding.
    """

    name = "gcs"
    slow = True
    batch_size = 2 * _PARALLEL

    def __init__(
        self, url: Any, *, prefix: str = "", timeout: _checks.Duration = 2.0, vectors: bool = True
    ) -> None:
        self.timeout = _checks.seconds("timeout", timeout)
        self.vectors = vectors
        self._given = url
        self._bucket: Any = None
        if isinstance(url, str) and (match := _URL.fullmatch(url)):
            self.bucket_name, folders = match[1], [match[2] or "", prefix]
            # Importing takes a second. Here it delays start-up, not the first request.
            require("google.cloud.storage", "gcs")
        elif hasattr(url, "blob") and hasattr(url, "list_blobs"):
            self.bucket_name, folders, self._bucket = url.name, [prefix], url
        else:
            raise ConfigurationError(
                "gcs must be a URL such as 'gs://my-bucket/llm', with the bucket's name in lower "
                "case, or a google.cloud.storage Bucket."
            )
        self.prefix = "".join(f"{name.strip('/')}/" for name in folders if name.strip("/"))
        self._settings = {"prefix": prefix, "timeout": timeout, "vectors": vectors}
        self._once = {"timeout": self.timeout, "retry": None}
        self._workers = Workers("gcs-requests", _PARALLEL)
        self._lock = threading.Lock()
        forks.watch(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        if self._bucket is not None:
            self._bucket.client._http.close()  # the parent still uses these sockets

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._settings), (self._given,)  # type: ignore[arg-type]

    @property
    def bucket(self) -> Any:
        with self._lock:
            if self._bucket is None:
                self._bucket = _new_client().bucket(self.bucket_name)
            return self._bucket

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        return self._each(self._get, keys)

    def set_many(self, items: Sequence[Item]) -> None:
        self._each(self._set, items)

    def delete_many(self, keys: Sequence[str]) -> None:
        self._each(self._delete, keys)

    def scan(self, prefix: str) -> Iterator[str]:
        with self._translated():
            for blob in self.bucket.list_blobs(
                prefix=self.prefix + prefix, fields="items(name),nextPageToken", **self._once
            ):
                yield blob.name.removeprefix(self.prefix)

    def head(self, key: str) -> bytes | None:
        with self._translated(_NOT_FOUND, _EMPTY):
            start = self._download(key, start=0, end=HEAD_BYTES - 1)
            return start[:HEAD_BYTES] or None
        return None

    def swap(self, key: str, head: bytes | None, value: bytes) -> bool:
        with self._translated(_CHANGED, _TOO_OFTEN):
            # The generation comes first: a change after it fails the upload.
            current = self.bucket.get_blob(self.prefix + key, **self._once)
            if (self.head(key) if current else None) == head:
                self._upload(self._blob(key), value, current.generation if current else 0)
                return True
        return False

    def close(self) -> None:
        if isinstance(self._given, str) and self._bucket is not None:
            self._bucket.client._http.close()

    def _blob(self, key: str) -> Any:
        return self.bucket.blob(self.prefix + key)  # a reused Blob would pin its generation

    def _download(self, key: str, **span: int) -> bytes:
        # Entries carry their own checksum.
        return bytes(self._blob(key).download_as_bytes(checksum=None, **span, **self._once))

    def _upload(self, blob: Any, value: bytes, generation: int | None = None) -> None:
        blob.cache_control = "no-store"
        blob.upload_from_string(
            value, "application/octet-stream", if_generation_match=generation, **self._once
        )

    def _get(self, key: str) -> bytes | None:
        with self._translated(_NOT_FOUND):
            return self._download(key)
        return None

    def _set(self, item: Item) -> None:
        blob = self._blob(item.key)
        if item.ttl is not None:
            blob.custom_time = datetime.now(UTC) + timedelta(seconds=item.ttl)
        with self._translated():
            self._upload(blob, item.value)

    def _delete(self, key: str) -> None:
        with self._translated(_NOT_FOUND):
            self._blob(key).delete(**self._once)

    def _each(self, function: Callable[[T], U], arguments: Sequence[T]) -> list[U]:
        if len(arguments) == 1:
            return [function(arguments[0])]
        futures = [self._workers.submit(partial(function, item)) for item in arguments]
        try:
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()

    @contextlib.contextmanager
    def _translated(self, *harmless: int) -> Iterator[None]:
        """Swallow the harmless HTTP statuses, and name the cause of those that need a person."""
        try:
            yield
        except Exception as error:
            status = getattr(error, "code", None)
            bucket = f"the bucket {self.bucket_name}"
            # Only the message tells a missing bucket from a missing object.
            if status == _NOT_FOUND and "bucket does not exist" in str(error):
                raise TierError(f"{bucket} does not exist. Create it, or mend gcs=.") from None
            if status in (401, 403):
                raise TierError(
                    f"permission to use {bucket} was refused (HTTP {status}). "
                    "Grant this account roles/storage.objectUser on it."
                ) from None
            if status == _NOT_FOUND and status not in harmless:
                raise TierError(f"{bucket} was not found. Create it, or mend gcs=.") from None
            if status not in harmless:
                raise


def _new_client() -> Any:
    from requests.adapters import HTTPAdapter

    client = require("google.cloud.storage", "gcs").Client(project=None)
    # Otherwise each miss starts a thread and a second request, for trace attributes.
    client._bucket_metadata_cache = None
    if not getattr(client._http, "is_mtls", False):
        for scheme in ("https://", "http://"):
            client._http.mount(scheme, HTTPAdapter(pool_maxsize=3 * _PARALLEL))
    return client
