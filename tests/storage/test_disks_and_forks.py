"""A disk that is read-only, full, damaged or deleted, and a process that forks."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from support.doubles import stored
from support.processes import in_new_process
from tiered_cache import Cache, DiskTier


def use_read_only(path):
    import os

    from support.doubles import Model
    from tiered_cache import Cache

    Cache().get_or_compute("import what is needed while that is allowed", Model())
    if os.getuid() == 0:
        os.setuid(65534)  # permissions do not bind root
    cache, model = Cache(disk=path), Model()
    return [cache.get_or_compute(request, model) for request in ("q", *"abcda", "q2")]


def test_a_read_only_file_in_a_read_only_folder_is_read():
    with tempfile.TemporaryDirectory() as folder:
        with Cache(disk=f"{folder}/cache.db") as cache:
            for request in ("q", "q2"):
                cache.get_or_compute(request, lambda: "stored")
        os.chmod(f"{folder}/cache.db", 0o444)
        os.chmod(folder, 0o555)
        answers = in_new_process(use_read_only, f"{folder}/cache.db")
    assert answers == ["stored", *(f"answer {n}" for n in (1, 2, 3, 4, 1)), "stored"]


def fill_the_disk(path):
    import os
    import resource

    from support.doubles import stored
    from support.redis_server import until
    from tiered_cache import Cache

    cache = Cache(disk=path)
    cache.get_or_compute("before", lambda: "stored")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    for number in range(50):
        reply = cache.get_or_compute(number, lambda: os.urandom(50_000))
        assert stored(cache, number) == reply
    assert cache.stats().tiers["disk"].errors
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    until(lambda: cache.stats().tiers["disk"].breaker == "closed")
    cache.get_or_compute("after", lambda: "stored")
    return [stored(Cache(disk=path), request) for request in ("before", "after")]


def test_a_full_disk_is_survived(disk):
    assert in_new_process(fill_the_disk, disk) == ["stored", "stored"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:5000],
        lambda data: data[:4096] + b"\xff" * (len(data) - 4096),
        lambda data: data[:200] + b"\xff" * (len(data) - 200),
    ],
    ids=["cut short", "pages overwritten", "schema overwritten"],
)
def test_a_damaged_file_is_replaced_and_no_copy_is_left(tmp_path, model, damage):
    path = tmp_path / "cache.db"
    with Cache(disk=path) as cache:
        for number in range(50):
            cache.get_or_compute(number, model)
    path.write_bytes(damage(path.read_bytes()))
    with Cache(disk=path) as cache:
        assert cache.get_or_compute("first", model) == "answer 51"
        cache.clear()
        cache.get_or_compute("q", model)
    assert os.listdir(tmp_path) == ["cache.db"]
    assert stored(Cache(disk=path), "q") == "answer 52"


def test_a_file_that_is_no_database_is_left_alone(disk, model, caplog):
    Path(disk).write_text(notes := "my notes\n" * 100)
    Cache(disk=disk).get_or_compute("q", model)
    assert stored(Cache(disk=disk), "q") == "answer 1"
    assert Path(disk).read_text() == notes
    assert "is not a cache file" in caplog.text


def test_deleting_the_file_empties_a_running_cache(disk, model, clock):
    cache = Cache(disk=disk, clock=clock)
    cache.get_or_compute("q", model)
    os.remove(disk)
    clock.advance(1)
    assert cache.get_or_compute("q", model) == "answer 2"
    assert stored(Cache(disk=disk), "q") == "answer 2"


def test_a_file_that_another_process_keeps_locked_fails_no_call(disk, model):
    with Cache(disk=DiskTier(disk, timeout=0.1)) as cache, closing(sqlite3.connect(disk)) as other:
        cache.get_or_compute("before", model)
        other.execute("BEGIN IMMEDIATE")
        assert [cache.get_or_compute(n % 5, model) for n in range(10)][-1] == "answer 6"
        assert cache.stats().tiers["disk"].errors == 1


def fork_while_busy(places, gate):
    import asyncio
    import multiprocessing
    import threading

    from support.doubles import HeldModel, patient, stored
    from support.waiters import until_waiting_in, watching
    from tiered_cache import Cache

    def work(name):
        for number in range(10):
            reply = f"{name} {number}"
            assert cache.get_or_compute(reply, lambda reply=reply: reply) == reply
        assert asyncio.run(cache.aget_or_compute(name, lambda: name)) == name
        cache.invalidate(tag=name)

    def child(name):
        work(name)
        with watching(gate):
            assert cache.get_or_compute("in flight", lambda: "not the parent's") == "answer 1"
        assert not any(tier.errors for tier in cache.stats().tiers.values())

    cache, held = Cache(**patient(**places)), HeldModel()
    work("warm")
    threading.Thread(target=cache.get_or_compute, args=("in flight", held)).start()
    held.started.wait()
    busy = threading.Thread(target=work, args=("parent",))
    busy.start()
    children = [multiprocessing.get_context("fork").Process(target=child, args=n) for n in "abc"]
    for process in children:
        process.start()
    until_waiting_in(gate, 3)
    held.go.set()
    for process in (*children, busy):
        process.join()
    assert [process.exitcode for process in children] == [0] * 3
    assert not any(tier.errors for tier in cache.stats().tiers.values())
    readers = [Cache(**patient(**{name: place})) for name, place in places.items()]
    return [[stored(reader, name) for name in (*"abc", "parent")] for reader in readers]


def test_a_fork_in_the_middle_of_things_leaves_parent_and_children_working(
    places, tmp_path_factory
):
    gate = str(tmp_path_factory.mktemp("gate"))
    assert in_new_process(fork_while_busy, places, gate) == [["a", "b", "c", "parent"]] * 3
