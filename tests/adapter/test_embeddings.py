import asyncio
import pickle
from contextvars import copy_context

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from llama_index.core import Document
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.node_parser import SentenceSplitter

import langchain_tiered_cache
import llamaindex_tiered_cache
from support.models import embedder
from support.redis_server import until
from tiered_cache import Cache, DiskTier, GCSTier, MemoryTier, RedisTier, options

METHODS = {
    "langchain": ("embed_documents", "embed_query", langchain_tiered_cache.cached),
    "llamaindex": (
        "get_text_embedding_batch",
        "get_query_embedding",
        llamaindex_tiered_cache.cached,
    ),
}


class Embedder:
    """One face for both frameworks, blocking or async."""

    def __init__(self, framework, run, url, cache, **changes):
        self._many, self._query, cached = METHODS[framework]
        self._run = run
        self.model = embedder(url, framework, **changes)
        self.model = cached(self.model, cache) if cache else self.model

    def _call(self, method, input):
        if self._run:
            return self._run(getattr(self.model, f"a{method}")(input), context=copy_context())
        return getattr(self.model, method)(input)

    def documents(self, texts):
        return self._call(self._many, list(texts))

    def query(self, text):
        return self._call(self._query, text)


@pytest.fixture(params=[(name, way) for name in METHODS for way in ("sync", "async")], ids="-".join)
def build(request, provider):
    framework, way = request.param
    with asyncio.Runner() as runner:
        run = runner.run if way == "async" else None
        yield lambda cache, **changes: Embedder(framework, run, provider.url, cache, **changes)


def test_each_model_size_and_role_has_its_own_vector(build, provider, cache):
    variants = [{}, {"model": "text-embedding-3-large"}, {"dimensions": 8}]
    expected = [build(None, **changes).query("t") for changes in variants]
    provider.embedded.clear()
    for _ in range(2):
        assert [build(cache, **changes).query("t") for changes in variants] == expected
        assert [build(cache, **changes).documents("t")[0] for changes in variants] == expected
    assert len(provider.embedded) == 6


def test_only_new_texts_are_sent_once_each_and_order_is_kept(build, provider, disk):
    expected = build(None).documents("abacdc")
    build(Cache(disk=disk)).documents("bd")
    provider.embedded.clear()
    vectors = build(Cache(disk=disk), timeout=7).documents("abacdc")
    assert (vectors, provider.embedded) == (expected, ["a", "c"])
    assert vectors[0] is not vectors[2]
    assert build(Cache(disk=disk)).documents([]) == []


def test_tenants_and_tags(build, provider, cache):
    for tenant in "aba":
        with options(tenant=tenant):
            build(cache).documents("xy")
    cache.invalidate(tenant="a")
    with options(tenant="a"):
        build(cache).documents("xy")
    assert len(provider.embedded) == 6


def test_a_batch_is_one_read_and_one_write(build, redis):
    cache = Cache(tiers=[RedisTier(redis.url)])
    texts = [f"text {number}" for number in range(200)]
    build(cache).documents(texts), build(cache).documents(texts)
    assert redis.client.info("commandstats")["cmdstat_mget"]["calls"] == 2
    assert (cache.stats().hits, cache.stats().misses) == (200, 200)


def test_vectors_can_be_kept_out_of_gcs(build, provider, gcs):
    for vectors, stored in ((False, 0), (True, 41)):
        cache = Cache(gcs=GCSTier("gs://answers", vectors=vectors))
        build(cache).documents(map(str, range(40))), build(cache).query("q")
        assert sum("/e/" in name for name in gcs.objects) == stored
    provider.embedded.clear()
    build(Cache(gcs="gs://answers")).documents(map(str, range(40)))
    assert provider.embedded == []


class Fixed(Embeddings):
    def __init__(self, vector):
        self.vector = vector

    def embed_documents(self, texts):
        return [list(self.vector) for _ in texts]

    def embed_query(self, text):
        return list(self.vector)


@pytest.mark.parametrize(("number", "width"), [(0.25, 4), (0.1, 8), (1e300, 8)])
def test_values_are_exact_and_packed_small_when_that_loses_nothing(number, width, cache):
    model = langchain_tiered_cache.cached(Fixed([number] * 1000), cache)
    assert model.embed_query("t") == model.embed_query("t") == [number] * 1000
    [memory] = cache.tiers
    [blob] = memory.get_many(list(memory.scan("tiered-cache/default/e/")))
    assert (cache.stats().hits, len(blob) // 1000) == (1, width)


@pytest.mark.slow
def test_a_bulk_ingest_leaves_answers_in_memory():
    memory = MemoryTier(max_bytes=500_000)
    cache = Cache(tiers=[memory])
    for number in range(100):
        cache.get_or_compute(number, lambda: "hot")
    model = langchain_tiered_cache.cached(DeterministicFakeEmbedding(size=256), cache)
    model.embed_documents([str(number) for number in range(2500)])
    assert {cache.get_or_compute(number, lambda: "cold") for number in range(100)} == {"hot"}
    assert memory.used_bytes <= 500_000


def test_equal_cold_queries_make_one_call(provider, cache, pool, waiters):
    model = langchain_tiered_cache.cached(embedder(provider.url, "langchain"), cache)
    provider.freeze()
    vectors = pool.map(model.embed_query, ["q"] * 20)
    waiters.reach(19)
    provider.thaw()
    assert len(set(map(tuple, vectors))) == 1
    assert provider.embedded == ["q"]


def test_an_ingestion_pipeline_embeds_only_changed_chunks(provider, disk):
    def ingest(last_words):
        model = llamaindex_tiered_cache.cached(
            embedder(provider.url, "llamaindex"), Cache(tiers=[DiskTier(disk)])
        )
        model = pickle.loads(pickle.dumps(model))  # as a pipeline with workers does
        texts = [
            " ".join(f"Sentence {n} of document {d} is here." for n in range(12)) for d in range(50)
        ]
        texts[7] += last_words
        steps = [SentenceSplitter(chunk_size=60, chunk_overlap=0), model]
        provider.embedded.clear()
        return IngestionPipeline(transformations=steps).run(
            documents=[Document(text=t) for t in texts]
        )

    assert len(ingest("")) == len(provider.embedded) >= 100
    assert all(node.embedding for node in ingest(""))
    assert provider.embedded == []
    ingest(" New.")
    assert [text[-4:] for text in provider.embedded] == ["New."]


def test_batches_that_overlap_pay_once_for_each_text(cache, pool, waiters):
    class Slow(Embeddings):
        def embed_documents(self, texts):
            sent.extend(texts)
            if "1" in texts:
                waiters.reach(1)
            return [[float(text)] for text in texts]

        embed_query = None

    sent = []
    model = langchain_tiered_cache.cached(Slow(), cache, depends_on="its test")
    batches = [["1", "2", "3"], ["4", "3", "2"]]
    first = pool.submit(model.embed_documents, batches[0])
    until(lambda: sent)
    second = model.embed_documents(batches[1])
    vectors = [first.result(), second]
    assert vectors == [[[float(text)] for text in batch] for batch in batches]
    assert (sorted(sent), cache.stats().coalesced) == (["1", "2", "3", "4"], 2)
