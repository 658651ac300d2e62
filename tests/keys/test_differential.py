"""Small programs give the same results with the cache as without it."""

import asyncio
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from types import ModuleType

import pytest

from tiered_cache import Cache, options

pytestmark = pytest.mark.slow  # it runs many random programs

# What a program sets up, how its function reads that, and how it is changed to `new`.
STATES = [
    ("VALUE = 'a'", "VALUE", "global VALUE; VALUE = new"),
    ("TABLE = dict.fromkeys(range(1500), 'a')", "TABLE[1400]", "TABLE[1400] = new"),
    ("ROWS = [['a']]", "ROWS[-1][0]", "ROWS.append([new])"),
    ("class Box:\n    value = 'a'", "Box.value", "Box.value = new"),
    ("class Cup:\n    value = 'a'\nCUP = Cup()", "CUP.value", "CUP.value = new"),
    (
        "@dataclasses.dataclass\nclass Plan:\n    value: str\nPLAN = Plan('a')",
        "dataclasses.asdict(PLAN)",
        "PLAN.value = new",
    ),
    (
        "def make():\n    held = ['a']\n    return held, lambda: held[0]\nCELL, peek = make()",
        "peek()",
        "CELL[0] = new",
    ),
    ("def pick(value='a'):\n    return value", "pick()", "pick.__defaults__ = (new,)"),
    ("def say():\n    return 'a'", "say()", "exec(f'def say(): return {new!r}', globals())"),
    ("os.environ['PROGRAM'] = 'a'", "os.environ['PROGRAM']", "os.environ['PROGRAM'] = new"),
    ("Path('one.txt').write_text('a')", "Path('one.txt').read_text()", "write('one', new)"),
    ("write('2', 'a')", "Path(f'{1 + len([0])}.txt').read_text()", "write('2', new)"),
    ("ARRAY = numpy.zeros(3000)", "ARRAY[-1]", "ARRAY[-1] = ord(new)"),
    ("SAID = []", "SAID.append(question) or len(SAID)", "SAID.clear()"),
    ("COUNT = itertools.count()", "next(COUNT)", "next(COUNT)"),
    ("FLAG = threading.Event()", "FLAG.is_set()", "FLAG.set() if new == 'b' else FLAG.clear()"),
    ("ITEMS = collections.deque('a')", "ITEMS[0]", "ITEMS[0] = new"),
]
HEAD = """
import collections, dataclasses, itertools, os, threading, numpy
from pathlib import Path
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from llama_index.core.tools import FunctionTool
def write(name, text):
    Path(f'{name}.txt').write_text(text)
"""
BODY = """
def helper(question):
    return repr([{reads}])
def work(question: str) -> str:
    "Answer a question."
    return f"{{question}} {{helper(question)}} {{os.fetch_user()}}"
"""


def wrapped(program, kind, cache):
    import langchain_tiered_cache
    import llamaindex_tiered_cache

    def cached(adapter, thing):
        return adapter.cached(thing, cache, name="n", ttl=60) if cache else thing

    if kind == "function":
        return cache.memoize(program.work) if cache else program.work
    if kind == "index tool":
        made = cached(llamaindex_tiered_cache, program.FunctionTool.from_defaults(program.work))
        return lambda question: made(question).content
    made = program.tool(program.work) if kind == "tool" else program.RunnableLambda(program.work)
    return cached(langchain_tiered_cache, made).invoke


def in_pool(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


async def in_task(work):
    return await asyncio.create_task(asyncio.to_thread(work))


async def in_executor(work):
    return await asyncio.get_running_loop().run_in_executor(None, work)


PLACES = [
    lambda work: work(),
    lambda work: work(),
    in_pool,
    lambda work: in_pool(partial(copy_context().run, work)),
    lambda work: asyncio.run(in_task(work)),
    lambda work: asyncio.run(in_executor(work)),
]


def run(seed, cache, monkeypatch):
    rng = random.Random(seed)
    states = rng.sample(STATES, rng.randint(1, 2))
    source = HEAD + "".join(
        f"{setup}\ndef change_{n}(new):\n    {change}\n"
        for n, (setup, _, change) in enumerate(states)
    )
    program = ModuleType(f"program_{seed}")
    monkeypatch.setitem(sys.modules, program.__name__, program)
    exec(source + BODY.format(reads=", ".join(read for _, read, _ in states)), vars(program))
    ask = wrapped(program, rng.choice(["function", "chain", "tool", "index tool"]), cache)
    tenants, results = rng.choice([[None], ["x", "y"]]), []
    for _ in range(14):
        if rng.random() < 0.3:
            getattr(program, f"change_{rng.randrange(len(states))}")(rng.choice("ab"))
        tenant, question = rng.choice(tenants), rng.choice("pq")
        # Stands for what is fetched over a network, which only the tenant sets apart.
        monkeypatch.setattr(os, "fetch_user", lambda tenant=tenant: tenant, raising=False)
        with options(tenant=tenant):
            results.append(rng.choice(PLACES)(lambda question=question: ask(question)))
    return results


@pytest.mark.parametrize("first", range(0, 160, 20))
def test_no_program_can_tell_that_it_is_cached(first, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PROGRAM", "")
    hits = 0
    for seed in range(first, first + 20):
        cache = Cache()
        assert run(seed, cache, monkeypatch) == run(seed, None, monkeypatch), seed
        hits += cache.stats().hits
    assert hits > 60
