"""Equal cold requests make one call, and a failed leader holds nobody up."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from support.models import chat_model, legacy_llm
from support.provider import Reply
from support.redis_server import until

each_kind = pytest.mark.parametrize("build", [chat_model, legacy_llm])


def text_of(reply):
    return getattr(reply, "text", reply)


@each_kind
def test_threads(build, provider, attach):
    model, provider.delay = attach(build(provider.url)), 0.3
    with ThreadPoolExecutor(50) as pool:
        assert len({text_of(reply) for reply in pool.map(model.invoke, ["q"] * 50)}) == 1
    assert provider.calls == 1


@each_kind
async def test_tasks(build, provider, attach):
    model, provider.delay = attach(build(provider.url)), 0.2
    replies = await asyncio.gather(*(model.ainvoke("q") for _ in range(50)))
    assert len(set(map(text_of, replies))) == provider.calls == 1


async def test_streams(provider, attach):
    model, provider.delay = attach(chat_model(provider.url)), 0.2

    async def read():
        return "".join([chunk.text async for chunk in model.astream("q")])

    assert len(set(await asyncio.gather(*(read() for _ in range(20))))) == provider.calls == 1


@each_kind
def test_a_failed_leader_frees_its_waiters(build, provider, attach):
    model, provider.delay = attach(build(provider.url)), 0.3
    provider.script.append(Reply(status=500))
    with ThreadPoolExecutor(10) as pool:
        errors = [call.exception() for call in [pool.submit(model.invoke, "q") for _ in range(10)]]
    assert [isinstance(error, openai.APIError) for error in errors if error] == [True]
    assert provider.calls == 2


@each_kind
async def test_a_cancelled_leader_frees_its_waiters(build, provider, attach):
    model, provider.delay = attach(build(provider.url)), 0.5
    leader = asyncio.create_task(model.ainvoke("q"))
    await asyncio.to_thread(until, lambda: provider.calls)
    follower = asyncio.create_task(model.ainvoke("q"))
    await asyncio.sleep(0.05)
    leader.cancel()
    assert "number 2" in text_of(await follower)


async def test_a_blocking_call_on_the_leaders_loop(provider, attach):
    model, provider.delay = attach(chat_model(provider.url)), 0.2
    leader = asyncio.create_task(model.ainvoke("q"))
    await asyncio.to_thread(until, lambda: provider.calls)
    assert model.invoke("q").text
    assert (await leader).text


def test_legacy_batches_wait_neither_for_themselves_nor_for_each_other(provider, attach):
    llm, barrier = attach(legacy_llm(provider.url)), threading.Barrier(2)
    prompts = [str(number) for number in range(10)] * 2

    def batch(prompts):
        barrier.wait()
        return llm.batch(prompts)

    with ThreadPoolExecutor() as pool:
        assert [len(replies) for replies in pool.map(batch, [prompts, prompts[::-1]])] == [20, 20]
