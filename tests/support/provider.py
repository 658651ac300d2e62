"""A model provider that counts its calls and never gives the same answer twice."""

import base64
import hashlib
import json
import struct
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from . import dialects
from .http import Server


@dataclass
class Reply:
    """What the next call answers. `ending` is stop, length or filter; None cuts a stream off."""

    text: str | None = None
    tool: tuple[str, dict] | None = None
    thinking: str | None = None
    ending: str | None = "stop"
    status: int = 200
    gate: threading.Event | None = field(default=None, repr=False)
    """A stream waits for it after its first words."""
    hold: threading.Event | None = field(default=None, repr=False)
    """Nothing is sent until it is set."""
    number: int = 0
    edit: Callable[[dict], object] | None = None
    """Changes the response, or each event of a stream, before it is sent."""

    @property
    def words(self):
        first, *rest = self.text.split(" ")
        yield first
        if self.gate:
            self.gate.wait(30)
        yield from (f" {word}" for word in rest)


class Provider(Server):
    """It speaks the APIs of OpenAI, Azure, Anthropic, Gemini, Bedrock, Cohere and Ollama."""

    def __init__(self):
        super().__init__()
        self.requests = []
        self.embedded = []
        self.script = deque()
        self.rule = lambda body: Reply()
        self.delay = 0
        self._holds = []

    @property
    def calls(self):
        return len(self.requests)

    def hold(self, **reply):
        """Script a reply that is counted at once, and sent when the returned event is set."""
        self._holds.append(go := threading.Event())
        self.script.append(Reply(hold=go, **reply))
        return go

    def __exit__(self, *_):
        for go in self._holds:
            go.set()
        super().__exit__()

    def answer(self, request, raw):
        path, body = request.path.partition("?")[0], json.loads(raw or "{}")
        if path.endswith("/api/show"):
            return request.reply(200, {"model_info": {"llama.context_length": 8192}})
        if request.command == "GET":
            return request.reply(
                200, {"name": path, "inputTokenLimit": 9999, "outputTokenLimit": 999}
            )
        if path.endswith("/embeddings"):
            return request.reply(200, self._embeddings(body))
        if path.endswith("/embed"):
            data = self._embeddings(body | {"input": body["texts"]})["data"]
            vectors = {"float": [item["embedding"] for item in data]}
            return request.reply(
                200, {"id": "1", "response_type": "embeddings_by_type", "embeddings": vectors}
            )
        with self.lock:
            self.requests.append(body)
            reply = self.script.popleft() if self.script else self.rule(body)
            reply.number = len(self.requests)
        if reply.text is None:
            reply.text = (
                "" if reply.tool else f"This is answer number {reply.number} of the provider."
            )
        if reply.hold:
            reply.hold.wait(120)
        time.sleep(self.delay)
        if reply.status != 200:
            return request.reply(reply.status, {"error": {"message": "The model failed."}})
        return dialects.respond(request, path, body, reply)

    def _embeddings(self, body):
        texts = body["input"] if isinstance(body["input"], list) else [body["input"]]
        with self.lock:
            self.embedded += texts
        size, data = body.get("dimensions") or 16, []
        for index, text in enumerate(texts):
            noise = hashlib.shake_128(f"{body['model']}{text}".encode()).digest(size)
            vector = [(byte - 127.3) / 128 for byte in noise]
            if body.get("encoding_format") == "base64":
                vector = base64.b64encode(struct.pack(f"<{size}f", *vector)).decode()
            data.append({"object": "embedding", "index": index, "embedding": vector})
        usage = {"prompt_tokens": len(texts), "total_tokens": len(texts)}
        return {"id": "1", "object": "list", "model": body["model"], "data": data, "usage": usage}
