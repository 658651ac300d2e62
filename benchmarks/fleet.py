"""Replays the traffic over a fleet, and counts the model calls that each cache pays for."""

import json
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter
from typing import NamedTuple

from langchain_core.messages import AIMessage, HumanMessage
from sqlalchemy.exc import DBAPIError

from langchain_tiered_cache import TieredCache, cached
from support.gcs import GCS
from support.models import chat_model
from tiered_cache import Cache

from . import litellm_peer, traffic
from .contenders import CACHED, GLOBAL, peer_cache
from .report import duration
from .rig import Rig
from .timing import InvalidMeasurement
from .workloads import prose

MODEL_SECONDS = 0.1
GCS_SECONDS = 0.03
USERS = 12


class Outcome(NamedTuple):
    name: str
    times: list[float]
    distinct: int
    model_calls: int
    failures: int

    def cells(self):
        percentiles = statistics.quantiles(self.times, n=100)
        waits = percentiles[49], percentiles[98], statistics.fmean(self.times)
        counts = len(self.times), self.distinct, self.model_calls
        excess = f"{self.model_calls / self.distinct - 1:.1%}"
        figures = *(f"{n:,}" for n in counts), excess, str(self.failures)
        return [self.name, *figures, *map(duration, waits)]


class Fleet(NamedTuple):
    """One row. `start(rig, model, number)` boots an instance and returns its `invoke`."""

    label: str
    start: Callable

    def head(self):
        setup = f"Cache (simulated model: {MODEL_SECONDS * 1e3:.0f} ms)"
        counts = ["Requests", "Distinct", "Model calls", "Excess", "Failed"]
        return [setup], [*counts, "p50", "p99", "Mean"]

    def run(self):
        stream = list(traffic.visits())
        distinct = traffic.distinct_requests(stream)
        with Rig() as rig:
            rig.provider.delay = MODEL_SECONDS
            boot = partial(self.start, rig, chat_model(rig.provider.url))
            times, failures = _replay(stream, boot)
            seen = {json.dumps(body["messages"]) for body in rig.provider.requests}
            if len(seen) != distinct:  # fewer would mean that a request got another's answer
                raise InvalidMeasurement(f"The model saw {len(seen)} requests, not {distinct}")
            return Outcome(self.label, times, distinct, rig.provider.calls, failures)


def _replay(stream, boot):
    instances = [boot(number) for number in range(traffic.INSTANCES)]
    times, failures = [], []

    def ask(instance, history):
        try:
            return instances[instance](history)
        except DBAPIError as error:  # SQLiteCache raises when two equal misses store at once
            failures.append(error)
            return instances[instance](history)

    def converse(topic, route):
        history = []
        for turn, instance in enumerate(route):
            history.append(HumanMessage(f"{topic}: {prose((topic, turn), 800)}"))
            start = perf_counter()
            history.append(ask(instance, history))
            times.append(perf_counter() - start)

    def serve(visit):
        if visit.restarts is not None:  # calls under way finish on the old instance
            instances[visit.restarts] = boot(visit.restarts)
        with ThreadPoolExecutor(len(visit.callers)) as callers:
            list(callers.map(partial(converse, visit.topic), visit.callers))

    with ThreadPoolExecutor(USERS) as users:
        list(users.map(serve, stream))
    return times, len(failures)


def _ours(entry, *shared):
    def start(rig, model, number):
        places = {"redis": rig.redis.url} if "Redis" in shared else {}
        if "GCS" in shared:
            rig.shared(GCS).delay = GCS_SECONDS
            places["gcs"] = rig.shared(GCS).bucket()
        cache = rig.enter_context(Cache(**places))
        if entry == CACHED:
            return cached(model, cache).invoke
        return model.model_copy(update={"cache": TieredCache(cache)}).invoke

    tiers = " + ".join(["memory", *shared])
    note = f" (simulated: {GCS_SECONDS * 1e3:.0f} ms)" if "GCS" in shared else ""
    return Fleet(f"{entry}, {tiers}{note}", start)


def _peer(name, note=""):
    def start(rig, model, number):
        return model.model_copy(update={"cache": peer_cache(rig, name, f"{number}.db")}).invoke

    return Fleet(name + note, start)


def _litellm(rig, model, number):
    completion = litellm_peer.completion(rig, "Redis")
    return lambda history: AIMessage(
        completion(litellm_peer.as_dicts(history)).choices[0].message.content
    )


def cases():
    yield _ours(CACHED, "Redis", "GCS")
    yield _ours(CACHED, "Redis")
    yield _ours(GLOBAL, "Redis")
    yield _ours(CACHED)
    yield _peer("RedisCache")
    yield _peer("SQLiteCache", ", a lasting file for each instance")
    yield _peer("InMemoryCache")
    if litellm_peer.INSTALLED:
        yield Fleet("LiteLLM, Redis", _litellm)
