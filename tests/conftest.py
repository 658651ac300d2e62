import asyncio
import functools
import gc
import inspect
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import support  # noqa: F401  (cuts off the network)
from support.doubles import Clock, Model, patient
from support.gcs import GCS
from support.provider import Provider
from support.redis_server import RedisServer
from support.waiters import watching
from tiered_cache import Cache, CacheMiss
from tiered_cache.semantic._local_model import local_model

SLOW_FIXTURES = {"start_redis", "gcs", "emulator", "embedding_model"}
STARTS_A_PROCESS = {"in_new_process", "processes", "result_of", "run_example", "subprocess"}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from scanning all that the frameworks import, again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def names_in(code):
    return set(code.co_names).union(*map(names_in, filter(inspect.iscode, code.co_consts)))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as slow each test that takes a slow fixture, or names a way to start a process."""
    for item in items:
        names = names_in(inspect.unwrap(item.function).__code__)
        if SLOW_FIXTURES.intersection(item.fixturenames) or STARTS_A_PROCESS.intersection(names):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With TIERED_CACHE_TEST_NO_SKIPS set, only an opt-in test may be skipped."""
    report = yield
    strict = os.environ.get("TIERED_CACHE_TEST_NO_SKIPS") and not item.get_closest_marker("opt_in")
    if strict and report.skipped:
        report.outcome, report.longrepr = "failed", f"A skip is not allowed: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def no_global_cache():
    yield
    if module := sys.modules.get("langchain_core.globals"):
        module.set_llm_cache(None)


@pytest.fixture
def start_redis():
    servers = []

    def start(*settings, program="redis-server", **keywords):
        if not shutil.which(program):
            pytest.skip(f"{program} is not on PATH")
        servers.append(RedisServer(*settings, program=program, **keywords))
        return servers[-1]

    yield start
    for server in servers:
        server.__exit__()


@pytest.fixture
def redis(start_redis):
    return start_redis()


@pytest.fixture
def gcs(monkeypatch):
    with GCS() as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server


@pytest.fixture
def provider():
    with Provider() as server:
        yield server


@pytest.fixture
def disk(tmp_path):
    return str(tmp_path / "cache.db")


@pytest.fixture
def places(disk, redis, gcs):
    """The keywords for all four tiers."""
    return {"disk": disk, "redis": redis.url, "gcs": "gs://answers/llm"}


@pytest.fixture
def fleet(redis, gcs):
    return {"redis": redis.url, "gcs": "gs://answers/llm"}


@pytest.fixture
def instance(places, clock):
    """Makes one more instance of an application, on the tiers that are named."""
    made = []

    def make(names="disk redis gcs", **keywords):
        chosen = patient(**{name: places[name] for name in names.split()})
        made.append(Cache(**chosen | {"clock": clock} | keywords))
        return made[-1]

    yield make
    for cache in made:
        cache.close()


@pytest.fixture
def cache():
    return Cache()


@functools.cache
def _model_is_here():
    try:
        return bool(local_model.load())
    except Exception:
        return False


@pytest.fixture
def embedding_model():
    if not _model_is_here():
        pytest.skip("the embedding model is absent: run `python -m tiered_cache.semantic`")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def served():
    """Returns the stored answer, or None, and never computes one."""

    def look(cache, request, **options):
        try:
            return cache.get_or_compute(request, pytest.fail, mode="only", **options)
        except CacheMiss:
            return None

    return look


@pytest.fixture
def waiters():
    """The requests that are waiting for an equal one."""
    with watching() as seen:
        yield seen


@pytest.fixture
def pool():
    with ThreadPoolExecutor(50) as threads:
        yield threads


@pytest.fixture(params=["sync", "async"])
def is_async(request):
    return request.param == "async"


@pytest.fixture
def call(is_async):
    """Calls a method of either framework, or its async twin. A stream is read into a list."""

    async def awaited(method, args, kwargs):
        result = method(*args, **kwargs)
        result = result if hasattr(result, "__aiter__") else await result
        return [chunk async for chunk in result] if hasattr(result, "__aiter__") else result

    def call(thing, method, *args, **kwargs):
        if is_async:
            return runner.run(awaited(getattr(thing, f"a{method}"), args, kwargs))
        result = getattr(thing, method)(*args, **kwargs)
        return list(result) if method.startswith("stream") else result

    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    yield call
    runner.close()
