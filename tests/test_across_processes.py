"""The real clients pay once, and each tier then serves a new process."""

from support.processes import in_new_process, result_of, start
from support.provider import Reply
from support.waiters import until_waiting_in


def ask_both(url, configurations, gate=None):
    from langchain_core.globals import set_llm_cache
    from llama_index.core.llms import ChatMessage

    from langchain_tiered_cache import TieredCache
    from llamaindex_tiered_cache import cached
    from support.models import chat_model, index_llm
    from support.waiters import watching

    seen = []
    for keywords in configurations:
        cache = TieredCache(**keywords)
        set_llm_cache(cache)
        for _ in range(2):
            with watching(gate):
                one = chat_model(url).invoke("q")
                two = cached(index_llm(url), cache).chat([ChatMessage("q")])
            markers = (
                one.response_metadata.get("tiered_cache"),
                two.additional_kwargs.get("tiered_cache"),
            )
            seen.append([one.text, two.message.content, *(m and m["tier"] for m in markers)])
    return seen


def test_one_payment_then_each_of_the_four_tiers(provider, places):
    [paid, _] = in_new_process(ask_both, provider.url, [places], PYTHONHASHSEED="1")
    alone = [{name: place} for name, place in places.items()]
    served = in_new_process(ask_both, provider.url, alone, PYTHONHASHSEED="2")
    tiers = ["disk", "memory", "redis", "memory", "gcs", "memory"]
    assert served == [[*paid[:2], tier, tier] for tier in tiers]
    assert provider.calls == 2


def test_processes_that_start_together_pay_once(provider, redis, tmp_path):
    holds, gate = [provider.hold(), provider.hold()], str(tmp_path)
    processes = [start(ask_both, provider.url, [{"redis": redis.url}], gate) for _ in range(3)]
    for number, go in enumerate(holds, 1):
        until_waiting_in(gate, 2 * number)
        go.set()
    assert len({tuple(result_of(process)[0][:2]) for process in processes}) == 1
    assert provider.calls == 2


def run_agents(url, disk):
    import asyncio

    from langchain.agents import create_agent
    from langchain_core.globals import set_llm_cache
    from llama_index.core.agent.workflow import FunctionAgent

    import langchain_tiered_cache
    import llamaindex_tiered_cache
    from support.models import chat_model, index_llm

    def weather(city: str) -> str:
        """Look up the weather."""
        return f"It is sunny in {city}."

    async def index_agent():
        llm = llamaindex_tiered_cache.cached(index_llm(url), cache)
        return str(await FunctionAgent(tools=[weather], llm=llm).run("Weather?"))

    cache = langchain_tiered_cache.TieredCache(disk=disk)
    set_llm_cache(cache)
    hooked = create_agent(chat_model(url), [weather]).invoke({"messages": "Weather?"})
    agent = create_agent(langchain_tiered_cache.cached(chat_model(url), cache), [weather])
    wrapped = asyncio.run(agent.ainvoke({"messages": "And now?"}))
    return [hooked["messages"][-1].text, wrapped["messages"][-1].text, asyncio.run(index_agent())]


def test_three_step_agents_are_free_the_second_time(provider, disk):
    def three_steps(body):
        results = sum(message["role"] == "tool" for message in body["messages"])
        return Reply(tool=("weather", {"city": f"city {results}"})) if results < 2 else Reply()

    provider.rule = three_steps
    first = in_new_process(run_agents, provider.url, disk)
    assert provider.calls == 9
    assert in_new_process(run_agents, provider.url, disk) == first
    assert provider.calls == 9
