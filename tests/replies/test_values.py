"""A value comes back equal and with its types, or it is not stored."""

import functools
from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, timezone
from pathlib import PurePosixPath
from typing import Generic, TypeVar
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.retrievers import BaseRetriever
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.retrievers import BaseRetriever as IndexRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from pydantic import BaseModel, PrivateAttr, TypeAdapter

import langchain_tiered_cache
import llamaindex_tiered_cache
from support.models import chat_model
from support.provider import Reply

T = TypeVar("T")
OSLO = ZoneInfo("Europe/Oslo")


@dataclass
class Name:
    first: str

    def __post_init__(self):
        self.initial = self.first[0]


@dataclass(frozen=True, slots=True)
class Slotted:
    number: int


class Account(BaseModel):
    number: int
    _note: str = PrivateAttr("none")

    @functools.cached_property
    def label(self):
        return f"no. {self.number}"


class Page(BaseModel, Generic[T]):
    items: list[T]


class Label(str):
    pass


class Moment(datetime):
    pass


def twice(cache, value, returns=None):
    return [cache.get_or_compute("q", lambda: value, returns=returns) for _ in "12"][1]


@pytest.mark.parametrize(
    "value",
    [
        datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=OSLO),
        datetime(2027, 1, 1, fold=1),
        datetime(2027, 1, 1, tzinfo=UTC),
        datetime(2027, 1, 1, tzinfo=timezone(timedelta(hours=1, seconds=1), "Odd")),
        TypeAdapter(datetime).validate_python("2027-01-01T00:00:00+02:00"),
        time(1, tzinfo=OSLO),
        np.float32(0.1),
        np.float64("nan"),
        np.int8(3),
        np.bool_(True),
        np.arange(6, dtype="f2").reshape(2, 3).T,
        {np.int64(1): np.array(["a", "bc"])},
        [2**64, -(2**200), {2**70: (2**70,)}],
        {"cut \ud83d": ["\udc00", ("\ud83d\ude00",)]},
        Slotted(1),
        Page[int](items=[1]),
        Label("text"),
    ],
    ids=ascii,
)
def test_a_value_hits_as_it_was(value, cache):
    hit = twice(cache, value, type(value))
    assert (type(hit), repr(hit), cache.stats().hits) == (type(value), repr(value), 1)


def test_attributes_beside_the_fields_come_back(cache):
    account = Account(number=1)
    account._note, account.number = account.label, 2
    name, hit = twice(cache, (Name("Ada"), account), tuple[Name, Account])
    assert (name.initial, hit.label, hit._note, cache.stats().hits) == ("A", "no. 1", "no. 1", 1)


def noted_label():
    label = Label("text")
    label.language = "en"
    return label


@pytest.mark.parametrize(
    "value",
    [
        OrderedDict(a=1),
        defaultdict(list),
        Moment(2027, 1, 1),
        PurePosixPath("a"),
        np.ma.array([1, 2], mask=[0, 1]),
        np.array([{}]),
        noted_label(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_would_change_is_not_stored(value, cache):
    assert twice(cache, value, type(value)) is value
    assert cache.stats().not_stored == {"unstorable": 2}


def test_odd_scalars_in_a_request(cache):
    requests = ["\ud83d", "\ud83e", "?", "\ud83d".encode(errors="surrogatepass"), 2**64, 2**65]
    requests += [np.float32(0.5), np.float64(0.5), {"\ud83d": 1}]
    for _ in "12":
        for number, request in enumerate(requests):
            assert cache.get_or_compute([request], lambda n=number: n) == number
    assert cache.stats().hits == len(requests)


def test_a_reply_with_a_lone_surrogate(provider, cache, ask):
    provider.script.append(Reply("Half \ud83d"))
    model = langchain_tiered_cache.cached(chat_model(provider.url), cache)
    assert [ask(model, "q").text for _ in "12"] == ["Half \ud83d"] * 2


class Scored(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document("\ud83d", metadata={"score": np.float32(0.1)})]


class IndexScored(IndexRetriever):
    def _retrieve(self, query_bundle):
        found = NodeWithScore(node=TextNode(text="text"))
        found.score = np.float32(0.1)
        return [found]


def test_a_numpy_score(cache, call):
    chain = langchain_tiered_cache.cached(Scored(), cache, name="a", ttl=9)
    index = llamaindex_tiered_cache.cached(IndexScored(), cache, name="b", ttl=9)
    for _ in "12":
        [document], [node] = call(chain, "invoke", "\ud83d"), call(index, "retrieve", "q")
        assert type(document.metadata["score"]) is type(node.score) is np.float32
    assert cache.stats().hits == 2


def vector(form, text):
    size = len(text)
    return {
        "floats": [size / 3],
        "sparse": {17: size / 2},
        "integers": [size, 2**60 + 1],
        "array": np.array([size, 0.1], "f4"),
        "scalars": [np.float32(size)],
        "base64": "QUJD" * size,
        "tuple": (size / 2,),
        "tokens": [[size / 2], [0.5]],
    }[form]


class Odd(Embeddings):
    def __init__(self, form, batch="list"):
        self.form, self.batch = form, batch

    def embed_query(self, text):
        return vector(self.form, text)

    def embed_documents(self, texts):
        rows = [vector(self.form, text) for text in texts]
        if self.batch == "dict":
            return {"rows": rows}
        return np.array(rows) if self.batch == "array" else rows


class IndexOdd(BaseEmbedding):
    form: str

    def _get_query_embedding(self, query):
        return vector(self.form, query)

    async def _aget_query_embedding(self, query):
        return vector(self.form, query)

    _get_text_embedding = _get_query_embedding


BATCHES = (["a", "bb", "a"], ["a", "bb"], ["ccc", "a"])


@pytest.mark.parametrize(
    ("form", "batch", "hits"),
    [
        *((form, "list", 4) for form in ("sparse", "integers", "array", "scalars", "base64")),
        ("tuple", "list", 4),
        ("tokens", "list", 4),
        ("array", "array", 4),
        ("floats", "dict", 1),
    ],
)
def test_an_embedder_gives_the_same_value_and_type(form, batch, hits, cache, call):
    plain = Odd(form, batch)
    model = langchain_tiered_cache.cached(plain, cache)
    for texts in BATCHES:
        assert repr(call(model, "embed_documents", texts)) == repr(plain.embed_documents(texts))
    for _ in "12":
        assert repr(call(model, "embed_query", "a")) == repr(plain.embed_query("a"))
    assert cache.stats().hits == hits


@pytest.mark.parametrize("form", ["integers", "array"])
def test_so_does_one_of_llamaindex(form, cache, call):
    model = llamaindex_tiered_cache.cached(IndexOdd(form=form), cache)
    for texts in BATCHES:
        rows = call(model, "get_text_embedding_batch", texts)
        assert repr(rows) == repr([vector(form, text) for text in texts])
    assert cache.stats().hits == 3


def test_a_repeated_text_gets_a_vector_of_its_own(cache):
    one, other = langchain_tiered_cache.cached(Odd("tokens"), cache).embed_documents(["a", "a"])
    assert one[0] is not other[0]
