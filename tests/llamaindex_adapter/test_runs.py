"""Retries and thoughts behave as they do without a cache."""

import pytest
from llama_index.core.llms import ChatMessage
from llama_index.core.program import FunctionCallingProgram, LLMTextCompletionProgram
from llama_index.core.selectors import LLMSingleSelector
from llama_index.core.workflow import StartEvent, StopEvent, Workflow, step
from pydantic import BaseModel

from llamaindex_tiered_cache import cached
from support.models import index_llm
from support.provider import Reply
from tiered_cache import options


class City(BaseModel):
    name: str


def text_program(llm):
    program = LLMTextCompletionProgram.from_defaults(
        output_cls=City, prompt_template_str="q", llm=llm
    )
    return program, program.acall, Reply("{}"), Reply('{"name": "Oslo"}')


def tool_program(llm):
    program = FunctionCallingProgram.from_defaults(City, prompt_template_str="q", llm=llm)
    return program, program.acall, Reply("No call"), Reply(tool=("City", {"name": "Oslo"}))


def selector(llm):
    made, good = LLMSingleSelector.from_defaults(llm), '[{"choice": 1, "reason": "Oslo"}]'
    given = ["one", "two"], "q"
    return lambda: made.select(*given), lambda: made.aselect(*given), Reply("None"), Reply(good)


@pytest.mark.parametrize("build", [text_program, tool_program, selector])
@pytest.mark.parametrize("awaited", [False, True])
async def test_a_retry_by_hand(build, awaited, provider, cache):
    blocking, awaiting, *replies = build(cached(index_llm(provider.url), cache))
    provider.script += replies

    async def attempt():
        return await awaiting() if awaited else blocking()

    with pytest.raises(Exception, match=r"(?i)valid|JSON|tool"):
        await attempt()
    assert "Oslo" in repr(await attempt()) and "Oslo" in repr(await attempt())
    assert provider.calls == 2


def test_a_replay_erases_nothing(provider, cache):
    llm = cached(index_llm(provider.url), cache)
    program = text_program(llm)[0]
    provider.script.append(Reply("{}"))
    llm.chat(program._prompt.format_messages(llm=llm))
    for _ in range(2):
        with options(mode="only"), pytest.raises(ValueError, match="valid"):
            program()
    assert provider.calls == 1


async def test_votes_within_a_workflow(provider, cache):
    llm = cached(index_llm(provider.url), cache)

    class Votes(Workflow):
        @step
        async def vote(self, event: StartEvent) -> StopEvent:
            return StopEvent([(await llm.acomplete("q")).text for _ in range(3)])

    first = await Votes().run()
    assert (len(set(first)), await Votes().run(), provider.calls) == (3, first, 3)
    assert llm.complete("q").text == llm.complete("q").text == first[0]


def test_thoughts_are_replayed_before_the_answer(provider, cache, call):
    provider.script.append(Reply(thinking="Let me think about this for a while."))
    llm = cached(index_llm(provider.url, "anthropic"), cache)

    def streamed():
        chunks = call(llm, "stream_chat", [ChatMessage("q")])
        parts = [
            (c.message.additional_kwargs.get("thinking_delta") or "", c.delta or "") for c in chunks
        ]
        return "".join(thought.upper() + text for thought, text in parts)

    assert streamed() == streamed()
    assert provider.calls == 1
