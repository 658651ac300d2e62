"""The one contract, on every tier and every way to reach it."""

import os
import uuid
from http.server import HTTPServer

import pytest
from gcp_storage_emulator.server import create_server

import support
from support.doubles import DictTier
from support.gcs import bucket_at
from support.redis_server import free_port
from tiered_cache import DiskTier, GCSTier, MemoryTier, RedisTier
from tiered_cache.testing import TierContract


class TestMemory(TierContract):
    @pytest.fixture
    def tier(self):
        return MemoryTier()


class TestDisk(TierContract):
    @pytest.fixture
    def tier(self, disk):
        return DiskTier(disk, timeout=20)


class TestRedisByURL(TierContract):
    @pytest.fixture
    def tier(self, redis):
        return RedisTier(redis.url, timeout=20)


class TestRedisByClient(TierContract):
    @pytest.fixture
    def tier(self, redis):
        return RedisTier(redis.client, timeout=20)


class TestGCSByURL(TierContract):
    @pytest.fixture
    def tier(self, gcs):
        return GCSTier("gs://answers/llm", timeout=20)


class TestGCSByBucket(TierContract):
    @pytest.fixture
    def tier(self, gcs):
        return GCSTier(gcs.bucket(), timeout=20)


class TestOwnTier(TierContract):
    @pytest.fixture
    def tier(self):
        return DictTier()


@pytest.fixture(scope="module")
def emulator():
    port = free_port()
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="answers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(HTTPServer, "request_queue_size", 256)  # it takes one request at a time
        server.start()
    yield f"http://127.0.0.1:{port}"
    server.stop()


class TestGCSEmulator(TierContract):
    """A server that others wrote. It ignores preconditions, so no race can be run on it."""

    test_one_of_many_simultaneous_swaps_wins = None

    @pytest.fixture
    def tier(self, emulator):
        return GCSTier(bucket_at(emulator), prefix=uuid.uuid4().hex, timeout=20)


@pytest.mark.slow
@pytest.mark.opt_in
def test_a_real_bucket_keeps_the_contract(monkeypatch):
    """TIERED_CACHE_TEST_GCS=gs://bucket/prefix, with application default credentials."""
    if not (url := os.environ.get("TIERED_CACHE_TEST_GCS")):
        pytest.skip("TIERED_CACHE_TEST_GCS names no bucket")
    monkeypatch.setattr(support, "outside_allowed", True)
    contract = TierContract()
    for check in (
        contract.test_any_bytes_survive,
        contract.test_a_full_batch,
        contract.test_head_is_the_start_of_the_value,
        contract.test_one_of_many_simultaneous_swaps_wins,
        contract.test_caches_share_answers_and_invalidations_through_it,
    ):
        tier = GCSTier(url, prefix=uuid.uuid4().hex, timeout=20)
        try:
            check(tier)
        finally:
            tier.delete_many(list(tier.scan("")))
