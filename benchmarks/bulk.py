"""Embeds many texts twice, in a process of its own so that its peak memory means something.

Arguments: the contender, the number of texts and a Redis URL. Prints JSON.
"""

import json
import sys
from pathlib import Path
from time import perf_counter

from .rig import unit_vectors
from .timing import InvalidMeasurement
from .workloads import texts

DIMENSIONS = 128


def _resident_bytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def _langchain_embedder(embed):
    from langchain_core.embeddings import Embeddings

    class Instant(Embeddings):
        def embed_documents(self, texts):
            return embed(texts)

        def embed_query(self, text):
            return embed([text])[0]

    return Instant()


def _llamaindex_embedder(embed):
    from llama_index.core.embeddings import MockEmbedding

    class Instant(MockEmbedding):
        def _get_text_embeddings(self, texts):
            return embed(texts)

    return Instant(DIMENSIONS, embed_batch_size=100)


def _contender(name, embed, url):
    from tiered_cache import Cache, RedisTier

    if name == "peer":
        from .contenders import cache_backed

        return cache_backed(_langchain_embedder(embed), url).embed_documents
    cache = Cache(tiers=[RedisTier(url)])
    fixed = {"depends_on": "instant"}  # or the count of its calls would be in the key
    if name == "langchain":
        from langchain_tiered_cache import cached

        return cached(_langchain_embedder(embed), cache, **fixed).embed_documents
    from llamaindex_tiered_cache import cached

    return cached(_llamaindex_embedder(embed), cache, **fixed).get_text_embedding_batch


def measure(name, count, url):
    embedded = []

    def embed(batch):
        embedded.append(len(batch))
        return unit_vectors(batch, DIMENSIONS).tolist()

    call, documents, figures = _contender(name, embed, url), texts(count), {}
    before = _resident_bytes("VmRSS")
    for run in "new", "again":
        start = perf_counter()
        vectors = call(documents)
        figures[run] = perf_counter() - start
        if (len(vectors), sum(embedded)) != (count, count):
            raise InvalidMeasurement(f"{sum(embedded)} texts were embedded, not {count}")
        del vectors
    return figures | {"memory": _resident_bytes("VmHWM") - before}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]), sys.argv[3])))
