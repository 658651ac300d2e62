"""Equal cold requests make one call, and no waiter is left behind."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from support import processes
from support.doubles import Clock, HeldModel, Model, patient, stored
from support.redis_server import until
from tiered_cache import Cache, Resilience
from tiered_cache._engine import coalescing, flights, leases


def leases_in(redis):
    return redis.client.keys("tiered-cache/*/lease/*")


@pytest.mark.parametrize("tiers", ["", "disk", "redis gcs"])
def test_fifty_threads_make_one_call(instance, pool, waiters, tiers):
    cache, model = instance(tiers), HeldModel()
    asked = [pool.submit(cache.get_or_compute, "q", model) for _ in range(50)]
    waiters.reach(49)
    model.go.set()
    assert {future.result() for future in asked} == {"answer 1"}
    assert (cache.stats().misses, cache.stats().hits) == (1, 49)


@pytest.mark.parametrize("tiers", ["", "disk", "redis gcs"])
async def test_fifty_tasks_make_one_call_and_each_gets_its_own_copy(
    instance, model, waiters, tiers
):
    async def compute():
        await waiters.areach(49)
        return [model()]

    cache = instance(tiers)
    replies = await asyncio.gather(*(cache.aget_or_compute("q", compute) for _ in range(50)))
    assert replies == [["answer 1"]] * 50
    assert cache.stats().coalesced == 49
    assert len(set(map(id, replies))) == 50


def ask_with_the_others(places, gate):
    import os
    from concurrent.futures import ThreadPoolExecutor

    from support.doubles import patient
    from support.waiters import until_waiting_in, watching
    from tiered_cache import Cache

    def compute():
        until_waiting_in(gate, 49)
        return os.urandom(8).hex()

    cache = Cache(**patient(**places))
    with watching(gate), ThreadPoolExecutor(10) as pool:
        return list(pool.map(lambda _: cache.get_or_compute("q", compute), range(10)))


@pytest.mark.parametrize("place", ["disk", "redis"])
def test_fifty_requests_from_five_new_processes_make_one_call(places, tmp_path_factory, place):
    gate = str(tmp_path_factory.mktemp("gate"))
    started = [processes.start(ask_with_the_others, {place: places[place]}, gate) for _ in range(5)]
    assert len({answer for process in started for answer in processes.result_of(process)}) == 1


def test_other_requests_and_other_tenants_do_not_wait(instance, pool, waiters):
    cache, model = instance("redis"), HeldModel()
    held = pool.submit(cache.get_or_compute, "q", model, tenant="a")
    model.started.wait()
    assert cache.get_or_compute("q", model, tenant="b") == "answer 2"
    assert cache.get_or_compute("other", model, tenant="a") == "answer 3"
    model.go.set()
    assert (held.result(), waiters.total) == ("answer 1", 0)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_failed_leader_is_replaced_by_one_waiter(
    instance, pool, redis, waiters, monkeypatch, elsewhere
):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1000)  # it must be released, not run out
    cache, model = instance("redis"), HeldModel(OSError("down"))
    leader = pool.submit((instance("redis") if elsewhere else cache).get_or_compute, "q", model)
    model.started.wait()
    asked = [pool.submit(cache.get_or_compute, "q", model) for _ in range(10)]
    waiters.reach(10)
    model.go.set()
    assert isinstance(leader.exception(), OSError)
    assert {future.result(30) for future in asked} == {"answer 2"}
    until(lambda: not leases_in(redis))


async def test_when_every_leader_fails_the_rest_do_not_queue(cache, waiters):
    running, at_once, all_called = set(), [], asyncio.Event()
    waits = [19, 19 + 18]  # all wait for the first leader, and the rest for the second

    async def failing():
        running.add(asyncio.current_task())
        at_once.append(len(running))
        if len(at_once) == 20:
            all_called.set()
        if waits:
            total = waits.pop(0)
            await asyncio.to_thread(until, lambda: waiters.total == total)
        else:
            await asyncio.wait_for(all_called.wait(), 30)
        running.remove(asyncio.current_task())
        raise OSError

    asked = (cache.aget_or_compute("q", failing) for _ in range(20))
    assert set(map(type, await asyncio.gather(*asked, return_exceptions=True))) == {OSError}
    assert at_once == [1, 1, *range(1, 19)]


@pytest.mark.parametrize(("cancelled", "answer"), [(0, "answer 2"), (1, "answer 1")])
async def test_cancelling_the_leader_or_a_waiter_leaves_the_rest(
    instance, model, waiters, cancelled, answer
):
    cache, started, go = instance("redis"), asyncio.Event(), asyncio.Event()

    async def compute():
        reply = model()
        started.set()
        await go.wait()
        return reply

    tasks = [asyncio.create_task(cache.aget_or_compute("q", compute))]
    await started.wait()
    tasks += [asyncio.create_task(cache.aget_or_compute("q", compute)) for _ in range(5)]
    await waiters.areach(5)
    tasks.pop(cancelled).cancel()
    go.set()
    assert await asyncio.gather(*tasks) == [answer] * 5


def lead_for_ever(url):
    import time

    from support.doubles import patient
    from tiered_cache import Cache

    Cache(**patient(redis=url)).get_or_compute("q", lambda: time.sleep(100))


def test_a_killed_leader_is_replaced(redis, pool, model, waiters):
    with processes.start(lead_for_ever, redis.url) as leader:
        try:
            until(lambda: leases_in(redis), 60)
            waiter = pool.submit(Cache(**patient(redis=redis.url)).get_or_compute, "q", model)
            waiters.reach(1)
        finally:
            leader.kill()
    assert waiter.result(30) == "answer 1"


def test_a_call_that_outlasts_its_lease_keeps_it(instance, pool, redis, waiters):
    model = HeldModel()
    leader = pool.submit(instance("redis").get_or_compute, "q", model)
    model.started.wait()
    [lease] = leases_in(redis)
    token = redis.client.get(lease)
    # Redis ends a lease by its own clock, so a younger key shows when this one would have ended.
    redis.client.set("never renewed", "", px=int(1000 * leases.LEASE_SECONDS))
    waiter = pool.submit(instance("redis").get_or_compute, "q", model)
    waiters.reach(1)
    until(lambda: not redis.client.exists("never renewed"))
    assert (redis.client.get(lease), len(waiters)) == (token, 1)
    model.go.set()
    assert leader.result() == waiter.result() == "answer 1"


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_wait_is_bounded(instance, pool, waiters, monkeypatch, elsewhere):
    monotonic = Clock()  # the cache's own clock stands still throughout
    for module in (coalescing, flights):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=monotonic))
    cache, model = instance("redis", resilience=Resilience(max_wait=100)), HeldModel()
    pool.submit((instance("redis") if elsewhere else cache).get_or_compute, "q", model)
    model.started.wait()
    waiter = pool.submit(cache.get_or_compute, "q", model)
    waiters.reach(1)
    monotonic.advance(101)
    assert waiter.result(30) == "answer 2"
    model.go.set()


@pytest.mark.parametrize("elsewhere", [False, True])
def test_with_no_wait_allowed_each_request_calls(instance, pool, waiters, elsewhere):
    cache, model = instance("redis", resilience=Resilience(max_wait=0)), HeldModel()
    pool.submit((instance("redis") if elsewhere else cache).get_or_compute, "q", model)
    model.started.wait()
    assert (cache.get_or_compute("q", model), waiters.total) == ("answer 2", 0)
    model.go.set()


def test_waiters_go_ahead_when_redis_dies_under_the_lease(instance, pool, redis, waiters):
    cache, model = instance("redis"), HeldModel()
    pool.submit(instance("redis").get_or_compute, "q", model)
    model.started.wait()
    waiter = pool.submit(cache.get_or_compute, "q", model)
    waiters.reach(1)
    redis.kill()
    assert waiter.result(30) == "answer 2"
    model.go.set()


@pytest.mark.parametrize("second_cache", [False, True])
async def test_a_blocking_call_does_not_wait_for_a_task_on_its_own_loop(
    instance, waiters, second_cache
):
    cache, started, go = instance("redis"), asyncio.Event(), asyncio.Event()

    async def compute():
        started.set()
        return await go.wait()

    task = asyncio.create_task(cache.aget_or_compute("q", compute))
    await started.wait()
    in_the_cell = instance("redis") if second_cache else cache
    assert in_the_cell.get_or_compute("q", Model()) == "answer 1"
    go.set()
    assert await task is True
    assert waiters.total == 0


@pytest.mark.parametrize("second_cache", [False, True])
def test_a_request_does_not_wait_for_itself(instance, model, waiters, second_cache):
    outer = instance("redis")
    inner = instance("redis") if second_cache else outer
    assert outer.get_or_compute("q", lambda: inner.get_or_compute("q", model)) == "answer 1"
    assert waiters.total == 0


def test_a_leader_on_a_loop_that_has_stopped_is_replaced(cache, pool, model, waiters):
    loop = asyncio.new_event_loop()
    task = loop.create_task(cache.aget_or_compute("q", lambda: asyncio.sleep(1000)))
    loop.run_until_complete(asyncio.sleep(0))
    assert pool.submit(cache.get_or_compute, "q", model).result(30) == "answer 1"
    assert waiters.total == 1
    task.cancel()
    loop.run_until_complete(asyncio.wait([task]))
    loop.close()


def test_a_waiter_is_not_served_what_was_invalidated_during_its_wait(cache, pool, waiters):
    model = HeldModel()
    pool.submit(cache.get_or_compute, "q", model)
    model.started.wait()
    cache.invalidate(tag="prices")
    waiter = pool.submit(cache.get_or_compute, "q", model, tags="prices")
    waiters.reach(1)
    model.go.set()
    assert waiter.result() == "answer 2"


async def test_a_caller_cancelled_during_the_write_loses_no_answer(instance, gcs):
    cache, answered = instance("gcs"), threading.Event()

    def compute():
        gcs.freeze()
        answered.set()
        return "paid for"

    task = asyncio.create_task(cache.aget_or_compute("q", compute))
    await asyncio.to_thread(answered.wait)
    task.cancel()
    await asyncio.wait([task])
    gcs.thaw()
    other = instance("gcs")
    assert until(lambda: stored(other, "q")) == "paid for"
