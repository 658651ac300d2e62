import copy
import pickle

import pytest
from llama_index.core import Document, MockEmbedding, PromptTemplate, Settings, VectorStoreIndex
from llama_index.core.agent.workflow import ReActAgent
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.llms import ChatMessage, ImageBlock, MockLLM
from llama_index.core.output_parsers import PydanticOutputParser
from llama_index.llms.openai import OpenAI
from openai import OpenAI as OpenAIClient
from pydantic import BaseModel, Field, ValidationError, field_validator

from llamaindex_tiered_cache import cached, explain
from support.models import index_llm
from support.provider import Reply
from tiered_cache import Cache, ConfigurationError, options

QUESTION = [ChatMessage("q")]
FIRST = "This is answer number 1 of the provider."


class Doubled(BaseModel):
    number: int = Field(alias="n")

    @field_validator("number")
    @classmethod
    def double(cls, number):
        return 2 * number


def test_it_is_still_the_llm(provider, cache):
    original = index_llm(provider.url)
    llm = cached(original, cache)
    assert isinstance(llm, OpenAI)
    assert llm.to_dict() == original.to_dict()
    llm.complete("q")
    llm.model = "gpt-4o"
    llm.complete("q"), llm.model_copy().complete("q")
    assert (provider.calls, original.model) == (2, "gpt-4o-mini")
    original.complete("q")
    assert provider.calls == 3


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda llm: pickle.loads(pickle.dumps(llm))])
def test_a_copy_is_still_cached(clone, provider, disk):
    llm = cached(index_llm(provider.url, reuse_client=False), Cache(disk=disk))
    assert llm.complete("q").text == clone(llm).complete("q").text == llm.complete("q").text
    assert provider.calls == 1


def test_settings_that_to_dict_leaves_out(provider, cache, call):
    from google.genai.types import GenerateContentConfig

    llms = [
        *(
            index_llm(provider.url, "gemini", generation_config=GenerateContentConfig(top_k=k))
            for k in (1, 2)
        ),
        *(index_llm(provider.url, messages_to_prompt=f) for f in (lambda m: "a", lambda m: "b")),
    ]
    for llm in llms * 2:
        call(cached(llm, cache), "chat", QUESTION)
    assert provider.calls == len(llms)


def test_an_injected_clients_endpoint(provider, cache):
    for path in "aba":
        client = OpenAIClient(base_url=f"{provider.url}/{path}", api_key="key")
        cached(index_llm(provider.url, openai_client=client), cache).chat(QUESTION)
    assert provider.calls == 2


def test_what_is_not_cached(provider, cache):
    from google.genai.types import GenerateContentConfig, GoogleSearch, Tool

    for name, settings, reason in [
        ("responses", {"previous_response_id": "resp_1"}, "state"),
        ("responses", {"built_in_tools": [{"type": "web_search"}]}, "live tool"),
        ("gemini", {"built_in_tool": Tool(google_search=GoogleSearch())}, "live tool"),
        ("gemini", {"generation_config": GenerateContentConfig(temperature=1.3)}, "temperature"),
        ("openai", {"temperature": 1.3}, "temperature"),
    ]:
        assert reason in explain(index_llm(provider.url, name, **settings), "q", cache=cache).reason


def test_an_image_by_path(provider, cache, call, tmp_path):
    image, llm = tmp_path / "a.png", cached(index_llm(provider.url), cache)
    for content in (b"\x89PNG one", b"\x89PNG two", b"\x89PNG one"):
        image.write_bytes(content)
        call(llm, "chat", [ChatMessage(blocks=[ImageBlock(path=image)])])
    assert provider.calls == 2


def test_raw_and_logprobs_are_the_providers_objects(provider, cache):
    llm = cached(index_llm(provider.url, logprobs=True, top_logprobs=1), cache)
    paid, free = llm.chat(QUESTION), llm.chat(QUESTION)
    assert (free.raw.choices, free.logprobs) == (paid.raw.choices, paid.logprobs)
    assert (free.logprobs[0][0].logprob, free.raw.usage.total_tokens) == (-0.25, 0)
    free.message.content = "changed"
    assert llm.chat(QUESTION).message.content == FIRST


def test_a_structured_result_is_not_validated_twice(provider, cache, call):
    provider.rule = lambda body: Reply('{"n": 2}')
    llm = cached(index_llm(provider.url), cache)
    for structured in (
        llm.as_structured_llm(Doubled),
        cached(index_llm(provider.url).as_structured_llm(Doubled), cache),
    ):
        assert call(structured, "chat", QUESTION).raw.number == 4
    assert provider.calls == 1


def test_a_reply_that_does_not_parse_is_not_kept(provider, cache, call):
    llm, template = cached(index_llm(provider.url), cache), PromptTemplate("q")
    parsing = cached(index_llm(provider.url, output_parser=PydanticOutputParser(Doubled)), cache)
    for attempt in (
        lambda: call(llm, "structured_predict", Doubled, template),
        lambda: call(parsing, "predict", template),
    ):
        provider.script += [Reply('{"n": "many"}'), Reply('{"n": 2}')]
        with pytest.raises(ValidationError):
            attempt()
        assert attempt() == attempt()
    assert provider.calls == 4


def test_streamed_structured_prediction(provider, cache, call):
    class City(BaseModel):
        name: str

    provider.rule = lambda body: (
        Reply(tool=("City", {"name": "Oslo"})) if body.get("tools") else Reply('{"name": "Oslo"}')
    )
    llm = cached(index_llm(provider.url), cache)
    for _ in range(2):
        assert call(llm, "stream_structured_predict", City, PromptTemplate("q"))[-1].name == "Oslo"
    assert provider.calls == 1


def test_tokens_are_counted_once(provider, cache):
    counter = TokenCountingHandler()
    llm = cached(index_llm(provider.url, callback_manager=CallbackManager([counter])), cache)
    for _ in range(3):
        llm.chat(QUESTION)
    assert counter.total_llm_token_count == 18


def test_an_abandoned_stream_is_not_stored_and_a_lazy_one_keeps_its_tenant(provider, cache):
    llm = cached(index_llm(provider.url), cache)
    next(llm.stream_chat(QUESTION))
    assert "number 2" in llm.chat(QUESTION).message.content
    with options(tenant="a"):
        read_later = llm.stream_chat(QUESTION)
    assert "number 3" in list(read_later)[-1].message.content


def test_a_completion_model_makes_one_entry_for_a_chat(cache, call):
    llm = cached(MockLLM(), cache)
    assert (
        call(llm, "stream_chat", QUESTION)[-1].message.content
        == call(llm, "chat", QUESTION).message.content
    )
    assert (cache.stats().hits, cache.stats().misses) == (1, 1)


def test_query_and_chat_engines_through_settings(provider, cache, monkeypatch):
    monkeypatch.setattr(Settings, "_llm", None)
    Settings.llm = cached(index_llm(provider.url), cache)
    index = VectorStoreIndex.from_documents([Document(text="Text.")], embed_model=MockEmbedding(4))

    def use():
        engine = index.as_chat_engine(chat_mode="condense_plus_context")
        streamed = index.as_query_engine(streaming=True).query("q")
        answers = [str(streamed), str(index.as_query_engine().query("q")), str(engine.chat("one"))]
        return [*answers, "".join(engine.stream_chat("two").response_gen)]

    first, calls = use(), provider.calls
    assert (use(), provider.calls, calls) == (first, calls, 4)


async def test_a_react_agent_is_free_the_second_time(provider, cache):
    def weather(city: str) -> str:
        """Look up the weather."""
        return "sunny"

    provider.script += [
        Reply('Thought: I need a tool.\nAction: weather\nAction Input: {"city": "Oslo"}'),
        Reply("Thought: I can answer.\nAnswer: It is sunny."),
    ]
    for _ in range(2):
        agent = ReActAgent(tools=[weather], llm=cached(index_llm(provider.url), cache))
        assert str(await agent.run("Weather?")) == "It is sunny."
    assert provider.calls == 2


def test_bad_arguments(cache):
    with pytest.raises(ConfigurationError, match="must be a Cache"):
        cached(MockLLM(), "cache.db")
    with pytest.raises(ConfigurationError, match="memoize"):
        cached(len, cache)
