"""A memoized function's arguments count by their content."""

import logging
import uuid
from collections.abc import Mapping
from typing import Literal

import httpx
import pytest
from llama_index.core import Document, MockEmbedding, Settings, VectorStoreIndex
from openai import NOT_GIVEN
from pydantic import BaseModel, Field, TypeAdapter, create_model

from support.models import chat_model, index_llm


def test_a_function_that_changes_its_argument_always_runs(cache):
    add = cache.memoize(lambda items: items.append(1) or len(items))
    lists = [[], []]
    assert ([add(items) for items in lists], lists) == ([1, 1], [[1], [1]])


def test_a_method_of_a_class_that_holds_a_model_and_a_model_as_an_argument(cache, provider):
    class Assistant:
        def __init__(self, llm):
            self.llm = llm

        @cache.memoize
        def ask(self, question):
            return self.llm.invoke(question).content

    ask = cache.memoize(lambda llm: llm.invoke("q").content)
    for name in ("gpt-4o", "gpt-4o-mini", "gpt-4o"):
        Assistant(chat_model(provider.url, model=name)).ask("q")
        ask(chat_model(provider.url, model=name))
    assert provider.calls == 4


def with_cookie(user):
    return httpx.Client(cookies={"session": user})


def described(user):
    def search(query: Literal[user]):
        pass

    return search


class Patch(BaseModel):
    tone: str | None = None


class Attributes(dict):
    __getattr__ = dict.__getitem__


@pytest.mark.parametrize(
    "build",
    [
        with_cookie,
        described,
        lambda tone: Patch(tone=None) if tone == "a" else Patch(),
        lambda tone: create_model("Made", tone=(str, Field(examples=[tone]))),
        lambda tone: Attributes(tone=tone),
        lambda tone: {tone: 1}.keys(),
        lambda tone: httpx.Timeout(ord(tone)),
        lambda tone: [NOT_GIVEN, TypeAdapter(Literal[tone])],
    ],
)
def test_an_argument_counts_by_its_content(build, cache):
    ask = cache.memoize(lambda given: uuid.uuid4())
    first, other, again = (ask(build(tone)) for tone in "aba")
    assert first == again != other


def test_data_from_a_logging_library_is_not_inert(cache):
    ask = cache.memoize(lambda record: record.msg)
    assert [ask(logging.makeLogRecord({"msg": tone})) for tone in "ab"] == ["a", "b"]


def test_keying_runs_none_of_the_applications_code(cache, provider):
    llm = chat_model(provider.url)

    class Summaries(Mapping):
        __iter__, __len__ = (lambda self: iter("abc")), (lambda self: 3)

        def __getitem__(self, key):
            return llm.invoke(key).content

    ask = cache.memoize(lambda summaries: summaries["a"])
    assert (ask(Summaries()), provider.calls) == (ask(Summaries()), 1)


def test_an_engine_that_the_code_builds(cache, provider, monkeypatch):
    monkeypatch.setattr(Settings, "_embed_model", MockEmbedding(2))
    for name in ("gpt-4o", "gpt-4o-mini", "gpt-4o"):
        monkeypatch.setattr(Settings, "_llm", index_llm(provider.url, model=name))
        index = VectorStoreIndex.from_documents([Document(text="Text.", id_="doc")])
        cache.memoize(lambda index: str(index.as_query_engine().query("q")))(index)
    assert [request["model"] for request in provider.requests] == ["gpt-4o", "gpt-4o-mini"]


def test_the_order_of_extra_keywords_counts(cache):
    def render(**fields):
        return ", ".join(fields)

    memoized = cache.memoize(render)
    for fields in [{"a": 1, "b": 2}, {"b": 2, "a": 1}] * 2:
        assert memoized(**fields) == render(**fields)
    assert cache.stats().hits == 2
