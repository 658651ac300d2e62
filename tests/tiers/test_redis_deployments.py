"""Redis Cluster, Sentinel, TLS and Valkey."""

import asyncio
import contextlib
import shutil
import subprocess

import pytest
from redis import RedisCluster, RedisError, Sentinel

from support.doubles import HeldModel, patient, stored
from support.redis_server import RedisServer, free_port, until
from tiered_cache import Cache, RedisTier
from tiered_cache.testing import TierContract
from tiered_cache.tiers import Item

pytestmark = pytest.mark.slow  # it starts servers of its own


@contextlib.contextmanager
def three_nodes():
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not on PATH")
    with contextlib.ExitStack() as stack:
        nodes = []
        for slots in ((0, 5460), (5461, 10922), (10923, 16383)):
            bus = free_port()
            node = stack.enter_context(RedisServer("cluster-enabled yes", f"cluster-port {bus}"))
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            for other in nodes:
                other.client.execute_command("CLUSTER", "MEET", "127.0.0.1", node.port, bus)
            nodes.append(node)
        until(lambda: all(map(is_ready, nodes)))
        yield nodes


def is_ready(node):
    return b"cluster_state:ok" in node.client.execute_command("CLUSTER", "INFO")


@pytest.fixture(scope="module")
def running_nodes():
    with three_nodes() as nodes:
        yield nodes


@pytest.fixture
def nodes(running_nodes):
    for node in running_nodes:
        node.client.flushall()
    return running_nodes


@pytest.fixture
def cluster(nodes):
    with RedisCluster("127.0.0.1", nodes[0].port) as client:
        yield client


class TestCluster(TierContract):
    @pytest.fixture
    def tier(self, cluster):
        return RedisTier(cluster, timeout=20)

    def test_a_batch_spans_the_nodes(self, tier, nodes):
        items = [Item(f"a/{number}", b"%d" % number) for number in range(100)]
        tier.set_many(items)
        assert all(node.client.dbsize() for node in nodes)
        assert tier.get_many([item.key for item in items]) == [item.value for item in items]

    def test_a_fleet_coalesces_invalidates_and_purges(self, cluster, nodes, pool, clock, waiters):
        first, second = (Cache(**patient(redis=cluster), clock=clock) for _ in range(2))
        model = HeldModel()
        asked = [pool.submit(cache.get_or_compute, "q", model) for cache in (first, second)]
        waiters.reach(1)
        model.go.set()
        assert {future.result() for future in asked} == {"answer 1"}
        for number in range(30):
            asyncio.run(second.aget_or_compute(number, model))
        first.clear()
        clock.advance(1)
        assert stored(second, "q") is None
        assert first.purge() == 31
        assert not any(node.entries() for node in nodes)

    def test_a_frozen_node_fails_no_call(self, cluster, nodes, model):
        cache = Cache(redis=RedisTier(cluster, timeout=0.2))
        cache.get_or_compute("before", model)
        for frozen in nodes:
            frozen.freeze()
            try:
                for _ in range(20):
                    assert cache.get_or_compute(model(), lambda: "answer") == "answer"
                assert cache.stats().tiers["redis"].errors
            finally:
                frozen.thaw()
            until(lambda: cache.stats().tiers["redis"].breaker == "closed")


class TestValkey(TierContract):
    @pytest.fixture
    def tier(self, start_redis):
        return RedisTier(start_redis(program="valkey-server").url, timeout=20)


def test_sentinel_carries_answers_and_invalidations_through_a_failover(start_redis, model):
    def is_promoted():
        with contextlib.suppress(RedisError):  # a promotion closes every connection
            return replica.client.info()["role"] == "master"

    primary = start_redis("repl-diskless-sync-delay 0")
    replica = start_redis(f"replicaof 127.0.0.1 {primary.port}")
    until(lambda: replica.client.info()["master_link_status"] == "up")
    watcher = start_redis(
        f"sentinel monitor main 127.0.0.1 {primary.port} 1",
        "sentinel down-after-milliseconds main 1000",
        "sentinel failover-timeout main 3000",
        flags=["--sentinel"],
    )
    sentinel = Sentinel([("127.0.0.1", watcher.port)])
    cache = Cache(redis=sentinel.master_for("main"))
    with Cache(**patient(redis=sentinel.master_for("main"))) as before:
        before.get_or_compute("kept", model)
        before.get_or_compute("ended", model, tags="t")
        before.invalidate(tag="t")
    until(lambda: stored(Cache(redis=replica.url), "kept"))
    until(lambda: not stored(Cache(redis=replica.url), "ended"))
    until(lambda: sentinel.discover_slaves("main"))
    assert stored(cache, "ended") is None
    primary.kill()
    until(lambda: cache.get_or_compute(model(), model) and is_promoted(), 60)
    until(lambda: cache.get_or_compute(model(), model) and len(replica.entries()) > 2)
    assert until(lambda: stored(cache, "kept")) == "answer 1"
    assert stored(cache, "ended") is None


def test_tls_by_url_checks_the_certificate(start_redis, tmp_path, model, caplog):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not on PATH")
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    names = "-subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names.split(), *files], check=True, capture_output=True)
    tls = [f"port {port}", f"cert-file {certificate}", f"key-file {key}", "auth-clients no"]
    start_redis(*(f"tls-{setting}" for setting in tls))
    url = f"rediss://127.0.0.1:{port}/0"
    for _ in range(2):
        trusting = Cache(**patient(redis=f"{url}?ssl_ca_certs={certificate}"))
        assert trusting.get_or_compute("q", model) == "answer 1"
    with Cache(**patient(redis=url)) as doubting:
        assert doubting.get_or_compute("q", model) == "answer 2"
    assert "CERTIFICATE_VERIFY_FAILED" in caplog.text
