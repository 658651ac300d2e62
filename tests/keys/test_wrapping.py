"""Wrapping an object never harms it."""

import gc
import pickle
from dataclasses import dataclass

import pytest
import redis as redis_py
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import SimpleChatModel
from llama_index.core import Document, MockEmbedding
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.llms import MockLLM

import llamaindex_tiered_cache
from langchain_tiered_cache import cached
from tiered_cache import Cache, Policy


class Closing(Embeddings):
    def __init__(self, session):
        self.session = session

    def embed_query(self, text):
        assert self.session["open"]
        return [1.0]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]

    def __del__(self):
        self.session["open"] = False


class ClosingChat(SimpleChatModel):
    session: object
    _llm_type = "closing"

    def _call(self, messages, stop=None, run_manager=None, **keywords):
        assert self.session["open"]
        return "reply"

    __del__ = Closing.__del__


@pytest.mark.parametrize("first_to_go", ["original", "cached"])
@pytest.mark.parametrize("kind", [Closing, ClosingChat])
@pytest.mark.slow
def test_a_connection_is_closed_only_when_both_have_gone(kind, first_to_go, cache):
    session = {"open": True}
    things = {"original": kind(session=session)}
    things["cached"] = cached(things["original"], cache)
    method = "embed_query" if kind is Closing else "invoke"
    for name in things:
        getattr(things[name], method)("one")
    del things[first_to_go]
    gc.collect()
    getattr(things.popitem()[1], method)("two")
    gc.collect(), gc.collect()
    assert not session["open"]


@dataclass(slots=True)
class Slotted(Embeddings):
    number: float

    def embed_query(self, text):
        return [self.number]

    def embed_documents(self, texts):
        return [[self.number] for _ in texts]


def test_slots(cache):
    original = Slotted(1.0)
    model = cached(original, cache)
    assert model.embed_query("q") == pickle.loads(pickle.dumps(model)).embed_query("q") == [1.0]
    model.number = 2.0
    assert [model.embed_query("q"), model.embed_query("q"), original.number] == [[2.0], [2.0], 1.0]
    assert cache.stats().hits == 1


def test_a_new_object_from_a_cached_ones_class(cache, caplog):
    llm = type(llamaindex_tiered_cache.cached(MockLLM(), cache))(max_tokens=1)
    assert llm.complete("q").text == "text"
    assert type(cached(Slotted(1.0), cache))(3.0).embed_query("q") == [3.0]
    assert "Pass it to cached" in caplog.text


@pytest.mark.parametrize("what", ["redis", "policy", "depends_on"])
def test_a_cached_model_can_always_be_pickled(what, redis, caplog):
    keywords = {
        "redis": {"redis": redis_py.Redis.from_url(redis.url)},
        "policy": {"policy": Policy(should_cache=lambda request: True)},
    }
    depends_on = (lambda: 1) if what == "depends_on" else None
    cache = Cache(**keywords.get(what, {}))
    model = llamaindex_tiered_cache.cached(MockEmbedding(2), cache, depends_on=depends_on)
    assert pickle.loads(pickle.dumps(model)).get_text_embedding("q") == [0.5, 0.5]
    assert f"`{what}` cannot be pickled" in caplog.text


@pytest.mark.slow
def test_a_pipeline_with_workers():
    cache = Cache(policy=Policy(should_cache=lambda request: True))
    pipeline = IngestionPipeline(
        transformations=[llamaindex_tiered_cache.cached(MockEmbedding(2), cache)]
    )
    nodes = pipeline.run(documents=[Document(text=text) for text in "ab"], num_workers=2)
    assert [node.embedding for node in nodes] == [[0.5, 0.5]] * 2
