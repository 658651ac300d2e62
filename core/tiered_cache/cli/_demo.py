"""Asks the same questions cold, again and after a restart, and tabulates what each pass cost."""

import contextlib
import importlib
import json
import logging
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from .._cache import Cache, engine_of
from .._errors import ConfigurationError, TierError
from .._events import Event, logger
from .._metrics.tables import Table, duration
from .._storage.stack import batches
from ._demo_parts import CREDIT, QUESTIONS, STAND_IN_SECONDS, Library, Responder
from ._output import Report, progress, tell

# Loaded by name, because the core depends on neither.
_HALVES = {"LangChain": "langchain", "LlamaIndex": "llamaindex"}
_TEMPLATE = (
    "Answer in one sentence, from the context alone.\n"
    "Context:\n{context_str}\n\nQuestion: {query_str}"
)
_COLUMNS = ["Framework", "Pass", "Model calls", "Served from", "Time", "Same answers"]

Row = dict[str, Any]


def run(base_url: str | None, model: str | None, redis: str | None, gcs: str | None) -> Report:
    _check_endpoint(base_url, model)
    shared = {name: place for name, place in (("redis", redis), ("gcs", gcs)) if place is not None}
    with tempfile.TemporaryDirectory(prefix="tiered-cache-demo-") as folder:
        # A namespace of its own, and no setting from the environment: real entries stay untouched.
        job: dict[str, Any] = {
            "namespace": f"demo-{secrets.token_hex(8)}",
            "places": {"disk": os.path.join(folder, "demo.db"), **shared},
            "model": [model or "stand-in", base_url],
        }
        with Cache(namespace=job["namespace"], **job["places"]) as cache:
            for guarded in engine_of(cache).stack.guarded_tiers:
                guarded.call(lambda: guarded.tier.head(engine_of(cache).root), patience=4)  # noqa: B023
            try:
                with progress("Running the demo", total=3) as advance:
                    rows = _passes(job, job["places"], ["cold", "again"], lambda: advance(1))
                    rows += _in_new_process(job)
            finally:
                _remove(cache)
    return _report(rows, model)


def _check_endpoint(base_url: str | None, model: str | None) -> None:
    if (base_url is None) != (model is None) or model == "":
        raise ConfigurationError("Give --base-url and --model together, or neither.")
    with contextlib.suppress(ValueError):
        parts = urlsplit(base_url or "")
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if base_url is None or (usable and "@" not in base_url and not parts.query):
            return
    raise ConfigurationError(
        "--base-url must be like http://localhost:11434/v1. A key goes in OPENAI_API_KEY."
    )


def _builders() -> dict[str, Callable[..., Callable[[str], str]]]:
    found = {}
    for framework, extra in _HALVES.items():
        with contextlib.suppress(ConfigurationError):  # its extra is missing
            found[framework] = importlib.import_module(f"{extra}_tiered_cache._demo").build
    if not found:
        raise ConfigurationError(
            'The demo needs a framework. In the source folder: pip install ".[langchain]"'
        )
    return found


def _passes(
    job: dict[str, Any], places: dict[str, Any], names: list[str], done: Callable[[], object]
) -> list[Row]:
    """Ask every question through each framework, once for each name, on one new cache."""
    events: list[Event] = []
    rows, library, responder = [], Library(), Responder(*job["model"])
    with Cache(namespace=job["namespace"], listeners=[events.append], **places) as cache:
        for framework, build in _builders().items():
            ask = build(cache, library.search, responder, responder.name, _TEMPLATE)
            for name in names:
                events.clear()
                before, started = responder.calls, time.perf_counter()
                answers = [ask(question) for question in QUESTIONS]
                rows.append(
                    {
                        "framework": framework,
                        "pass": name,
                        "seconds": time.perf_counter() - started,
                        "model_calls": responder.calls - before,
                        "served_from": Counter(e.tier for e in events if e.type == "hit"),
                        "process": os.getpid(),
                        "answers": answers,
                    }
                )
                for event in events:
                    if event.type == "error" and event.detail:
                        tell(f"The {event.tier} tier failed: {event.detail}", "yellow")
            done()
    return rows


def _in_new_process(job: dict[str, Any]) -> list[Row]:
    # The job goes through stdin, where a password does not show in the list of processes.
    command = [sys.executable, "-P", "-m", __name__]
    child = subprocess.run(command, input=json.dumps(job).encode(), stdout=subprocess.PIPE)
    if child.returncode:
        raise TierError("the restarted demo failed.")
    return list(json.loads(child.stdout.splitlines()[-1]))


def _after_restart(job: dict[str, Any]) -> list[Row]:
    """Leave out one more tier each time, so that every tier gets to serve."""
    rows, places = [], list(job["places"].items())
    for skipped in range(len(places)):
        lost = " or ".join(name for name, _ in places[:skipped])
        name = f"restart, no {lost}" if lost else "restart"
        rows += _passes(job, dict(places[skipped:]), [name], lambda: None)
    return rows


def _remove(cache: Cache) -> None:
    root = engine_of(cache).root
    for tier in cache.tiers:
        try:
            for names in batches(list(tier.scan(root)), tier.batch_size):
                tier.delete_many(names)
        except Exception as error:
            tell(f"The demo left {root} in the {tier.name} tier: {error}", "yellow")


def _report(rows: list[Row], model: str | None) -> Report:
    rows.sort(key=lambda row: row["framework"])
    cold = {row["framework"]: row["answers"] for row in rows if row["pass"] == "cold"}
    cells = []
    for row in rows:
        row["same_answers"] = row["answers"] == cold[row["framework"]]
        tiers = ", ".join(f"{tier} ({n})" for tier, n in row["served_from"].items()) or "the model"
        same = "" if row["pass"] == "cold" else "yes" if row["same_answers"] else "no"
        time_taken = duration(row["seconds"])
        cells.append([row["framework"], row["pass"], row["model_calls"], tiers, time_taken, same])
    stand_in = (
        f"a built-in stand-in, not an LLM. It waits {duration(STAND_IN_SECONDS)} and quotes the "
        "best passage. --base-url and --model use a real one"
    )
    absent = [framework for framework in _HALVES if framework not in cold]
    parts: list[Table | str] = [
        f"{len(QUESTIONS)} questions, answered by retrieval from {CREDIT}.",
        f"Model: {model or stand_in}.",
        Table(_COLUMNS, cells),
        f"For example: {QUESTIONS[0]} {rows[0]['answers'][0]}",
        *(f"{name} did not run: the '{_HALVES[name]}' extra is not installed." for name in absent),
    ]
    data = {"model": model or "stand-in", "questions": QUESTIONS, "passes": rows, "skipped": absent}
    return Report(data, parts)


if __name__ == "__main__":
    logger.addHandler(logging.NullHandler())
    try:
        print(json.dumps(_after_restart(json.load(sys.stdin))))
    except ConfigurationError as error:
        tell(f"Error: {error}", "red")
        sys.exit(1)
