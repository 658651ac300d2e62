"""Seeded requests and answers of real prose. Equal numbers give equal, newly built requests."""

import base64
import random
from functools import cache
from pydoc_data.topics import topics

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from llama_index.core.llms import ChatMessage, ImageBlock, TextBlock

ANSWER_CHARACTERS = 1500


@cache
def _corpus():
    # Tables, code and repeated paragraphs would flatter compression.
    blocks = (block for topic in topics.values() for block in topic.split("\n\n"))
    paragraphs = dict.fromkeys(" ".join(block.split()) for block in blocks)
    return " ".join(p for p in paragraphs if 120 < len(p) < sum(map(str.isalpha, p)) / 0.75)


def prose(seed, length):
    text = _corpus()
    start = random.Random(str(seed)).randrange(len(text))
    passage = text[start : start + length]
    return (passage + text * -((len(passage) - length) // len(text)))[:length]


def rag(number, length=8000):
    question = f"\n\nQuestion {number}: what does this passage say?"
    return [
        SystemMessage("Answer from the passage alone."),
        HumanMessage(prose(number, length) + question),
    ]


def rag_fields(number):
    rule, question = rag(number)
    return {"rule": rule.content, "question": question.content}


def megabyte(number):
    return rag(number, 1_000_000)


def chat(number):
    kinds = [HumanMessage, AIMessage]
    return [kinds[turn % 2](prose((number, turn), 800)) for turn in range(21)]


def _picture(number):
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + random.Random(number).randbytes(300_000))


def image(number):
    url = f"data:image/png;base64,{_picture(number).decode()}"
    blocks = [
        {"type": "text", "text": "What is this?"},
        {"type": "image_url", "image_url": {"url": url}},
    ]
    return [HumanMessage(blocks)]


def tools(count=50):
    def tool(number):
        fields = {
            f"field_{i}": {"type": "string", "description": prose((number, i), 60)}
            for i in range(5)
        }
        parameters = {"type": "object", "properties": fields, "required": list(fields)}
        function = {"name": f"tool_{number}", "description": prose(number, 200)}
        return {"type": "function", "function": function | {"parameters": parameters}}

    return [tool(number) for number in range(count)]


def texts(count):
    return [f"{number}. {prose(number, 500)}" for number in range(count)]


def role_of(message):
    return {"system": "system", "human": "user", "ai": "assistant"}[message.type]


def for_llamaindex(workload):
    return lambda number: [
        ChatMessage(role=role_of(message), content=message.content) for message in workload(number)
    ]


def llamaindex_image(number):
    picture = ImageBlock(image=_picture(number), image_mimetype="image/png")
    return [ChatMessage(role="user", blocks=[TextBlock(text="What is this?"), picture])]
