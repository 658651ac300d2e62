"""The application's code is keyed by all that it names, or goes uncached with a reason."""

import argparse
import datetime
import functools
import itertools
import logging
import os
import sqlite3
import subprocess
import sys
import threading
import uuid
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from enum import Enum
from pathlib import Path
from string import Template
from types import SimpleNamespace
from typing import ClassVar, Literal

import httpx
import numpy as np
import pandas as pd
import pytest
import requests
import sqlalchemy
from langchain.agents import create_agent
from langchain_core.language_models import LLM
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, tool
from langchain_openai import ChatOpenAI
from llama_index.core import Document, MockEmbedding, Settings, VectorStoreIndex
from llama_index.core.llms import CompletionResponse, MockLLM
from llama_index.core.tools import FunctionTool
from openai import NOT_GIVEN, OpenAI
from pydantic import BaseModel, Field, TypeAdapter, create_model

import llamaindex_tiered_cache
from langchain_tiered_cache import cached
from support.models import chat_model, index_llm
from tiered_cache import Cache, ConfigurationError, Policy

THIS = sys.modules[__name__]
DOCS = {"name": "docs", "ttl": 60}
HELD = None
USER = ContextVar("user", default="nobody")
LOGGER, LOCK = logging.getLogger(__name__), threading.Lock()


@dataclass
class Config:
    tone: str
    extras: list = field(default_factory=list)


class Plan(BaseModel):
    tone: str


class Plain:
    def __init__(self, tone):
        self.tone = tone

    def __repr__(self):
        return self.tone


class Slotted:
    __slots__ = ("__tone",)

    def __init__(self, tone):
        self.__tone = tone

    def __repr__(self):
        return self.__tone


class Tone(Enum):
    a, b = "ab"


def local(tone):
    made = threading.local()
    made.tone = tone
    return made


HOLDERS = {
    "text": str,
    "a large dict": lambda tone: {n: n for n in range(20_000)} | {"tone": tone},
    "a deep list": lambda tone: functools.reduce(lambda inner, _: [inner], range(40), tone),
    "an ordered dict": lambda tone: OrderedDict(tone=tone),
    "a default dict": lambda tone: defaultdict(list, tone=tone),
    "a counter": Counter,
    "a deque": deque,
    "a set": set,
    "a named tuple": namedtuple("Held", "tone"),
    "a dataclass": Config,
    "a pydantic model": lambda tone: Plan(tone=tone),
    "a plain object": Plain,
    "slots": Slotted,
    "an enum": Tone,
    "a namespace": lambda tone: SimpleNamespace(tone=tone),
    "arguments": lambda tone: argparse.Namespace(tone=tone),
    "a thread's own": local,
    "a template": Template,
    "a message": SystemMessage,
    "a message's id": lambda tone: HumanMessage("q", id=tone),
    "a prompt": ChatPromptTemplate.from_template,
    "an array": lambda tone: np.full(5000, ord(tone)),
    "an array of text": lambda tone: np.array([tone]),
    "a frame": lambda tone: pd.DataFrame({"n": range(2000), "tone": ["x"] * 1999 + [tone]}),
    "a frame's index": lambda tone: pd.DataFrame({"n": [1]}, index=[tone]),
    "a series": lambda tone: pd.Series([tone, None], dtype="category"),
    "a partial": lambda tone: functools.partial(str, tone),
    "a closure": lambda tone: lambda: tone,
    "a bound method": lambda tone: Plain(tone).__repr__,
    "a built-in's method": lambda tone: {"tone": tone}.get,
    "a class": lambda tone: type("Made", (), {"tone": tone, "__module__": __name__}),
    "a client": lambda tone: OpenAI(base_url=f"http://127.0.0.1/{tone}", api_key="key"),
    "a client's key": lambda tone: OpenAI(base_url="http://127.0.0.1", api_key=tone),
}


def helper():
    with LOCK:
        LOGGER.debug("Reading.")
        return f"{uuid.uuid4()} {HELD is None} {getattr(HELD, 'tone', '')}"


class OwnModel(LLM):
    _llm_type = "own"

    def _call(self, prompt, stop=None, **keywords):
        return helper()


class OwnIndexModel(MockLLM):
    def complete(self, prompt, formatted=False, **keywords):
        return CompletionResponse(text=helper())


def look_up(topic: str) -> str:
    """Look something up."""
    return helper()


def in_llamaindex(thing, method, cache, **keywords):
    call = getattr(llamaindex_tiered_cache.cached(thing, cache, **keywords), method)
    return lambda question: str(call(question))


WAYS = {
    "memoize": lambda cache, **more: cache.memoize(look_up, **more),
    "named": lambda cache, **more: cache.memoize(look_up, name="n", **more),
    "chain": lambda cache, **more: cached(RunnableLambda(look_up), cache, **DOCS, **more).invoke,
    "tool": lambda cache, **more: cached(tool(look_up), cache, **DOCS, **more).invoke,
    "model": lambda cache, **more: cached(OwnModel(), cache, **more).invoke,
    "index model": lambda cache, **more: in_llamaindex(OwnIndexModel(), "complete", cache, **more),
    "index tool": lambda cache, **more: in_llamaindex(
        FunctionTool.from_defaults(look_up), "call", cache, **DOCS, **more
    ),
}


def pattern(answers):
    """Say which answers were equal: each is numbered by its first appearance."""
    return [answers.index(answer) for answer in answers]


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_global_counts_by_its_content(holder, cache, monkeypatch):
    ask, answers = cache.memoize(look_up), []
    for tone in "aba":
        monkeypatch.setattr(THIS, "HELD", HOLDERS[holder](tone))
        answers.append(ask("q"))
    assert pattern(answers) == [0, 1, 0]


@pytest.mark.parametrize("way", WAYS)
def test_a_change_in_place_is_seen_wherever_the_code_runs(way, cache, monkeypatch):
    monkeypatch.setattr(THIS, "HELD", {n: n for n in range(1001)})
    ask, answers = WAYS[way](cache), []
    for tone in "aba":
        HELD[1000] = tone
        answers.append(ask("q"))
    assert pattern(answers) == [0, 1, 0]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("build", [object, itertools.count, lambda: sqlite3.connect(":memory:")])
def test_anything_else_goes_uncached_until_depends_on_stands_for_it(
    way, build, cache, monkeypatch, caplog
):
    monkeypatch.setattr(THIS, "HELD", {"inner": build()})
    ask = WAYS[way](cache)
    assert ask("q") != ask("q")
    assert cache.stats().bypasses == {"unkeyable": 2}
    [warning] = caplog.messages
    assert "`HELD`" in warning and "depends_on=lambda" in warning
    version = ["a"]
    ask, answers = WAYS[way](cache, depends_on=lambda: version), []
    for version[0] in "aba":
        answers.append(ask("q"))
    assert pattern(answers) == [0, 1, 0]


@pytest.mark.parametrize("keyword", ["memoize", "chain"])
def test_a_history_is_neither_left_out_nor_left_behind(keyword, cache, caplog):
    sessions = {"one": SimpleNamespace(said=[])}

    def chat(text):
        sessions["one"].said.append(text)
        return " / ".join(sessions["one"].said[-2:])

    chain = cached(RunnableLambda(chat), cache, **DOCS)
    ask = cache.memoize(chat) if keyword == "memoize" else chain.invoke
    for _ in range(2):
        sessions["one"].said.clear()
        answers = [ask(text) for text in ("Delete draft A?", "yes", "Email the CEO?", "yes")]
        assert answers[1::2] == ["Delete draft A? / yes", "Email the CEO? / yes"]
    assert "`sessions.said` changed during the call" in caplog.text


def test_a_function_that_changes_its_argument_always_runs(cache):
    add = cache.memoize(lambda items: items.append(1) or len(items))
    lists = [[], []]
    assert ([add(items) for items in lists], lists) == ([1, 1], [[1], [1]])


def test_a_dataclass_that_is_read_whole(cache):
    config = Config("a")
    ask = cache.memoize(lambda: str(asdict(config)))
    before = ask()
    config.extras.append(1)
    assert before != ask() == ask()
    assert cache.stats().hits == 1


def test_helpers_are_followed_however_many_there_are(cache):
    scope = {"__name__": __name__, "TONE": "a"}
    source = "".join(f"def f{n}(go):\n return f{n + 1}(go) if go else 0\n" for n in range(500))
    exec(source + "def f500(go):\n return TONE", scope)
    ask = cache.memoize(scope["f0"])
    answers = [ask(True)]
    scope["TONE"] = "b"
    assert [*answers, ask(True), ask(True), cache.stats().hits] == ["a", "b", "b", 1]


class Auth:
    @staticmethod
    def static():
        return USER.get()

    @property
    def user(self):
        return USER.get()


AUTH, ROUTES = Auth(), {"user": Auth.static}


@pytest.mark.parametrize(
    "function",
    [
        lambda: Auth.static(),
        lambda: Auth().user,
        lambda: AUTH.user,
        lambda: getattr(AUTH, "us" + "er"[:]),
        lambda: ROUTES["user"](),
    ],
)
def test_a_context_variable_however_it_is_reached(function, cache):
    memoized = cache.memoize(function)
    for user in "aba":
        USER.set(user)
        assert memoized() == user
    assert cache.stats().hits == 1


def test_a_module_of_the_application_whatever_its_name(cache, tmp_path, monkeypatch):
    (tmp_path / "langchain_helpers.py").write_text("LANGUAGE = 'en'\ndef get():\n return LANGUAGE")
    monkeypatch.syspath_prepend(tmp_path)

    @cache.memoize
    def language():
        from langchain_helpers import get

        return get()

    assert language() == "en"
    for name in ("fr", "de", "fr"):
        sys.modules["langchain_helpers"].LANGUAGE = name
        assert language() == name
    assert cache.stats().hits == 1


def test_a_setting_that_a_function_keeps(cache):
    @functools.lru_cache
    def settings():
        return Config("a")

    ask = cache.memoize(lambda: settings().tone)
    assert [ask(), ask()] == ["a", "a"]
    settings().tone = "b"
    assert ask() == "b"


def test_llamaindex_settings(cache, provider, monkeypatch):
    @cache.memoize
    def ask():
        from llama_index.core import Settings

        return Settings.llm.complete("q").text

    for name in ("gpt-4o", "gpt-4o", "gpt-4o", "gpt-4o-mini"):
        monkeypatch.setattr(Settings, "_llm", index_llm(provider.url, model=name))
        ask()
    assert provider.requests[-1]["model"] == "gpt-4o-mini"
    assert cache.stats().hits


def test_a_name_vouches_for_nothing(cache):
    def translator(language):
        return cache.memoize(name="translate")(lambda text: f"{text} in {language}")

    held = Plain("French")
    bound = cache.memoize(held.__repr__, name="tone")
    assert [translator("French")("q"), bound()] == ["q in French", "French"]
    held.tone = "German"
    assert [translator("German")("q"), bound()] == ["q in German", "German"]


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


def test_a_client_that_is_built_from_the_environment(cache, provider, monkeypatch):
    @cache.memoize
    def ask():
        question = [{"role": "user", "content": "q"}]
        return OpenAI(api_key="k").chat.completions.create(model="m", messages=question)

    for path in "aba":
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/{path}")
        ask()
    assert provider.calls == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda _: os.environ["TONE_OF_BOT"],
        lambda _: os.getenv("TONE_OF_BOT"),
        lambda name: os.environ.get(name),
        lambda name: os.environ[f"{name[:4]}_OF_BOT"],
        lambda _: os.path.expandvars("$TONE_OF_BOT"),
        lambda name: dict(os.environ)[name],
    ],
)
def test_an_environment_variable(function, cache, monkeypatch):
    ask = cache.memoize(function)
    for tone in "aba":
        monkeypatch.setenv("TONE_OF_BOT", tone)
        assert ask("TONE_OF_BOT") == tone
    assert cache.stats().hits == 1


def read(path):
    with open(path) as file:
        return file.read()


@pytest.mark.parametrize(
    ("function", "given", "hits"),
    [
        (lambda _: read("prompts/tone.txt"), None, 1),
        (read, "prompts/tone.txt", 1),
        (read, Path("prompts/tone.txt"), 1),
        (lambda name: (Path("prompts") / name).read_text(), "tone.txt", 1),
        (lambda name: read(f"prompts/{name}.txt"), "tone", 0),
        (lambda folder: next(folder.iterdir()).read_text(), Path("prompts"), 0),
        (lambda name: pd.read_csv(f"prompts/{name}.txt").columns[0], "tone", 0),
        (lambda _: subprocess.check_output("cat prompts/*", shell=True, text=True), None, 0),
    ],
)
def test_a_file_is_keyed_or_the_result_is_not_stored(
    function, given, hits, cache, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("prompts").mkdir()
    ask = cache.memoize(function)
    for tone in "aba":
        Path("prompts/tone.txt").write_text(tone)
        assert ask(given) == tone
    stats = cache.stats()
    assert (stats.hits, stats.not_stored.total()) == (hits, 0 if hits else 3)


def test_a_database_in_a_file(cache, tmp_path):
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/shop.db")

    def run(statement):
        with engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return result.scalar() if result.returns_rows else None

    run("PRAGMA journal_mode=WAL"), run("CREATE TABLE t (n)")
    count = cache.memoize(lambda: run("SELECT count(*) FROM t"))
    for rows in range(2):
        assert count() == count() == rows
        run("INSERT INTO t VALUES (1)")
    assert cache.stats().hits == 2
    engine.dispose()


def test_the_date_is_keyed_and_the_time_of_day_cannot_be(cache):
    today, now = (
        cache.memoize(lambda: datetime.date.today()),
        cache.memoize(lambda: datetime.datetime.now()),
    )
    today(), today(), now()
    assert (cache.stats().hits, cache.stats().bypasses) == (1, {"unkeyable": 1})


def test_an_attribute_that_is_bookkeeping_elsewhere(cache):
    class Chatty(LLM):
        style: ClassVar[dict] = {"tone": "dry"}
        _llm_type = "chatty"

        def _call(self, prompt, stop=None, **keywords):
            return f"{self.verbose} {self.name} {self.style}"

    class Lookup(BaseTool):
        name: str = "lookup"
        description: str = "Look up."

        def _run(self, topic):
            return str(self.verbose)

    silent = {"callbacks": []}
    for verbose in (False, True):
        assert cached(Chatty(verbose=verbose), cache).invoke("q", silent).startswith(str(verbose))
        assert cached(Lookup(verbose=verbose), cache, **DOCS).invoke("q") == str(verbose)
    Chatty.style["tone"] = "warm"
    assert cached(Chatty(name="n"), cache).invoke("q") == "False n {'tone': 'warm'}"


class Counting(LLM):
    label: str = "a"
    calls: int = 0
    _llm_type = "counting"

    def _call(self, prompt, stop=None, **keywords):
        self.calls += 1
        return f"{self.label} {self.calls}"


def test_a_count_is_no_different_from_a_setting(cache):
    llm = cached(Counting(), cache)
    assert [llm.invoke("q") for _ in range(2)] == ["a 1", "a 2"]
    assert cache.stats().not_stored == {"changed": 2}


@pytest.mark.parametrize("way", ["depends_on", "ignore_settings"])
def test_the_user_can_say_that_it_is(way):
    cache = Cache(policy=Policy(ignore_settings=["calls"] * (way == "ignore_settings")))
    llm = cached(Counting(), cache, depends_on="v1" if way == "depends_on" else None)
    assert [llm.invoke("q") for _ in range(2)] == ["a 1", "a 1"]
    llm.label = "b"
    assert llm.invoke("q") == "b 2"


def test_depends_on_can_take_the_arguments_and_stands_for_self(cache):
    class Shop:
        def __init__(self, name):
            self.name, self.versions, self.numbers = name, [1], itertools.count()

        @cache.memoize(depends_on=lambda self: self.versions)
        def ask(self, question):
            return next(self.numbers)

    one, two = Shop("one"), Shop("two")
    next(two.numbers)
    assert [one.ask("q"), one.ask("q"), two.ask("q")] == [0, 0, 1]
    one.versions.append(2)
    assert one.ask("q") == 1
    one.ask(object())
    assert cache.stats().bypasses == {"unkeyable": 1}


def test_a_function_takes_the_word_of_one_that_it_calls(cache):
    numbers, version = itertools.count(), [1]
    inner = cache.memoize(lambda: next(numbers), depends_on=version)
    outer = cache.memoize(lambda: inner() + 10)
    answers = [outer(), outer()]
    version.append(2)
    assert (answers, outer(), cache.stats().bypasses) == ([10, 10], 11, {})


def test_a_wrong_depends_on(cache):
    for wrong, message in [(object(), "plain data"), (lambda other: 1, "`other`")]:
        with pytest.raises(ConfigurationError, match=message):
            cache.memoize(lambda question: 1, depends_on=wrong)
    assert cache.memoize(lambda: 1, depends_on=lambda: 1 / 0)() == 1
    assert cache.stats().bypasses == {"unkeyable": 1}


def test_each_connection_of_a_model_counts(cache):
    class Connected(OwnModel):
        first: object
        second: object

        def _call(self, prompt, stop=None, **keywords):
            return self.first.headers["user"]

    for user in "aba":
        first = requests.Session()
        first.headers["user"] = user
        assert cached(Connected(first=first, second=requests.Session()), cache).invoke("q") == user
    assert cache.stats().hits == 1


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
    assert pattern([ask(build(tone)) for tone in "aba"]) == [0, 1, 0]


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


def test_what_only_a_template_reads(cache):
    class Style:
        tone = "a"

    ask = cache.memoize(lambda: "Be {style.tone}".format(style=Style))  # noqa: UP032
    before, Style.tone = ask(), "b"
    assert (before, ask()) == ("Be a", "Be b")


def in_a_pool(name):
    with ThreadPoolExecutor() as pool:
        return pool.submit(read, f"notes/{name}.md").result()


@functools.lru_cache
def kept(name):
    return read(f"notes/{name}.md")


@pytest.mark.parametrize(
    "function",
    [in_a_pool, lambda name: kept(name), lambda name: os.path.exists(f"notes/{name}.txt") and "b"],
)
def test_other_ways_to_a_file(function, cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes").mkdir()
    Path("notes/n.md").write_text("a")
    ask = cache.memoize(function)
    ask("n"), ask("n")
    for suffix in ("md", "txt"):
        Path(f"notes/n.{suffix}").write_text("b")
    kept.cache_clear()
    assert ask("n") == "b"


def test_what_an_object_builds_on_first_use(cache, provider):
    class Request:
        def __init__(self, url):
            self.url = url

        @functools.cached_property
        def llm(self):
            return ChatOpenAI(base_url=self.url, api_key="k", model="m")

        @cache.memoize
        def answer(self):
            return self.llm.invoke("q").content

    def agent():
        made = create_agent(chat_model(provider.url), [tool(look_up)])
        return cached(made, cache, **DOCS).invoke({"messages": "q"})

    for _ in range(2):
        Request(provider.url).answer(), agent()
    assert provider.calls == 2


def test_an_engine_that_the_code_builds(cache, provider, monkeypatch):
    monkeypatch.setattr(Settings, "_embed_model", MockEmbedding(2))
    for name in ("gpt-4o", "gpt-4o-mini", "gpt-4o"):
        monkeypatch.setattr(Settings, "_llm", index_llm(provider.url, model=name))
        index = VectorStoreIndex.from_documents([Document(text="Text.", id_="doc")])
        cache.memoize(lambda index: str(index.as_query_engine().query("q")))(index)
    assert [request["model"] for request in provider.requests] == ["gpt-4o", "gpt-4o-mini"]
