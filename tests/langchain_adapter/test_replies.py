"""A hit is the reply, and the cached model is still the model."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.callbacks import BaseCallbackHandler, UsageMetadataCallbackHandler
from langchain_core.globals import set_llm_cache
from langchain_core.language_models import BaseChatModel, FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.rate_limiters import BaseRateLimiter
from langchain_core.runnables import ConfigurableField
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from langchain_tiered_cache import TieredCache, cached, explain
from support.models import LEGACY, chat_model, legacy_llm
from support.provider import Reply
from tiered_cache import Cache, RedisTier, Resilience


class Tokens(BaseCallbackHandler):
    def __init__(self):
        self.text = ""

    def on_llm_new_token(self, token, **kwargs):
        self.text += token


def test_candidates_and_logprobs_come_back_from_redis(provider, redis, attach):
    def generate():
        model = chat_model(provider.url, n=6, logprobs=True)
        [generations] = (
            attach(model, Cache(tiers=[RedisTier(redis.url)]))
            .generate([[HumanMessage("q")]])
            .generations
        )
        return [
            (g.text, g.generation_info, g.message.response_metadata["logprobs"])
            for g in generations
        ]

    first = generate()
    assert len({text for text, *_ in first}) == 6
    assert generate() == first
    assert provider.calls == 1


class Private(BaseModel):
    number: int


class Attaching(BaseChatModel):
    _llm_type = "attaching"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        extra = {"bytes": b"\0\xff", "tuple": (1, 2), "object": Private(number=1)}[messages[0].text]
        message = AIMessage("reply", additional_kwargs={"extra": extra})
        return ChatResult(generations=[ChatGeneration(message=message)])


@pytest.mark.parametrize(("kind", "hits"), [("bytes", 1), ("tuple", 1), ("object", 1)])
def test_a_reply_comes_back_equal_or_not_at_all(kind, hits, attach, cache):
    model = attach(Attaching())
    assert model.invoke(kind).additional_kwargs == model.invoke(kind).additional_kwargs
    assert cache.stats().hits == hits


def test_changing_a_reply_does_not_change_the_next(provider, attach, ask):
    model = attach(chat_model(provider.url))
    for _ in range(3):
        reply = ask(model, "q")
        assert (reply.text, reply.response_metadata.get("x")) == (
            "This is answer number 1 of the provider.",
            None,
        )
        reply.content, reply.response_metadata["x"] = "changed", 1


def test_changing_a_live_chunk_does_not_change_what_is_stored(provider, attach):
    model = attach(chat_model(provider.url))
    for chunk in model.stream("q"):
        chunk.content = "changed"
    assert model.invoke("q").text == "This is answer number 1 of the provider."


def test_a_checkpointed_graph_keeps_every_reply(provider, attach, ask):
    model = attach(chat_model(provider.url))
    builder = StateGraph(MessagesState)
    builder.add_node("reply", lambda state: {"messages": model.invoke(state["messages"][-1].text)})
    graph = builder.add_edge(START, "reply").compile(checkpointer=InMemorySaver())
    for text in ("hi", "other", "hi"):
        state = ask(graph, {"messages": text}, {"configurable": {"thread_id": "1"}})
    assert [message.type for message in state["messages"]] == ["human", "ai"] * 3
    assert provider.calls == 2


def test_a_chat_that_feeds_replies_back(provider, attach, ask):
    model = attach(chat_model(provider.url))
    for _ in range(2):
        history = []
        for text in ("one", "two", "three"):
            history.append(HumanMessage(text))
            history.append(ask(model, history))
        assert provider.calls == 3


@pytest.mark.parametrize("build", [chat_model, legacy_llm])
@pytest.mark.parametrize("parsers", [JsonOutputParser(), StrOutputParser() | JsonOutputParser()])
def test_a_reply_that_a_parser_rejects_is_not_kept(build, parsers, provider, attach, ask, disk):
    provider.script += [Reply("not json"), Reply('{"ok": 1}')]
    model = attach(build(provider.url), Cache(disk=disk))
    chain = (model | parsers).with_retry(wait_exponential_jitter=False)
    assert ask(chain, "q") == ask(chain, "q") == {"ok": 1}
    assert provider.calls == 2


def test_a_stored_reply_that_a_parser_rejects_is_dropped(provider, attach):
    provider.script += [Reply("not json"), Reply('{"ok": 1}')]
    model = attach(chat_model(provider.url))
    model.invoke("q")
    assert (model | JsonOutputParser()).with_retry(wait_exponential_jitter=False).invoke("q") == {
        "ok": 1
    }


def test_another_error_in_the_chain_keeps_the_reply(provider, attach):
    model = attach(chat_model(provider.url))
    with pytest.raises(ZeroDivisionError):
        (model | (lambda _: 1 / 0)).invoke("q")
    model.invoke("q")
    assert provider.calls == 1


def test_tokens_are_counted_once(provider, attach, ask):
    model, usage = attach(chat_model(provider.url)), UsageMetadataCallbackHandler()
    for _ in range(3):
        ask(model, "q", {"callbacks": [usage]})
    assert usage.usage_metadata["gpt-4o-mini"]["total_tokens"] == 18


@pytest.mark.parametrize(
    ("build", "how"), [(chat_model, "invoke"), (chat_model, "stream"), (legacy_llm, "stream")]
)
def test_token_callbacks_on_a_hit(build, how, provider, ask, attach):
    model = attach(build(provider.url, streaming=True))
    for _ in range(2):
        tokens = Tokens()
        (ask if how == "invoke" else ask.chunks)(model, "q", {"callbacks": [tokens]})
        assert tokens.text == "This is answer number 1 of the provider."


async def test_stream_events_on_a_hit(provider, attach):
    chain = attach(chat_model(provider.url)) | StrOutputParser()
    for _ in range(2):
        events = [event async for event in chain.astream_events("q")]
        chunks = [e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream"]
        assert "".join(chunks) == "This is answer number 1 of the provider."


def test_content_block_events_on_a_hit(provider, attach):
    model = attach(chat_model(provider.url))
    texts = ["".join(model.stream_events("q", version="v3").text) for _ in range(2)]
    assert texts == ["This is answer number 1 of the provider."] * 2


def test_langgraph_streams_messages_on_a_hit(provider, attach):
    model, builder = attach(chat_model(provider.url)), StateGraph(MessagesState)
    builder.add_node("reply", lambda state: {"messages": model.invoke(state["messages"])})
    graph = builder.add_edge(START, "reply").compile()
    for _ in range(2):
        chunks = [
            chunk.text for chunk, _ in graph.stream({"messages": "q"}, stream_mode="messages")
        ]
        assert len(chunks) > 2
        assert "".join(chunks) == "This is answer number 1 of the provider."


@pytest.mark.parametrize("name", LEGACY)
def test_a_legacy_stream_shares_an_entry(name, provider, ask, attach):
    llm = attach(legacy_llm(provider.url, name))
    assert [ask.streamed(llm, "one"), ask(llm, "two")] == [
        ask(llm, "one"),
        ask.streamed(llm, "two"),
    ]
    assert provider.calls == 2
    assert "context" not in llm.generate(["two"]).generations[0][0].generation_info


def test_a_miss_streams_live_and_an_abandoned_stream_is_not_stored(provider, attach):
    gate, model = threading.Event(), attach(chat_model(provider.url))
    provider.script.append(Reply(gate=gate))
    chunks = model.stream("q")
    assert next(chunk.text for chunk in chunks if chunk.text) == "This"
    gate.set()
    chunks.close()
    assert "number 2" in model.invoke("q").text


@pytest.mark.slow
def test_a_stream_left_hanging_does_not_hold_up_others(provider, attach, waiters):
    model = attach(chat_model(provider.url))
    hanging = model.stream("q")
    next(hanging)
    with ThreadPoolExecutor() as pool:
        assert "number 2" in pool.submit(model.invoke, "q").result().text
    assert waiters.total == 1


def test_a_stream_inside_invoke_that_is_cut_off(provider, attach):
    model = attach(chat_model(provider.url, streaming=True))
    provider.script.append(Reply("Cut off in", ending=None))
    assert [model.invoke("q").text[:7], model.invoke("q").text[:7]] == ["Cut off", "This is"]


def test_it_is_still_the_model_and_leaves_the_original_alone(provider, cache):
    original, other = chat_model(provider.url), TieredCache()
    model, runs = cached(cached(original, Cache()), cache), RunCollectorCallbackHandler()
    set_llm_cache(other)
    for _ in range(2):
        model.invoke("q", {"callbacks": [runs]})
    assert isinstance(model, ChatOpenAI)
    assert (original.cache, other.core.stats().misses, cache.stats().hits) == (None, 0, 1)
    assert [(run.name, run.child_runs) for run in runs.traced_runs] == [("ChatOpenAI", [])] * 2


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_copy_is_still_cached(clone, disk):
    model = cached(FakeListChatModel(responses=["one", "two"]), Cache(disk=disk))
    assert [model.invoke("q").text, clone(model).invoke("q").text] == ["one", "one"]


def test_a_model_that_cannot_stream(cache, ask, attach):
    model = attach(Attaching())
    assert [ask.streamed(model, "bytes").text for _ in range(2)] == ["reply"] * 2
    assert cache.stats().hits == 1


def test_a_hit_takes_no_rate_limiter_slot(provider, ask, attach):
    slots = []

    class Limiter(BaseRateLimiter):
        def acquire(self, *, blocking=True):
            slots.append(1)

        async def aacquire(self, *, blocking=True):
            slots.append(1)

    model = attach(chat_model(provider.url, rate_limiter=Limiter()))
    for question in ("one", "two"):
        ask.chunks(model, question) if question == "one" else ask(model, question)
        ask(model, question), ask.chunks(model, question)
    assert len(slots) == provider.calls == 2


def test_a_stale_answer_stands_in_for_a_failed_call(provider, clock, ask, attach):
    cache = Cache(ttl=10, clock=clock, resilience=Resilience(stale_if_error=60))
    model = attach(chat_model(provider.url), cache)
    paid = ask(model, "q")
    clock.advance(20)
    provider.rule = lambda body: Reply(status=500)
    for reply in (ask(model, "q"), ask.streamed(model, "q")):
        assert (reply.text, reply.response_metadata["tiered_cache"]["stale"]) == (paid.text, True)


@pytest.mark.parametrize(
    "dress",
    [
        lambda model: model.bind(top_p=0.5).with_retry(),
        lambda model: model.with_structured_output(Private),
        lambda model: model.with_structured_output(Private, include_raw=True),
        lambda model: model.configurable_fields(top_p=ConfigurableField("p")),
    ],
)
def test_a_model_can_be_cached_after_it_is_dressed(dress, provider, cache):
    provider.rule = lambda body: Reply('{"number": 1}')
    model = cached(dress(chat_model(provider.url)), cache)
    model.invoke("q"), model.invoke("q")
    assert (provider.calls, explain(model, "q").held_by) == (1, ["memory"])
