"""Measures semantic matching on public data: python -m benchmarks.semantic DATA_FOLDER

docs/semantic.md says what the folder must hold, and who made the data.
"""

import argparse
import csv
import json
import random
import statistics
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tiered_cache import Cache
from tiered_cache.semantic import Semantic
from tiered_cache.semantic._index import Index
from tiered_cache.semantic._local_model import local_model

STREAM = 3000
PLAIN_THRESHOLD = 0.9


def banking77(folder):
    with min((folder / "banking77").glob("*.csv")).open(encoding="utf-8") as file:
        return [(row["text"], row["category"]) for row in csv.DictReader(file)]


def clinc150(folder):
    """Return the queries of each split. One that is out of scope matches only itself."""
    named = json.loads(min((folder / "clinc150").glob("*.json")).read_text(encoding="utf-8"))
    splits = {}
    for name, rows in sorted(named.items()):
        queries = [(text, text if intent == "oos" else intent) for text, intent in rows]
        splits.setdefault(name.removeprefix("oos_"), []).extend(queries)
    return splits


def nlupp(folder):
    def label(row):
        slots = {n: s.get("value", s.get("values")) for n, s in row.get("slots", {}).items()}
        return json.dumps([sorted(row.get("intents", [])), slots], sort_keys=True)

    files = sorted((folder / "nlupp").glob("*.json"))
    rows = [row for file in files for row in json.loads(file.read_text(encoding="utf-8"))]
    return [(row["text"], label(row)) for row in rows]


def paws(folder):
    with min((folder / "paws").glob("*.tsv")).open(encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [(row["sentence1"], row["sentence2"], row["label"] == "1") for row in rows]


class Vectors(dict):
    """The default model's vectors, each computed once."""

    def __missing__(self, text):
        vector = self[text] = local_model(text)
        return vector


def parts(queries):
    """Deal the queries into streams that share no row."""
    dealt = random.Random("parts").sample(queries, len(queries))
    starts = range(0, max(len(dealt) - STREAM, 0) + 1, STREAM)
    return [dealt[start : start + STREAM] for start in starts]


def erratic(queries, share):
    """Play a model that now and then gives some other question's answer."""
    chance = random.Random("erratic")
    slips = set(chance.sample(range(len(queries)), round(share * len(queries))))
    return [
        (text, chance.choice(queries)[1] if at in slips else label)
        for at, (text, label) in enumerate(queries)
    ]


def streams_in(folder):
    """Return the streams that settings may be chosen on, and those that they may not."""
    clinc = clinc150(folder)
    tuning, held_out = {}, {}
    for name, queries in [("BANKING77", banking77(folder)), ("CLINC150 train", clinc["train"])]:
        tuning[f"{name}, part 1"], *others = parts(queries)
        held_out |= {f"{name}, part {n}": part for n, part in enumerate(others, 2)}
    [held_out["CLINC150 val"]], [held_out["NLU++"]] = parts(clinc["val"]), parts(nlupp(folder))
    for share in (0.003, 0.01):
        name = "BANKING77, part 2"
        held_out[f"{name}, {share:.1%} of answers random"] = erratic(held_out[name], share)
    return tuning, held_out


def shuffles(queries, count):
    return [random.Random(n).sample(queries, len(queries)) for n in range(count)]


def through_cache(stream, vectors, **settings):
    """Return the number of semantic hits, and of wrong ones."""
    semantic = Semantic(vectors.__getitem__, **settings)
    cache, wrong = Cache(semantic=semantic), 0
    for text, label in stream:
        before = semantic.report().hits
        answer = cache.get_or_compute(text, lambda label=label: label)
        wrong += answer != label and semantic.report().hits > before
    assert semantic.report().failures == 0
    return semantic.report().hits, wrong


def through_cosine(stream, vectors):
    stored, labels, hits, wrong = np.empty((len(stream), 384), np.float32), [], 0, 0
    for text, label in stream:
        scores = stored[: len(labels)] @ vectors[text]
        if scores.max(initial=0) >= PLAIN_THRESHOLD:
            hits, wrong = hits + 1, wrong + (labels[scores.argmax()] != label)
        else:
            stored[len(labels)] = vectors[text]
            labels.append(label)
    return hits, wrong


def rates(method, streams, vectors, **settings):
    hits, wrong = np.sum([method(stream, vectors, **settings) for stream in streams], axis=0)
    return f"{hits / sum(map(len, streams)):.2%} / {wrong / hits:.2%}" if hits else "No hits"


def print_streams(title, sets, vectors, count):
    print(f"\n| {title} | Plain cosine 0.90 | Default | `max_error=0.01` |\n|---|---|---|---|")
    for name, queries in sets.items():
        streams = shuffles(queries, count)
        cells = [
            rates(through_cosine, streams, vectors),
            rates(through_cache, streams, vectors),
            rates(through_cache, streams, vectors, max_error=0.01),
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_pairs(pairs, vectors):
    cache, plain, ours = Cache(semantic=Semantic(vectors.__getitem__)), [], []
    for number, (first, second, _) in enumerate(pairs):
        plain.append(vectors[first] @ vectors[second] >= PLAIN_THRESHOLD)
        cache.get_or_compute(first, lambda: True, tenant=number + 1)
        ours.append(cache.get_or_compute(second, lambda: False, tenant=number + 1))
    same = np.array([pair[2] for pair in pairs])
    print("\n| PAWS | Plain cosine 0.90 | Default |\n|---|---|---|")
    for name, rows in [("Look-alikes accepted", ~same), ("Paraphrases kept", same)]:
        cells = [f"{np.sum(served, where=rows):,} of {rows.sum():,}" for served in (plain, ours)]
        print(f"| {name} | {' | '.join(cells)} |")


def print_search_time(entries):
    """Random vectors serve, as a scan takes the same time whatever they are."""
    noise = np.random.default_rng(0)
    semantic = Semantic(lambda _: noise.standard_normal(384), max_entries=entries)
    cache = Cache(semantic=semantic)
    # Filling it through the cache would search once for each entry.
    index: Index = cache._engine.matcher._index
    cache.get_or_compute("What is the first question?", lambda: "answer")
    [record] = index._records.values()
    for number in range(entries - 1):
        entry = replace(record.entry, key=number.to_bytes(32))
        vector = (noise.standard_normal(384) / 384**0.5).astype("<f2").tobytes()
        index.add(replace(record, entry=entry, vector=vector))

    def median_ms(function):
        times = []
        for number in range(300):
            start = time.perf_counter()
            function(number)
            times.append(time.perf_counter() - start)
        return f"{1000 * statistics.median(times):.2f} ms"

    query = noise.standard_normal(384).astype(np.float32)
    search = median_ms(lambda _: index.nearest(record.group, query))
    miss = median_ms(lambda n: cache.get_or_compute(f"What is question {n}?", lambda: "answer"))
    print(f"\nAt {len(index):,} entries, embedding aside: a search {search}, a whole miss {miss}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shuffles", type=int, default=10)
    parser.add_argument("--entries", type=int, default=100_000)
    parser.add_argument("--tuning", action="store_true", help="leave the held-out data unseen")
    arguments = parser.parse_args()
    folder, vectors = arguments.folder, Vectors()
    tuning, held_out = streams_in(folder)
    print_streams("Used for tuning", tuning, vectors, arguments.shuffles)
    if arguments.tuning:
        return
    print_streams("Held out", held_out, vectors, arguments.shuffles)
    print_pairs(paws(folder), vectors)
    print_search_time(arguments.entries)


if __name__ == "__main__":
    main()
