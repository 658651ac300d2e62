"""What code reads from outside the process is keyed, or its result is not stored."""

import datetime
import functools
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy
from openai import OpenAI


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
        pytest.param(
            lambda _: subprocess.check_output("cat prompts/*", shell=True, text=True),
            None,
            0,
            marks=pytest.mark.slow,
        ),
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


@pytest.mark.parametrize(
    "locate",
    [
        lambda: os.getcwd(),
        lambda: str(Path.cwd()),
        lambda: os.path.abspath("notes"),
        lambda: str(Path("notes").resolve()),
    ],
)
def test_the_working_folder_counts(locate, cache, tmp_path, monkeypatch):
    memoized = cache.memoize(locate)
    for name in "aba":
        (tmp_path / name).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / name)
        assert memoized() == locate()
    assert cache.stats().hits == 1
