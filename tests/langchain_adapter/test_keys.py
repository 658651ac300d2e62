"""Different requests never share an answer, and equal ones always do."""

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.globals import set_llm_cache
from langchain_core.language_models import LLM, FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.content import create_text_block
from langchain_core.runnables import ConfigurableField
from langchain_openai import ChatOpenAI
from pydantic import Field, create_model, field_validator

from langchain_tiered_cache import TieredCache, cached, explain
from support.models import chat_model, legacy_llm
from support.provider import Reply
from tiered_cache import Cache, Policy


@pytest.mark.parametrize("build", [chat_model, legacy_llm])
def test_two_ollama_models(build, provider, attach, ask):
    for name in ("llama3", "qwen", "llama3"):
        ask(attach(build(provider.url, "ollama", model=name)), "q")
    assert provider.calls == 2


def test_a_field_that_is_set_or_copied_over(provider, attach, ask):
    model = attach(chat_model(provider.url))
    ask(model, "q")
    model.model_name = "gpt-4o"
    ask(model, "q")
    ask(model.model_copy(update={"temperature": 0.3}), "q")
    model.model_kwargs["user"] = "changed in place"
    ask(model, "q")
    assert provider.calls == 4


def test_reasoning_effort_and_unknown_options(provider, attach, ask):
    model = attach(chat_model(provider.url))
    ask(attach(chat_model(provider.url, reasoning_effort="low")), "q")
    ask(model.bind(reasoning_effort="medium"), "q")
    ask(model, "q", reasoning_effort="high")
    ask(model, "q", extra_body={"unheard_of": 1})
    ask(model, "q", extra_body={"unheard_of": 2})
    ask(model, "q", extra_body={"unheard_of": 2, "timeout": 1})
    assert provider.calls == 6


def test_schemas_of_one_name(provider, attach, ask):
    def shouting(cls, value):
        return value.upper()

    provider.rule = lambda body: Reply('{"a": "x", "b": "y"}')
    model, text = attach(chat_model(provider.url)), (str, Field(description="one"))
    schemas = [
        create_model("Out", a=text, b=text),
        create_model("Out", a=text, b=(str, Field(description="two"))),
        create_model("Out", b=text, a=text),
        create_model("Out", a=text, b=text, __validators__={"v": field_validator("a")(shouting)}),
    ]
    for schema in schemas * 2:
        assert type(ask(model.with_structured_output(schema), "q")) is schema
    assert provider.calls == len(schemas)


def test_a_legacy_llms_call_arguments(provider, attach, ask):
    llm = attach(legacy_llm(provider.url))
    answers = [ask(llm, "q"), ask(llm, "q", max_tokens=1), ask(llm, "q", stop=["x"])]
    assert answers == [ask(llm, "q"), ask(llm, "q", max_tokens=1), ask(llm, "q", stop=["x"])]
    assert provider.calls == 3


def test_an_endpoint_from_the_environment(provider, attach, ask, monkeypatch):
    for path in ("a", "b", "a"):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/{path}")
        ask(attach(ChatOpenAI(model="gpt-4o-mini", api_key="key")), "q")
    assert provider.calls == 2


def test_a_header_that_may_steer_a_gateway(provider, attach):
    for route in ("a", "b", "a"):
        attach(chat_model(provider.url, default_headers={"x-route": route})).invoke("q")
    assert provider.calls == 2


def test_an_image_by_path(provider, attach, ask, tmp_path):
    image, model = tmp_path / "a.png", attach(chat_model(provider.url))
    for content in (b"one", b"two", b"one"):
        image.write_bytes(content)
        ask(model, [HumanMessage([{"type": "image_url", "image_url": {"url": str(image)}}])])
    assert provider.calls == 2


def test_transport_stays_out(provider, attach, ask):
    for changes in (
        {},
        {"timeout": 5, "max_retries": 3},
        {"callbacks": [BaseCallbackHandler()], "tags": ["t"], "name": "n"},
        {"http_client": httpx.Client()},
        {"streaming": True},
    ):
        ask(attach(chat_model(provider.url, **changes)), "q")
    ask(attach(chat_model(provider.url)), "q", timeout=3, extra_headers={"X-Request-Id": "7"})
    assert provider.calls == 1


def test_generated_ids_and_the_way_a_setting_is_given_stay_out(provider, attach, ask):
    def history(id):
        call = {"name": "f", "args": {}, "id": id}
        question = HumanMessage([create_text_block("q")])
        return [question, AIMessage("", tool_calls=[call]), ToolMessage("r", tool_call_id=id)]

    ask(attach(chat_model(provider.url, temperature=0)), history("one"))
    ask(attach(chat_model(provider.url)).bind(temperature=0), history("two"))
    assert provider.calls == 1


def test_results_that_answer_other_tool_calls_differ(cache):
    calls = AIMessage("", tool_calls=[{"name": id, "args": {}, "id": id} for id in "ab"])
    histories = [
        [calls, ToolMessage("1", tool_call_id=one), ToolMessage("2", tool_call_id=two)]
        for one, two in ("ab", "ba")
    ]
    model = FakeListChatModel(responses=["a"])
    assert len({explain(model, history, cache=cache).key for history in histories}) == 2


def test_configurable_fields(provider, attach):
    model = attach(chat_model(provider.url)).configurable_fields(top_p=ConfigurableField("p"))
    for top_p in (0.1, 0.2, 0.1):
        model.invoke("q", {"configurable": {"p": top_p}})
    assert provider.calls == 2


class Opaque(LLM):
    engine: object
    _llm_type = "opaque"

    def _call(self, prompt, stop=None, **kwargs):
        return f"{prompt} {next(self.engine)}"


def test_a_model_that_cannot_be_identified_goes_uncached_and_says_why(attach, cache, caplog):
    llm = attach(Opaque(engine=iter(range(9))))
    assert [llm.invoke("q"), llm.invoke("q")] == ["q 0", "q 1"]
    assert cache.stats().bypasses == {"unkeyable": 2}
    assert caplog.text.count("`engine`") == 1
    assert "`engine`" in explain(llm, "q").reason


def test_a_name_or_the_policy_can_vouch_for_it(cache):
    llm = Opaque(engine=iter(range(9)))
    named = [cached(llm, cache, name=name).invoke("q") for name in "aba"]
    ignoring = cached(llm, Cache(policy=Policy(ignore_settings=["engine"])))
    assert [*named, ignoring.invoke("q"), ignoring.invoke("q")] == [
        "q 0",
        "q 1",
        "q 0",
        "q 2",
        "q 2",
    ]


def test_a_class_that_is_edited_or_made_by_a_factory(attach):
    def make(number):
        class Custom(LLM):
            _llm_type = "custom"

            def _call(self, prompt, stop=None, **kwargs):
                return f"made with {number}"

        return Custom()

    class Custom(LLM):
        _llm_type = "custom"

        def _call(self, prompt, stop=None, **kwargs):
            return "first"

    first = Custom()

    class Custom(LLM):
        _llm_type = "custom"

        def _call(self, prompt, stop=None, **kwargs):
            return "edited"

    answers = [attach(llm).invoke("q") for llm in (first, Custom(), make(1), make(2))]
    assert answers == ["first", "edited", "made with 1", "made with 2"]


def test_a_model_that_changes_during_the_call_stores_nothing(provider, attach, cache):
    model = attach(chat_model(provider.url))
    provider.rule = lambda body: setattr(model, "top_p", 0.5) or Reply()
    model.invoke("q")
    assert cache.stats().not_stored == {"changed": 1}


def test_a_cache_that_hides_ours_fails_closed(provider, caplog):
    class Relaying(InMemoryCache):
        lookup, update = (ours := TieredCache()).lookup, ours.update

    set_llm_cache(Relaying())
    for name in ("llama3", "qwen"):
        chat_model(provider.url, "ollama", model=name).invoke("q")
        legacy_llm(provider.url, "ollama", model=name).invoke("q")
    assert provider.calls == 4
    assert "is hidden" in caplog.text


texts = st.text("ab ", max_size=2)
contents = texts | st.lists(texts.map(lambda text: {"type": "text", "text": text}), max_size=2)
turns = st.tuples(
    st.sampled_from([HumanMessage, AIMessage, SystemMessage]), contents, st.none() | st.just("n")
)
requests = st.tuples(
    st.lists(turns, min_size=1, max_size=3), st.none() | st.lists(texts, max_size=2)
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(requests, min_size=10, max_size=20))
def test_keys_are_equal_exactly_when_requests_are(batch):
    model = cached(FakeListChatModel(responses=["a"]), Cache())
    keys = [
        explain(model, [kind(content, name=name) for kind, content, name in turns], stop=stop).key
        for turns, stop in batch
    ]
    assert [keys.index(key) for key in keys] == [batch.index(request) for request in batch]


IN_PLACE = {
    "a nested value": lambda model: model.model_kwargs["extra"].update(user="b"),
    "a list": lambda model: model.stop.append("!"),
    "a number for a flag": lambda model: setattr(model, "logprobs", 1),
    "the endpoint": lambda model: setattr(model.root_client, "base_url", "http://127.0.0.1:9/b"),
    "a header": lambda model: model.root_client._custom_headers.update({"x-route": "b"}),
    "a query": lambda model: model.root_client._custom_query.update(route="b"),
}


@pytest.mark.parametrize("change", IN_PLACE)
def test_a_change_deep_in_a_model_that_was_already_read(change, provider, attach):
    settings = {"model_kwargs": {"extra": {"user": "a"}}, "stop": ["."], "logprobs": True}
    model = attach(chat_model(provider.url, **settings))
    [before] = {explain(model, "q").key for _ in range(2)}
    IN_PLACE[change](model)
    assert explain(model, "q").key not in (before, None)
