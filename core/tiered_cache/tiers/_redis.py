"""The tier in Redis or Valkey."""

import contextlib
import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from .. import _checks
from .._concurrency import forks
from .._errors import ConfigurationError, require
from ._contract import HEAD_BYTES, Busy, Item, LeasingTier

_MAX_IDLE_CONNECTIONS = 32
_POOL_EXHAUSTED = ("Too many connections", "No connection available")
Command = tuple[Any, ...]


class RedisTier(LeasingTier):
    """Redis, by URL or through a ready `Redis`, `RedisCluster` or Sentinel client.

    Args:
        timeout: Seconds to wait for one call.
        stay: The longest that an entry stays while a tier below holds it too.
        vectors: Whether embeddings are kept here.
    """

    name = "redis"

    def __init__(
        self,
        url: Any,
        *,
        timeout: _checks.Duration = 0.5,
        stay: _checks.Duration | None = 3600,
        vectors: bool = True,
    ) -> None:
        self.timeout = _checks.seconds("timeout", timeout)
        self.stay = None if stay is None else _checks.seconds("stay", stay)
        self.vectors = vectors
        self._given = url
        self.keeps_timeout = isinstance(url, str)
        self.client = _client_for(url, self.timeout) if self.keeps_timeout else _checked_client(url)
        self._clustered = hasattr(self.client, "get_node_from_key")
        self._errors = require(_library(self.client) + ".exceptions", "redis")
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        self._idle: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        settings = {"timeout": self.timeout, "stay": self.stay, "vectors": self.vectors}
        return partial(type(self), **settings), (self._given,)  # type: ignore[arg-type]

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        if keys and self._clustered:
            return list(self.client.mget_nonatomic(keys))
        return self._send(("MGET", *keys))[0] if keys else []

    def set_many(self, items: Sequence[Item]) -> None:
        self._send(*[("SET", key, value, *_expiry(ttl)) for key, value, ttl, _ in items])

    def prolong(self, ttls: Mapping[str, float]) -> None:
        left = self._send(*(("PTTL", key) for key in ttls))
        wanted = {key: math.floor(seconds * 1000) for key, seconds in ttls.items()}
        short = (key for key, has in zip(wanted, left, strict=True) if 0 < has < wanted[key])
        self._send(*(("PEXPIRE", key, wanted[key]) for key in short))

    def delete_many(self, keys: Sequence[str]) -> None:
        self._send(*[("DEL", key) for key in keys])

    def scan(self, prefix: str) -> Iterator[str]:
        pattern = re.sub(r"[][*?\\]", r"\\\g<0>", prefix) + "*"
        return (key.decode() for key in self.client.scan_iter(match=pattern, count=1000))

    def head(self, key: str) -> bytes | None:
        return self._send(("GETRANGE", key, 0, HEAD_BYTES - 1))[0] or None

    def swap(self, key: str, head: bytes | None, value: bytes) -> bool:
        server = self.client
        if self._clustered:
            server = server.get_redis_connection(server.get_node_from_key(key))
        with server.pipeline() as transaction, contextlib.suppress(self._errors.WatchError):
            transaction.watch(key)
            if (transaction.getrange(key, 0, HEAD_BYTES - 1) or None) == head:
                transaction.multi()
                transaction.set(key, value)
                transaction.execute()
                return True
        return False

    # A lease only saves money, so the gap between its check and its change does no harm.

    def claim(self, key: str, token: bytes, seconds: float) -> bytes:
        taken, holder = self._send(("SET", key, token, "NX", *_expiry(seconds)), ("GET", key))
        if not taken and holder in (token, None):
            self._send(("SET", key, token, *_expiry(seconds)))
        return holder or token

    def release(self, key: str, token: bytes) -> None:
        if self._send(("GET", key)) == [token]:
            self._send(("DEL", key))

    def close(self) -> None:
        if self.keeps_timeout:  # a ready client is its owner's to close
            self._drop_idle()
            self.client.connection_pool.disconnect()

    def _send(self, *commands: Command) -> list[Any]:
        """Run commands in one round trip."""
        if not commands:
            return []
        if not self.keeps_timeout:
            return self._send_through_client(commands)
        try:
            connection = self._idle.pop()
        except IndexError:
            pool = self.client.connection_pool
            return self._exchange(pool.connection_class(**pool.connection_kwargs), commands)
        try:
            return self._exchange(connection, commands)
        except self._errors.ConnectionError:  # servers and proxies close idle connections
            self._drop_idle()
            return self._send(*commands)
        except self._errors.TimeoutError:  # or drop them in silence, and each would time out
            self._drop_idle()
            raise

    def _send_through_client(self, commands: Sequence[Command]) -> list[Any]:
        """Wait a while for a connection if the client's pool is spent: a miss costs more."""
        give_up = time.monotonic() + self.timeout / 2
        while time.monotonic() < give_up:
            try:
                return self._execute(commands)
            except self._errors.ConnectionError as error:
                if not str(error).startswith(_POOL_EXHAUSTED):
                    raise
            time.sleep(0.002)
        raise Busy

    def _execute(self, commands: Sequence[Command]) -> list[Any]:
        if len(commands) == 1:
            return [self.client.execute_command(*commands[0])]
        pipeline = self.client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        return list(pipeline.execute())

    def _exchange(self, connection: Any, commands: Sequence[Command]) -> list[Any]:
        # A held connection skips the pool's checks, which are a third of a short read.
        try:
            connection.send_packed_command(connection.pack_commands(commands), check_health=False)
            replies = [connection.read_response() for _ in commands]
        except BaseException:
            connection.disconnect()  # an unread reply would answer the next command
            raise
        if len(self._idle) < _MAX_IDLE_CONNECTIONS:
            self._idle.append(connection)
        else:
            connection.disconnect()
        return replies

    def _drop_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().disconnect()


def _expiry(ttl: float | None) -> Command:
    return () if ttl is None else ("PX", max(1, math.ceil(ttl * 1000)))


def _client_for(url: str, timeout: float) -> Any:
    redis = require("redis", "redis")
    no_retry = require("redis.retry", "redis").Retry(redis.backoff.NoBackoff(), 0)
    try:
        parts = urlsplit(url)
        place = parts.path if parts.scheme == "unix" else parts.hostname
        if not place or (parts.scheme != "unix" and not re.fullmatch(r"/?\d*", parts.path)):
            raise ValueError
        pool = redis.ConnectionPool.from_url(url, protocol=2, retry=no_retry)
        pool.connection_kwargs.update(
            socket_timeout=timeout, socket_connect_timeout=timeout, decode_responses=False
        )
        pool.connection_class(**pool.connection_kwargs)  # checks the options, and does not connect
    except (ValueError, TypeError, redis.RedisError):
        # Neither the URL nor the library's message is repeated: they can hold a password.
        raise ConfigurationError(
            "redis is not a valid URL. Write redis://[[user]:password@]host[:port][/database], "
            "rediss://... for TLS, or unix:///path. Percent-encode the password, and give only "
            "options that redis-py knows."
        ) from None
    return redis.Redis(connection_pool=pool)


def _library(client: object) -> str:
    modules = (kind.__module__.partition(".")[0] for kind in type(client).__mro__)
    return next((module for module in modules if module in ("redis", "valkey")), "")


def _checked_client(client: Any) -> Any:
    if not _library(client) or not hasattr(client, "scan_iter"):
        raise ConfigurationError(
            "redis must be a URL such as 'redis://localhost:6379/0', or a Redis, RedisCluster or "
            f"Sentinel.master_for(...) client; got a {type(client).__name__}."
        )
    if hasattr(client, "aclose"):
        raise ConfigurationError(
            "redis was given an asyncio client. Give a blocking client or a URL; "
            "async calls use it without blocking their loop."
        )
    if client.get_encoder().decode_responses:
        raise ConfigurationError("Entries are bytes: give a client with decode_responses=False.")
    return client
