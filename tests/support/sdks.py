"""One question to a loopback provider, through each provider's own SDK."""

SYSTEM = "a private instruction"
_MESSAGES = [{"role": "user", "content": "q"}]


def _openai(url):
    import openai

    return openai.OpenAI(base_url=url, api_key="key", max_retries=0)


def chat(url):
    return _openai(url).chat.completions.create(model="m", messages=_MESSAGES)


def responses(url):
    return _openai(url).responses.create(model="m", input="q", instructions=SYSTEM)


def anthropic(url):
    from anthropic import Anthropic

    client = Anthropic(base_url=url, api_key="key", max_retries=0)
    return client.messages.create(model="m", messages=_MESSAGES, max_tokens=9)


def gemini(url):
    from google.genai import Client

    client = Client(api_key="key", http_options={"base_url": url})
    return client.models.generate_content(model="m", contents="q")


def bedrock(url):
    import boto3

    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "key"}
    client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)
    return client.converse(modelId="m", messages=[{"role": "user", "content": [{"text": "q"}]}])


def ollama(url):
    from ollama import Client

    return Client(url).generate(model="m", prompt="q")


SDKS = {ask.__name__: ask for ask in (chat, responses, anthropic, gemini, bedrock, ollama)}


def dumped(reply):
    return reply if isinstance(reply, dict) else reply.model_dump(mode="json")
