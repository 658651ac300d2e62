"""The application's code is keyed by all that it names, or goes uncached with a reason."""

import argparse
import functools
import itertools
import logging
import sqlite3
import sys
import threading
import uuid
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from enum import Enum
from string import Template
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import requests
from langchain.agents import create_agent
from langchain_core.language_models import LLM
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, tool
from langchain_openai import ChatOpenAI
from llama_index.core import Settings
from llama_index.core.llms import CompletionResponse, MockLLM
from llama_index.core.tools import FunctionTool
from openai import OpenAI
from pydantic import BaseModel

import llamaindex_tiered_cache
from langchain_tiered_cache import cached
from support.models import chat_model, index_llm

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


def test_what_only_a_template_reads(cache):
    class Style:
        tone = "a"

    ask = cache.memoize(lambda: "Be {style.tone}".format(style=Style))  # noqa: UP032
    before, Style.tone = ask(), "b"
    assert (before, ask()) == ("Be a", "Be b")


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
