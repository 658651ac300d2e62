"""Equal cold requests make one call, and a failed leader holds nobody up."""

import asyncio

import pytest
from llama_index.core.llms import ChatMessage

from llamaindex_tiered_cache import cached
from support.models import index_llm
from support.redis_server import until
from tiered_cache._engine import flights

QUESTION = [ChatMessage("q")]
FIRST = "This is answer number 1 of the provider."


@pytest.fixture
def llm(provider, cache):
    return cached(index_llm(provider.url), cache)


def test_threads(llm, provider, pool, waiters):
    go = provider.hold()
    asked = [pool.submit(llm.complete, "q") for _ in range(50)]
    waiters.reach(49)
    go.set()
    assert ({future.result().text for future in asked}, provider.calls) == ({FIRST}, 1)


@pytest.mark.parametrize("streamed", [False, True])
async def test_tasks(llm, provider, waiters, streamed):
    async def ask():
        if streamed:
            return "".join([chunk.delta async for chunk in await llm.astream_chat(QUESTION)])
        return (await llm.achat(QUESTION)).message.content

    go = provider.hold()
    asked = asyncio.gather(*(ask() for _ in range(50)))
    await waiters.areach(49)
    go.set()
    assert (set(await asked), provider.calls) == ({FIRST}, 1)


async def test_a_cancelled_leader_frees_its_waiters(llm, provider, waiters):
    provider.hold()
    leader = asyncio.create_task(llm.achat(QUESTION))
    await asyncio.to_thread(until, lambda: provider.calls)
    follower = asyncio.create_task(llm.achat(QUESTION))
    await waiters.areach(1)
    leader.cancel()
    assert "number 2" in (await follower).message.content


@pytest.mark.parametrize(("finished", "answer"), [(True, "number 1"), (False, "number 2")])
def test_a_waiter_follows_a_stream_until_it_is_finished_or_closed(
    llm, pool, waiters, monkeypatch, finished, answer
):
    monkeypatch.setattr(flights, "_STALL_SECONDS", 1000)
    chunks = llm.stream_chat(QUESTION)
    next(chunks)
    follower = pool.submit(llm.chat, QUESTION)
    waiters.reach(1)
    list(chunks) if finished else chunks.close()
    assert answer in follower.result(30).message.content
