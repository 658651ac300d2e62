"""Equal cold requests make one call, and a failed leader holds nobody up."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from support.models import chat_model, legacy_llm
from support.redis_server import until
from tiered_cache._engine import flights

each_kind = pytest.mark.parametrize("build", [chat_model, legacy_llm])


def text_of(reply):
    return getattr(reply, "text", reply)


@each_kind
def test_threads(build, provider, attach, pool, waiters):
    model, go = attach(build(provider.url)), provider.hold()
    asked = [pool.submit(model.invoke, "q") for _ in range(50)]
    waiters.reach(49)
    go.set()
    assert len({text_of(future.result()) for future in asked}) == provider.calls == 1


@each_kind
async def test_tasks(build, provider, attach, waiters):
    model, go = attach(build(provider.url)), provider.hold()
    asked = asyncio.gather(*(model.ainvoke("q") for _ in range(50)))
    await waiters.areach(49)
    go.set()
    assert len(set(map(text_of, await asked))) == provider.calls == 1


async def test_streams(provider, attach, waiters):
    model, go = attach(chat_model(provider.url)), provider.hold()

    async def read():
        return "".join([chunk.text async for chunk in model.astream("q")])

    asked = asyncio.gather(*(read() for _ in range(20)))
    await waiters.areach(19)
    go.set()
    assert len(set(await asked)) == provider.calls == 1


@pytest.mark.parametrize(
    ("fate", "answer"), [("finished", "number 1"), ("closed", "number 2"), ("hanging", "number 2")]
)
def test_a_waiter_follows_a_stream_only_while_it_is_read(
    provider, attach, pool, waiters, monkeypatch, fate, answer
):
    monkeypatch.setattr(flights, "_STALL_SECONDS", 1000)
    model = attach(chat_model(provider.url))
    chunks = model.stream("q")
    next(chunks)
    follower = pool.submit(model.invoke, "q")
    waiters.reach(1)
    if fate == "finished":
        list(chunks)
    elif fate == "closed":
        chunks.close()
    else:
        monkeypatch.setattr(flights, "_STALL_SECONDS", 0)
    assert answer in follower.result(30).text


@each_kind
def test_a_failed_leader_frees_its_waiters(build, provider, attach, pool, waiters):
    model, go = attach(build(provider.url)), provider.hold(status=500)
    asked = [pool.submit(model.invoke, "q") for _ in range(10)]
    waiters.reach(9)
    go.set()
    errors = [future.exception() for future in asked]
    assert [isinstance(error, openai.APIError) for error in errors if error] == [True]
    assert provider.calls == 2


@each_kind
async def test_a_cancelled_leader_frees_its_waiters(build, provider, attach, waiters):
    model = attach(build(provider.url))
    provider.hold()
    leader = asyncio.create_task(model.ainvoke("q"))
    await asyncio.to_thread(until, lambda: provider.calls)
    follower = asyncio.create_task(model.ainvoke("q"))
    await waiters.areach(1)
    leader.cancel()
    assert "number 2" in text_of(await follower)


async def test_a_blocking_call_on_the_leaders_loop(provider, attach, waiters):
    model, go = attach(chat_model(provider.url)), provider.hold()
    leader = asyncio.create_task(model.ainvoke("q"))
    await asyncio.to_thread(until, lambda: provider.calls)
    assert "number 2" in model.invoke("q").text
    go.set()
    assert "number 1" in (await leader).text
    assert waiters.total == 0


def test_legacy_batches_wait_neither_for_themselves_nor_for_each_other(provider, attach):
    llm, barrier = attach(legacy_llm(provider.url)), threading.Barrier(2)
    prompts = [str(number) for number in range(10)] * 2

    def batch(prompts):
        barrier.wait()
        return llm.batch(prompts)

    with ThreadPoolExecutor() as pool:
        assert [len(replies) for replies in pool.map(batch, [prompts, prompts[::-1]])] == [20, 20]
