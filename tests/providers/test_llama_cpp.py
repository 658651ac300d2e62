"""A real model behind llama.cpp's server. `-s` shows the times."""

import os
import shutil
import socket
import subprocess
import time

import httpx
import pytest
from langchain_openai import ChatOpenAI
from llama_index.llms.openai_like import OpenAILike

from providers.calls import ask, attach, streamed
from tiered_cache import Cache

pytestmark = pytest.mark.opt_in
QUESTION = "Explain in three sentences why the sky is blue."
SETTINGS = {"model": "local", "api_key": "none", "temperature": 0, "max_tokens": 64}


@pytest.fixture
def server():
    model = os.environ.get("TIERED_CACHE_TEST_GGUF")
    program = shutil.which(os.environ.get("TIERED_CACHE_TEST_LLAMA_SERVER", "llama-server"))
    if not (model and program):
        pytest.skip("set TIERED_CACHE_TEST_GGUF, and put llama-server on PATH")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "-m", model, "--host", "127.0.0.1", "--port", str(port), "-c", "1024"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, "-t", "1"], **quiet) as process:
        try:
            process.url = f"http://127.0.0.1:{port}/v1"
            while not _is_ready(process.url):
                assert process.poll() is None, "llama-server did not start"
                time.sleep(0.1)
            yield process
        finally:
            process.kill()


def _is_ready(url):
    try:
        return httpx.get(f"{url}/health").is_success
    except httpx.TransportError:
        return False


def shown(label, call, model, times=1):
    start = time.perf_counter()
    answers = {call(model, QUESTION) for _ in range(times)}
    print(f"{label}: {(time.perf_counter() - start) / times * 1000:.2f} ms")
    [answer] = answers
    return answer


@pytest.mark.parametrize("way", ["cached", "hook", "llamaindex"])
def test_the_answer_outlives_the_server(way, server, disk):
    def load(cache):
        if way == "llamaindex":
            return attach(OpenAILike(api_base=server.url, is_chat_model=True, **SETTINGS), cache)
        return attach(ChatOpenAI(base_url=server.url, **SETTINGS), cache, way)

    with Cache(disk=disk) as cache:
        model = load(cache)
        ask(model, "Hello")
        answer = shown(f"\n{way}, a miss", ask, model)
        server.kill()
        server.wait()
        assert answer.strip() and shown("a hit in memory", ask, model, 200) == answer
    with Cache(disk=disk) as cache:
        assert shown("a new cache's first hit, from disk", ask, load(cache)) == answer
        assert way == "hook" or streamed(load(cache), QUESTION) == answer
