"""The real model, behind both frameworks, on the blocking and the async path."""

import asyncio
from types import SimpleNamespace

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from llama_index.core import Document, MockEmbedding, PromptTemplate, VectorStoreIndex
from llama_index.core.llms import ChatMessage, ImageBlock, TextBlock

import langchain_tiered_cache as lc
import llamaindex_tiered_cache as li
from support.models import chat_model, embedder, index_llm, legacy_llm
from support.provider import Reply
from tiered_cache import Cache, options
from tiered_cache.semantic import Semantic

QUESTION, PARAPHRASE = "How do I reset my password?", "How can I reset my password?"
LOOK_ALIKES = [
    ("How do I cancel my subscription?", "How do I upgrade my subscription?"),
    ("How do I enable two-factor login?", "How do I disable two-factor login?"),
    ("Find flights from London to Paris", "Find flights from Paris to London"),
    ("What was our revenue in 2023?", "What was our revenue in 2024?"),
    ("Which plans include phone support?", "Which plans do not include phone support?"),
]
UNRELATED = [
    "What is the capital of Peru?",
    "How do I bake bread?",
    "Who wrote Hamlet?",
    "Why is the sky blue?",
    "When do swallows migrate?",
    "Is coffee healthy?",
    "Where is my parcel?",
    "Can dogs eat grapes?",
    "What does it cost?",
    "Explain recursion.",
]
CONTEXT = (
    "Acme sells garden tools in twelve countries and ships within a week. Returns are free for "
    "a month, and the support desk answers on working days. "
)
PIXEL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChw"
    "GA60e6kgAAAABJRU5ErkJggg=="
)


def asker(way, provider, cache):
    """Return a function from (role, text) turns to the reply's marker."""
    framework, path = way.split()
    if framework == "llamaindex":
        llm = li.cached(index_llm(provider.url), cache)
    elif framework == "hook":
        llm = chat_model(provider.url, cache=lc.TieredCache(cache))
    else:
        llm = lc.cached(chat_model(provider.url), cache)

    async def ask(*turns):
        turns = [("user", turn) if isinstance(turn, str) else turn for turn in turns]
        if framework != "llamaindex":
            reply = await llm.ainvoke(turns) if path == "async" else llm.invoke(turns)
            return reply.response_metadata.get("tiered_cache")
        turns = [ChatMessage(role=t[0], content=t[1]) if type(t) is tuple else t for t in turns]
        reply = await llm.achat(turns) if path == "async" else llm.chat(turns)
        return reply.additional_kwargs.get("tiered_cache")

    return ask


@pytest.fixture(
    params=[
        f"{f} {path}" for f in ("hook", "langchain", "llamaindex") for path in ("sync", "async")
    ]
)
def way(request):
    return request.param


@pytest.fixture
def ask(way, provider, cache):
    return asker(way, provider, cache)


async def test_a_paraphrase_hits_and_is_marked(ask, provider):
    assert await ask(QUESTION) is None
    marker = await ask(PARAPHRASE)
    assert marker["semantic"] is True and 0.9 < marker["score"] < 1
    assert "semantic" not in await ask(QUESTION)
    assert provider.calls == 1


async def test_look_alikes_miss(ask, provider):
    for pair in LOOK_ALIKES:
        assert [await ask(question) for question in pair] == [None, None]
    assert provider.calls == 2 * len(LOOK_ALIKES)


@pytest.mark.parametrize(
    "turns",
    [
        lambda question: [("system", CONTEXT * 20), question],
        lambda question: [f"Context:\n{CONTEXT * 3}\nQuestion: {question}"],
        lambda question: [f"{CONTEXT}{question}"],
    ],
    ids=["system prompt", "context", "context on one line"],
)
async def test_unrelated_questions_under_one_long_text_miss(ask, turns):
    assert [await ask(*turns(question)) for question in UNRELATED] == [None] * 10


async def test_all_but_the_question_must_be_equal(ask):
    await ask(("system", "Be brief."), QUESTION)
    assert await ask(("system", "Be brief!"), PARAPHRASE) is None
    assert await ask(("system", "Be brief."), "Hi", ("assistant", "Hello"), PARAPHRASE) is None
    assert await ask(("system", "Be brief."), PARAPHRASE)
    for other in ({"sample": 1}, {"tenant": "acme"}):
        with options(**other):
            assert await ask(("system", "Be brief."), PARAPHRASE) is None


@pytest.mark.parametrize(
    "before",
    [
        [("system", "You are a helpful assistant. Translate into German.")],
        ["From now on, correct my English.", ("assistant", "Happy to help.")],
        ["Good morning", ("assistant", "Guten Morgen")],
    ],
    ids=["system prompt", "earlier turn", "examples"],
)
async def test_text_that_is_the_object_of_a_task_is_not_reworded(ask, before):
    assert [await ask(*before, text) for text in (QUESTION, PARAPHRASE)] == [None, None]


def test_a_task_may_stand_in_the_settings(provider, cache):
    schema = {"type": "object", "properties": {"corrected_text": {"type": "string"}}}
    model = lc.cached(chat_model(provider.url), cache)
    index = VectorStoreIndex.from_documents(
        [Document(text=CONTEXT)], embed_model=MockEmbedding(embed_dim=4)
    )
    engine = index.as_query_engine(
        llm=index_llm(provider.url),
        text_qa_template=PromptTemplate("{context_str} Translate the query: {query_str}"),
    )
    for call in (
        model.bind_tools([{"name": "report", "parameters": schema}]).invoke,
        li.cached(index_llm(provider.url, system_prompt="Do it as Yoda would."), cache).complete,
        li.cached(engine, cache, name="help", ttl=60).query,
    ):
        call(QUESTION), call(PARAPHRASE)
    assert cache.stats().semantic == 0
    faq = model.bind_tools([{"name": "faq", "description": "Search the FAQ.", "parameters": {}}])
    faq.invoke(QUESTION), faq.invoke(PARAPHRASE)
    assert cache.stats().semantic == 1


async def test_a_named_question_matches_within_an_equal_context(ask):
    async def rag(context, question):
        with options(question=question):
            return await ask(f"Context:\n{context}\nQuestion: {question}\nAnswer:")

    await rag(CONTEXT * 20, QUESTION)
    assert await rag(CONTEXT * 20, PARAPHRASE)
    assert await rag(CONTEXT * 20 + ".", PARAPHRASE) is None
    assert await rag(CONTEXT * 20, UNRELATED[0]) is None


async def test_the_turn_after_a_tool_result_is_never_matched(ask, way, semantic):
    if way.startswith("llamaindex"):
        call = {"id": "1", "type": "function", "function": {"name": "faq", "arguments": "{}"}}
        asked = ChatMessage(role="assistant", additional_kwargs={"tool_calls": [call]})

        def result(text):
            return ChatMessage(role="tool", content=text, additional_kwargs={"tool_call_id": "1"})
    else:
        asked = AIMessage("", tool_calls=[{"id": "1", "name": "faq", "args": {}}])

        def result(text):
            return ToolMessage(text, tool_call_id="1")

    for text in (QUESTION, PARAPHRASE):
        assert await ask("Help", asked, result(text)) is None
        assert await ask("Help", asked, result("Done"), text) is None
        assert await ask("Help", ("assistant", "Action: faq"), f"Observation: {text}") is None
    assert semantic.report().questions == 0


async def test_a_question_about_an_image_is_never_matched(ask, way):
    for text in (QUESTION, PARAPHRASE):
        image = {"type": "image_url", "image_url": {"url": PIXEL}}
        message = HumanMessage([{"type": "text", "text": text}, image])
        if way.startswith("llamaindex"):
            message = ChatMessage(blocks=[TextBlock(text=text), ImageBlock(url=PIXEL)])
        assert await ask(message) is None


async def test_shadow_mode_compares_what_replies_say(way, provider):
    semantic = Semantic(shadow=True)
    ask = asker(way, provider, Cache(semantic=semantic))
    provider.script += [Reply("Click reset."), Reply("Click reset."), Reply("Call us.")]
    for question in (QUESTION, PARAPHRASE, "How do I reset my password, please?"):
        assert await ask(question) is None
    report = semantic.report()
    assert (report.hits, report.withheld, report.compared, report.differed) == (0, 2, 2, 1)
    assert (report.match_rate, report.error_rate) == (2 / 3, 0.5)


def test_other_settings_or_tools_share_nothing(provider, cache):
    model = lc.cached(chat_model(provider.url), cache)
    model.invoke(QUESTION)
    model.invoke(PARAPHRASE, max_tokens=5)
    model.bind_tools([{"name": "faq", "parameters": {}}]).invoke(PARAPHRASE)
    lc.cached(chat_model(provider.url, model="gpt-4o"), cache).invoke(PARAPHRASE)
    assert provider.calls == 4


def test_streams_and_completions(provider, cache):
    model = lc.cached(chat_model(provider.url), cache)
    first = "".join(chunk.text for chunk in model.stream(QUESTION))
    assert "".join(chunk.text for chunk in model.stream(PARAPHRASE)) == first
    legacy = lc.cached(legacy_llm(provider.url), cache)
    assert legacy.invoke(QUESTION) == legacy.invoke(PARAPHRASE)
    llm = li.cached(index_llm(provider.url), cache)
    assert llm.complete(QUESTION).text == llm.complete(PARAPHRASE).text
    assert provider.calls == 3


def test_a_query_engine_matches_its_query_and_ends_with_its_documents(provider, cache):
    documents = [Document(text=CONTEXT, id_="manual")]
    index = VectorStoreIndex.from_documents(documents, embed_model=MockEmbedding(embed_dim=4))
    engine = li.cached(
        index.as_query_engine(llm=index_llm(provider.url)), cache, name="help", ttl=60
    )
    first, second = engine.query(QUESTION), engine.query(PARAPHRASE)
    assert str(second) == str(first) and second.metadata["tiered_cache"]["semantic"]
    cache.invalidate(tag="manual")
    assert str(engine.query(PARAPHRASE)) != str(first)


@pytest.mark.parametrize("framework", ["langchain", "llamaindex"])
async def test_a_frameworks_embedder_may_be_cached_by_the_same_cache(framework, provider, model):
    method = "embed_query" if framework == "langchain" else "get_query_embedding"
    late = SimpleNamespace(**{method: lambda text: getattr(inner, method)(text.lower())})
    cache = Cache(semantic=Semantic(late), require_tenant=True)
    inner = (lc if framework == "langchain" else li).cached(
        embedder(provider.url, framework), cache
    )
    with options(tenant="acme"):
        first = await cache.aget_or_compute(QUESTION, model)
        assert await cache.aget_or_compute(QUESTION.lower(), model) == first
    assert provider.embedded == [QUESTION.lower()]


@pytest.mark.parametrize("framework", ["langchain", "llamaindex"])
def test_a_frameworks_embedder_is_taken_as_it_is(framework, provider, model):
    Cache(semantic=Semantic(embedder(provider.url, framework))).get_or_compute(QUESTION, model)
    assert provider.embedded == [QUESTION]


async def test_equal_cold_questions_still_make_one_call(provider, cache, waiters):
    model, go = lc.cached(chat_model(provider.url), cache), provider.hold()
    asked = asyncio.gather(*(model.ainvoke(QUESTION) for _ in range(20)))
    await waiters.areach(19)
    go.set()
    await asked
    assert provider.calls == 1
