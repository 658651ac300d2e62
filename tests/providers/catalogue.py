"""The tested classes, and how to point each at the loopback provider."""

import base64
import importlib
import json
import os
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from unittest import mock


@dataclass
class Case:
    """A class, and the keywords that it takes.

    Attributes:
        url: The keyword for the endpoint, or in capitals the variable.
        setting: Another value for something that is sent.
        headers: Returns the keywords that add the given headers.
        client: Returns the keywords for a ready client, from a URL and a key.
    """

    path: str
    url: str = "base_url"
    key: str | None = "api_key"
    model: str = "model"
    models: tuple[str, ...] = ("small", "large")
    setting: dict | None = field(default_factory=lambda: {"temperature": 0.25})
    headers: Callable[[dict], dict] | None = None
    keywords: Callable[[], dict] = dict
    client: Callable[[str, str], dict] | None = None
    streams: bool = True
    is_async: bool = True

    @property
    def name(self):
        return self.path.rpartition(".")[2]

    @property
    def framework(self):
        return "LangChain" if self.path.startswith("langchain") else "LlamaIndex"

    @property
    def embeds(self):
        return "Embedding" in self.name

    def __str__(self):
        return f"{self.framework}-{self.name}"

    def build(self, url, key="hush-1", model=0, **changes):
        place = {self.url: f"{url}/v1"}
        given = {self.model: self.models[model]} | ({self.key: key} if self.key else {})
        kind = getattr(importlib.import_module(self.path.rpartition(".")[0]), self.name)
        if self.client:
            return kind(**{self.model: self.models[model]} | self.client(url, key) | changes)
        if self.url.isupper():
            with mock.patch.dict(os.environ, place):
                return kind(**given | self.keywords() | changes)
        return kind(**place | given | self.keywords() | changes)


def _named(keyword):
    return lambda headers: {keyword: headers}


def _vertex():
    from google.auth.credentials import AnonymousCredentials

    return {"project": "p", "credentials": AnonymousCredentials(), "api_transport": "rest"}


def _endpoint(url, key):
    """The hub's offline mode refuses loopback too, so its clients are given a way there alone."""
    import httpx2
    import huggingface_hub
    from langchain_huggingface import HuggingFaceEndpoint

    def refuse(request):
        raise huggingface_hub.errors.OfflineModeIsEnabled

    def factory(client, transport):
        offline = httpx2.MockTransport(refuse)
        return lambda: client(transport=offline, mounts={"http://127.0.0.1": transport()})

    huggingface_hub.set_client_factory(factory(httpx2.Client, httpx2.HTTPTransport))
    huggingface_hub.set_async_client_factory(factory(httpx2.AsyncClient, httpx2.AsyncHTTPTransport))
    return {"llm": HuggingFaceEndpoint(endpoint_url=f"{url}/v1", huggingfacehub_api_token=key)}


def _watsonx(url, key):
    """Its SDK takes only HTTPS and signs in first, so a transport stands between."""
    import httpx
    from ibm_watsonx_ai import APIClient, Credentials

    def answer(request):
        if request.url.path.endswith("/chat"):
            reply = httpx.post(f"{url}/chat/completions", content=request.read())
            return httpx.Response(200, json=reply.json() | {"model_id": "small"})
        expiry = int(time.time()) + 3600
        claims = json.dumps({"exp": expiry, "iat": expiry - 3600, "jti": uuid.uuid4().hex})
        token = f"e30.{base64.b64encode(claims.encode()).decode()}.hush"
        service = {"type": "machine_learning", "guid": "g", "crn": "c:" * 9, "name": "n"}
        project = {"storage": {"type": "bmcos_object_storage"}, "compute": [service]}
        models = [{"model_id": "small"}, {"model_id": "large"}]
        fields = {"access_token": token, "expiration": expiry, "expires_in": 3600}
        return httpx.Response(200, json=fields | {"entity": project, "resources": models})

    place, transport = url.replace("http:", "https:"), httpx.MockTransport(answer)
    client = APIClient(
        Credentials(url=place, platform_url=place, auth_url=place, api_key=key),
        httpx_client=httpx.Client(transport=transport),
        async_httpx_client=httpx.AsyncClient(transport=transport),
    )
    return {"watsonx_client": client, "project_id": "p"}


_DEFAULT = _named("default_headers")
_ROUTED = ("openai/small", "openai/large")
HOSTED = [
    Case("langchain_cerebras.ChatCerebras", headers=_DEFAULT),
    Case("langchain_cohere.ChatCohere", key="cohere_api_key"),
    Case("langchain_cohere.CohereEmbeddings", key="cohere_api_key", setting={"truncate": "END"}),
    Case("langchain_deepseek.ChatDeepSeek", headers=_DEFAULT),
    Case("langchain_fireworks.ChatFireworks"),
    # Its streams and its async client do not speak plain HTTP.
    Case(
        "langchain_google_vertexai.ChatVertexAI",
        key=None,
        headers=_named("additional_headers"),
        keywords=_vertex,
        streams=False,
        is_async=False,
    ),
    Case("langchain_groq.ChatGroq", headers=_DEFAULT),
    Case(
        "langchain_huggingface.ChatHuggingFace",
        client=_endpoint,
        model="model_id",
        models=("the endpoint's",),
    ),
    Case("langchain_ibm.ChatWatsonx", model="model_id", client=_watsonx, streams=False),
    Case(
        "langchain_litellm.ChatLiteLLM", "api_base", models=_ROUTED, headers=_named("extra_headers")
    ),
    Case("langchain_mistralai.ChatMistralAI"),
    Case("langchain_mistralai.MistralAIEmbeddings", "endpoint", setting=None),
    Case("langchain_nvidia_ai_endpoints.ChatNVIDIA", headers=_DEFAULT),
    Case("langchain_nvidia_ai_endpoints.NVIDIAEmbeddings", setting={"truncate": "END"}),
    Case("langchain_openrouter.ChatOpenRouter", headers=_DEFAULT),
    Case("langchain_perplexity.ChatPerplexity", "PERPLEXITY_BASE_URL"),
    Case("langchain_together.ChatTogether", headers=_DEFAULT),
    Case("langchain_together.TogetherEmbeddings", setting={"dimensions": 8}),
    Case("langchain_voyageai.VoyageAIEmbeddings", setting={"truncation": False}),
    Case("langchain_xai.ChatXAI", headers=_DEFAULT),
    Case(
        "llama_index.embeddings.litellm.LiteLLMEmbedding",
        "api_base",
        model="model_name",
        models=_ROUTED,
        setting=None,
    ),
    Case("llama_index.llms.groq.Groq", "api_base", headers=_DEFAULT),
    Case(
        "llama_index.llms.litellm.LiteLLM",
        "api_base",
        models=_ROUTED,
        headers=lambda headers: {"additional_kwargs": {"extra_headers": headers}},
    ),
    Case(
        "llama_index.llms.mistralai.MistralAI",
        "endpoint",
        models=("mistral-small-latest", "mistral-large-latest"),
        streams=False,  # each chunk repeats the text of all earlier ones, so none is stored
    ),
    Case("llama_index.llms.openai_like.OpenAILike", "api_base", headers=_DEFAULT),
]
LOCAL = [
    Case("langchain_huggingface.ChatHuggingFace"),
    Case("langchain_huggingface.HuggingFaceEmbeddings"),
    Case("langchain_huggingface.HuggingFacePipeline"),
    Case("llama_index.llms.huggingface.HuggingFaceLLM"),
]
