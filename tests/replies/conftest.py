import functools
import operator

import pytest

from support.doubles import entries_in
from tiered_cache._storage.entry import Envelope


@pytest.fixture(params=["invoke", "stream"])
def ask(request, call):
    """Gets a whole reply from a LangChain runnable, in each of four ways."""

    def ask(runnable, *args, **kwargs):
        result = call(runnable, request.param, *args, **kwargs)
        return functools.reduce(operator.add, result) if request.param == "stream" else result

    return ask


@pytest.fixture(params=["", "stream_"])
def chat(request, call):
    """Gets a whole response from a LlamaIndex LLM, in each of four ways."""

    def chat(llm, *args, method="chat", **kwargs):
        result = call(llm, request.param + method, *args, **kwargs)
        return result[-1] if request.param else result

    return chat


@pytest.fixture
def at_rest(cache):
    """Returns the payloads of all entries, joined."""
    return lambda: b"".join(
        Envelope({}).read_entry(blob).payload for blob in entries_in(cache.tiers[0]).values()
    )
