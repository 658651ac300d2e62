"""Retries and samples behave as they do without a cache."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import HumanMessage
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy
from pydantic import BaseModel

from langchain_tiered_cache import cached
from support.models import chat_model, legacy_llm
from support.provider import Reply
from tiered_cache import options

AT_ONCE = {"wait_exponential_jitter": False}
GOOD = '{"name": "Oslo"}'


class City(BaseModel):
    name: str


def check(reply):
    if "Oslo" not in reply.text:
        raise ValueError("It names no city.")
    return reply.text


def with_retry(model, cache):
    return (model | check).with_retry(**AT_ONCE), "q"


def around_a_cached_chain(model, cache):
    chain = cached(RunnableLambda(str.strip) | model, cache, name="n", ttl=60)
    return (chain | check).with_retry(**AT_ONCE), "q"


def with_a_policy(model, cache):
    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError)

    def node(state):
        return {"messages": check(model.invoke(state["messages"]))}

    graph = StateGraph(MessagesState).add_node(node, retry_policy=policy)
    return graph.add_edge(START, "node").compile(), {"messages": "q"}


def with_middleware(model, cache):
    from langchain.agents.middleware import ModelRetryMiddleware  # newer than LangChain 1.0

    retry = ModelRetryMiddleware(initial_delay=0, jitter=False, on_failure="error")
    agent = create_agent(model, middleware=[retry], response_format=ProviderStrategy(City))
    return agent, {"messages": "q"}


@pytest.mark.parametrize(
    "build", [with_retry, around_a_cached_chain, with_a_policy, with_middleware]
)
def test_a_retry_reaches_the_model_and_the_run_replays(build, provider, attach, ask, cache):
    provider.script += [Reply("{}"), Reply(GOOD)]
    runnable, input = build(attach(chat_model(provider.url, temperature=0)), cache)
    assert "Oslo" in str(ask(runnable, input))
    assert "Oslo" in str(ask(runnable, input, {"metadata": {"cache_mode": "only"}}))
    assert provider.calls == 2


def test_a_run_whose_every_try_failed_starts_afresh(provider, attach, ask, cache):
    provider.script += [Reply("Bad"), Reply("Worse"), Reply("Worst"), Reply(GOOD)]
    runnable, input = with_retry(attach(chat_model(provider.url)), cache)
    with pytest.raises(ValueError, match="no city"):
        ask(runnable, input)
    assert ask(runnable, input) == GOOD


def test_a_retry_has_another_answer_even_if_the_first_was_stored_before(provider, attach, cache):
    provider.script += [Reply("{}"), Reply(GOOD)]
    model = attach(chat_model(provider.url))
    cached(RunnableLambda(str.strip) | model, cache, name="n", ttl=60).invoke("q")
    runnable, input = around_a_cached_chain(model, cache)
    assert (runnable.invoke(input), provider.calls) == (GOOD, 2)


@pytest.mark.parametrize("how", ["invoke", "stream"])
def test_votes_within_a_run(how, provider, attach, ask):
    model = attach(chat_model(provider.url)) | StrOutputParser()
    ask_once = model.invoke if how == "invoke" else lambda q: "".join(model.stream(q))
    votes = RunnableLambda(lambda question: [ask_once(question) for _ in range(3)])
    first = ask(votes, "q")
    assert (len(set(first)), ask(votes, "q"), provider.calls) == (3, first, 3)
    assert model.invoke("q") == first[0]


def texts(replies):
    return [getattr(reply, "text", reply) for reply in replies]


BATCHES = {
    "model": lambda model: model,
    "bound": lambda model: model.bind(top_p=0.5),
    "chain": lambda model: (
        (lambda q: {"q": q}) | ChatPromptTemplate.from_template("{q}") | model | StrOutputParser()
    ),
}


@pytest.mark.parametrize("dressing", BATCHES)
@pytest.mark.parametrize("build", [chat_model, legacy_llm])
@pytest.mark.parametrize("method", ["batch", "abatch"])
def test_equal_prompts_in_a_batch(method, build, dressing, provider, attach, run):
    runnable = BATCHES[dressing](attach(build(provider.url, temperature=0.8)))

    def batch():
        replies = getattr(runnable, method)(["q"] * 5)
        return texts(run(replies) if method == "abatch" else replies)

    first, calls = batch(), provider.calls
    assert (len(set(first)), batch(), provider.calls) == (5, first, calls)


def test_other_sorts_of_batch(provider, attach):
    model = attach(chat_model(provider.url))
    step = RunnableLambda(lambda question: model.invoke(question).text)
    for _ in range(2):
        assert len(set(step.batch(["a"] * 3))) == 3
        assert len({g.text for [g] in model.generate([[HumanMessage("b")]] * 3).generations}) == 3
        assert len({reply.text for _, reply in model.batch_as_completed(["c"] * 3)}) == 3
    assert provider.calls == 9


@pytest.mark.parametrize("settings", [{"temperature": 0}, {"seed": 1}])
def test_a_deterministic_batch_makes_one_call(settings, provider, attach):
    assert len(set(texts(attach(chat_model(provider.url, **settings)).batch(["q"] * 5)))) == 1
    assert provider.calls == 1


def test_a_replay_erases_nothing(provider, attach, ask):
    model = attach(chat_model(provider.url))
    paid = model.invoke("q").text
    with options(mode="only"), pytest.raises(OutputParserException):
        (model | JsonOutputParser()).invoke("q")
    assert model.invoke("q").text == paid


@pytest.mark.parametrize(
    ("later", "calls"),
    [
        (StrOutputParser() | json.loads, 2),
        (StrOutputParser() | (lambda _: json.loads("{a broken file")), 1),
        (StrOutputParser() | len | (lambda _: int("unrelated")), 1),
    ],
)
def test_only_the_step_that_consumed_a_reply_erases_it(later, calls, provider, attach, ask):
    model = attach(chat_model(provider.url))
    with pytest.raises(ValueError):
        ask(model | later, "q")
    model.invoke("q")
    assert provider.calls == calls


def test_a_tenant_in_metadata_that_is_lost_before_any_cache_sees_it(provider, attach):
    model = attach(chat_model(provider.url))

    def in_pool(question):
        with ThreadPoolExecutor() as pool:
            return pool.submit(model.invoke, question).result().text

    configs = [{"metadata": {"cache_tenant": tenant}} for tenant in "ab"]
    assert len({RunnableLambda(in_pool).invoke("q", config) for config in configs}) == 2
