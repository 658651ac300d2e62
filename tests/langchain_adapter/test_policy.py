"""The policy, per-request options and `explain`."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import ConfigurableField, RunnableLambda
from langchain_core.tools import tool

from langchain_tiered_cache import TieredCache, cached, explain
from support.models import chat_model, legacy_llm
from support.provider import Reply
from tiered_cache import Cache, CacheMiss, ConfigurationError, Policy, options


def meta(**given):
    return {"metadata": {f"cache_{name}": value for name, value in given.items()}}


@pytest.mark.parametrize(
    ("settings", "calls"),
    [({"temperature": 1.3}, 2), ({"temperature": 1.3, "seed": 0}, 1), ({"temperature": 1}, 1)],
)
def test_temperature(settings, calls, provider, attach, ask):
    model = attach(chat_model(provider.url, **settings))
    ask(model, "q"), ask(model, "q")
    assert provider.calls == calls


@pytest.mark.parametrize(
    ("name", "arguments", "reason"),
    [
        ("openai", {"extra_body": {"temperature": 1.5}}, "temperature"),
        ("ollama", {"options": {"temperature": 1.5}}, "temperature"),
        ("responses", {"tools": [{"type": "web_search"}]}, "live tool"),
        ("openai", {"web_search_options": {}}, "live tool"),
        ("openai", {"model": "gpt-4o-search-preview"}, "searches"),
        (
            "anthropic",
            {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            "live tool",
        ),
        ("gemini", {"tools": [{"google_search": {}}]}, "live tool"),
        ("bedrock", {"tools": [{"systemTool": {"name": "nova_grounding"}}]}, "live tool"),
        ("responses", {"previous_response_id": "resp_1"}, "state"),
        ("anthropic", {"container": "c"}, "state"),
    ],
)
def test_requests_that_are_no_stable_function_of_their_input(
    name, arguments, reason, provider, cache
):
    assert (
        reason in explain(chat_model(provider.url, name).bind(**arguments), "q", cache=cache).reason
    )


@pytest.mark.parametrize(("temperature", "calls"), [(0, 1), (0.1, 2), (None, 2)])
def test_deterministic_only(temperature, calls, provider, attach):
    cache = Cache(policy=Policy(deterministic_only=True))
    attach(chat_model(provider.url, temperature=temperature), cache).invoke("q")
    attach(chat_model(provider.url, temperature=temperature), cache).invoke("q")
    assert provider.calls == calls


@pytest.mark.parametrize(("trim", "calls"), [(False, 2), (True, 1)])
def test_whitespace(trim, calls, provider, attach):
    model = attach(chat_model(provider.url), Cache(policy=Policy(trim_whitespace=trim)))
    model.invoke("q"), model.invoke(" q\n")
    assert provider.calls == calls


def test_a_predicate_and_a_validator(provider, attach):
    policy = Policy(
        should_cache=lambda request: "today" not in request.input[-1]["content"],
        validate=lambda request, generations: "sorry" not in generations[0].text,
    )
    cache = Cache(policy=policy)
    provider.script.append(Reply("sorry"))
    for question in ("q", "q", "q", "today?", "today?"):
        attach(chat_model(provider.url), cache).invoke(question)
    stats = cache.stats()
    assert (provider.calls, stats.not_stored, stats.bypasses) == (
        4,
        {"rejected": 1},
        {"predicate": 2},
    )


def test_samples(provider, attach, ask):
    model = attach(chat_model(provider.url))
    first = [ask(model, "q", meta(sample=sample)).text for sample in range(5)]
    for sample in range(5):
        with options(sample=sample):
            assert model.invoke("q").text == first[sample]
    assert provider.calls == len(set(first)) == 5


@pytest.mark.parametrize("build", [chat_model, legacy_llm])
def test_modes(build, provider, attach, ask):
    model = attach(build(provider.url))

    def number(mode):
        reply = ask(model, "q", meta(mode=mode))
        return int(getattr(reply, "text", reply).split()[4])

    with pytest.raises(CacheMiss):
        number("only")
    assert [number(mode) for mode in ("use", "bypass", "only", "refresh", "use")] == [1, 2, 1, 3, 3]


def test_tags_and_ttl_in_metadata(provider, attach, clock):
    cache = Cache(clock=clock)
    model = attach(chat_model(provider.url), cache)
    model.invoke("tagged", meta(tags=["t"])), model.invoke("brief", meta(ttl=5)), model.invoke("q")
    cache.invalidate(tag="t")
    clock.advance(6)
    states = [explain(model, question).tiers["memory"] for question in ("tagged", "brief", "q")]
    assert states == ["invalidated", "expired", "held"]


@pytest.mark.parametrize("build", [chat_model, legacy_llm])
@pytest.mark.parametrize("method", ["batch", "abatch"])
def test_two_tenants_in_one_batch(build, method, provider, attach, run):
    model = attach(build(provider.url))

    def batch(*tenants):
        result = getattr(model, method)(["q"] * len(tenants), [meta(tenant=t) for t in tenants])
        return [getattr(r, "text", r) for r in (run(result) if method == "abatch" else result)]

    a, b = batch("a", "b")
    assert a != b
    assert batch("b", "a") == [b, a]


def test_an_inner_call_keeps_or_overrides_the_tenant(provider, attach, ask):
    model = attach(chat_model(provider.url))
    a, b = (model.invoke("q", meta(tenant=tenant)).text for tenant in "ab")
    for inner, expected in ((meta(tags="t"), a), (meta(tenant="b"), b)):
        chain = RunnableLambda(lambda question, inner=inner: model.invoke(question, inner))
        assert ask(chain, "q", meta(tenant="a")).text == expected


def test_a_tenant_set_inside_a_chain_never_gets_the_outer_tenants_answer(provider, attach):
    model = attach(chat_model(provider.url))

    def as_tenant_b(question):
        with options(tenant="b"):
            return model.invoke(question)

    outer = model.invoke("q", meta(tenant="a"))
    assert RunnableLambda(as_tenant_b).invoke("q", meta(tenant="a")).text != outer.text


def test_a_stream_has_the_tenant_of_its_metadata_or_of_its_block(provider, ask, attach):
    model = attach(chat_model(provider.url))
    model.invoke("q")
    paid = ask.streamed(model, "q", meta(tenant="a"))
    with options(tenant="a"):
        read_later = model.stream("q")
    assert "".join(chunk.text for chunk in read_later) == paid.text
    assert provider.calls == 2


def test_require_tenant_covers_a_thread_that_lost_it(provider, attach):
    cache = Cache(require_tenant=True)
    model = attach(chat_model(provider.url), cache)
    for tenant in "ab":
        with options(tenant=tenant), ThreadPoolExecutor() as pool:
            pool.submit(model.invoke, "q").result()
    assert (provider.calls, cache.stats().bypasses) == (2, {"no_tenant": 2})


@pytest.mark.parametrize(
    "bad", [{"mode": "never"}, {"tenant": ""}, {"ttl": "soon"}, {"tags": [None]}]
)
def test_a_bad_option_in_metadata_goes_uncached_and_is_named(bad, provider, attach, cache, caplog):
    assert attach(chat_model(provider.url)).invoke("q", meta(**bad)).text
    assert cache.stats().bypasses == {"bad_option": 1}
    assert f"cache_{next(iter(bad))}" in caplog.text


def test_bad_arguments(cache):
    with pytest.raises(ConfigurationError, match="not both"):
        TieredCache(cache, ttl=5)
    with pytest.raises(ConfigurationError, match="must be a Cache"):
        TieredCache("redis://localhost")
    with pytest.raises(ConfigurationError, match="memoize"):
        cached(len, cache)


def test_explain(provider, attach, disk):
    cache = Cache(disk=disk)
    model = attach(chat_model(provider.url), cache)
    assert explain(model, "q").tiers == {"memory": "absent", "disk": "absent"}
    model.invoke("q")
    held = explain(model, "q")
    assert repr(held).startswith("Hit (memory: held, disk: held)")
    assert "settings.model_name = 'gpt-4o-mini'" in repr(held)
    assert held.diff(explain(model.bind(top_p=0.5), "q ", meta(tenant="a"))) == [
        "settings.top_p: (unset) != 0.5",
        "input[0].content: 'q' != 'q '",
        "tenant: (unset) != 'a'",
    ]
    cache.invalidate(key=held.key)
    assert explain(model, "q").held_by == []
    assert provider.calls == 1


DRESSINGS = {
    "bound": lambda model: model.bind(top_p=0.5).with_config(tags=["t"]),
    "tools": lambda model: model.bind(top_p=0.5).bind_tools([]),
    "fallbacks": lambda model: model.with_fallbacks([model]),
}


@pytest.mark.parametrize("dressing", DRESSINGS)
async def test_a_dressed_models_stream_keeps_the_tenant_that_asked(dressing, provider, attach):
    model, streams = DRESSINGS[dressing](attach(chat_model(provider.url))), []
    for tenant in "aba":
        with options(tenant=tenant):
            streams.append((model.stream("q"), model.astream("r"), model.astream_events("s")))
    for blocking, *awaited in streams:
        list(blocking), [[chunk async for chunk in chunks] for chunks in awaited]
    assert provider.calls == 6


def test_models_that_are_chosen_by_configuration(provider, cache):
    choices = chat_model(provider.url).configurable_alternatives(
        ConfigurableField("model"),
        default_key="gpt-4o-mini",
        **{"gpt-4o": chat_model(provider.url, model="gpt-4o")},
        **{"gpt-4.1": lambda: chat_model(provider.url, model="gpt-4.1")},
    )
    factory = init_chat_model(
        model_provider="openai", base_url=provider.url, api_key="sk-secret", max_retries=0
    )
    for thing in (cached(choices, cache), cached(factory, cache).with_config(tags=["t"])):
        for name in ("gpt-4o-mini", "gpt-4o", "gpt-4.1"):
            config = {"configurable": {"model": name}}
            assert thing.invoke("q", config).response_metadata["model_name"] == name
    with_tools = cached(factory, cache).bind_tools([])
    assert with_tools.invoke("r", config).text == with_tools.invoke("r", config).text
    assert provider.calls == 4


def a_chain(model):
    return RunnableLambda(str.strip) | model, "q"


def an_agent(model):
    return create_agent(model), {"messages": "q"}


def a_model_in_a_tool(model):
    inner = tool("ask", description="Ask.")(lambda text: model.invoke(text).text)
    return RunnableLambda(str.strip) | inner, "q"


def a_model_in_a_retriever(model):
    class Rewriting(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            reply = model.invoke(query, {"callbacks": run_manager.get_child()})
            return [Document(reply.text)]

    return RunnableLambda(str.strip) | Rewriting(), "q"


async def read(chunks):
    return [chunk async for chunk in chunks] if hasattr(chunks, "asend") else list(chunks)


@pytest.mark.parametrize("method", ["stream", "astream", "astream_events"])
@pytest.mark.parametrize("build", [a_chain, an_agent, a_model_in_a_tool, a_model_in_a_retriever])
async def test_a_chains_stream_that_outlives_its_block_keeps_its_tenant(
    build, method, provider, cache, attach
):
    chain, input = build(attach(chat_model(provider.url)))
    start, streams = getattr(chain, method), []
    await read(start(input)), await read(start(input))
    assert provider.calls == 1  # no tenant has been in use
    for tenant in "ab":
        with options(tenant=tenant):
            streams.append(start(input))
    for chunks in streams:
        await read(chunks)
    with options(tenant="a"):
        await read(start(input)), chain.invoke(input), await chain.abatch([input])
    assert (provider.calls, cache.stats().bypasses) == (3, {})
