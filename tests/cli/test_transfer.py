import pytest

from support.models import chat_model
from tiered_cache import Cache, CacheMiss, options


@pytest.fixture
def file(tmp_path):
    return tmp_path / "answers.jsonl"


@pytest.fixture
def fresh(tmp_path):
    return str(tmp_path / "fresh.db")


def test_a_recording_replays_in_a_fresh_cache(cli, fleet, redis, file, fresh, provider):
    from langchain_tiered_cache import cached

    recorder = cached(chat_model(provider.url), Cache(**fleet))
    answers = [recorder.invoke(f"question {n}").content for n in range(10)]
    redis.client.delete(*redis.entries()[:4])

    assert cli("export", file, "--json", **fleet).data["exported"] == 10
    assert cli("import", file, "--json", disk=fresh).data["imported"] == 10

    replayer = cached(chat_model(provider.url), Cache(disk=fresh))
    with options(mode="only"):
        assert [replayer.invoke(f"question {n}").content for n in range(10)] == answers
        with pytest.raises(CacheMiss):
            replayer.invoke("a new question")
    assert provider.calls == 10
    assert file.stat().st_mode & 0o077 == 0


def test_deadlines_hold(cli, disk, fleet, file, model, clock, served, monkeypatch):
    source = Cache(disk=disk)
    for seconds in (100, 1000):
        source.get_or_compute(seconds, model, ttl=seconds)
    cli("export", file, disk=disk)
    clock.advance(500)
    monkeypatch.setitem(Cache.__init__.__kwdefaults__, "clock", clock)

    data = cli("import", file, "--json", **fleet).data

    assert (data["imported"], data["expired"]) == (1, 1)
    target = Cache(**fleet)
    assert served(target, 1000) == "answer 2"
    clock.advance(600)
    assert served(target, 1000) is None


@pytest.mark.parametrize("same_cache", [True, False])
def test_an_import_undoes_no_invalidation(cli, disk, fresh, file, model, served, same_cache):
    source, place = Cache(disk=disk), disk if same_cache else fresh
    for tag in ("before", "between", "after", "never"):
        source.get_or_compute(tag, model, tags=[tag])
    source.invalidate(tag="before")
    assert cli("export", file, "--json", disk=disk).data["exported"] == 3
    Cache(disk=place).invalidate(tag="between")

    assert cli("import", file, "--json", disk=place).data["invalidated"] == 1

    target = Cache(disk=place)
    assert [served(target, tag) for tag in ("before", "between", "after")] == [
        None,
        None,
        "answer 3",
    ]
    assert served(target, "never", tags=["before"]) is None  # as in the cache that it came from
    target.invalidate(tag="after")
    cli("import", file, disk=place)
    assert [served(Cache(disk=place), tag) for tag in ("after", "never")] == [None, "answer 4"]


def test_an_earlier_clear_on_either_side_ends_nothing(cli, disk, fresh, file, model, served):
    source, target = Cache(disk=disk), Cache(disk=fresh)
    target.clear()
    target.get_or_compute("own", model)
    source.clear()
    source.get_or_compute("theirs", model)
    cli("export", file, disk=disk)
    cli("import", file, disk=fresh)
    assert [served(Cache(disk=fresh), q) for q in ("own", "theirs")] == ["answer 1", "answer 2"]


def test_a_newer_answer_is_kept(cli, disk, fresh, file, model, served):
    Cache(disk=disk).get_or_compute("a", model)
    Cache(disk=fresh).get_or_compute("a", model)
    cli("export", file, disk=disk)
    assert cli("import", file, "--json", disk=fresh).data["present"] == 1
    assert served(Cache(disk=fresh), "a") == "answer 2"


def test_one_tenant_can_be_exported(cli, disk, fresh, file, model, served):
    for tenant in ("acme", "globex"):
        Cache(disk=disk).get_or_compute("a", model, tenant=tenant)
    cli("export", file, disk=disk, tenant="acme")
    cli("import", file, disk=fresh)
    answers = [served(Cache(disk=fresh), "a", tenant=t) for t in ("acme", "globex", None)]
    assert answers == ["answer 1", None, None]


def test_a_sealed_export_needs_the_secret(cli, disk, fresh, file, model, served, monkeypatch):
    Cache(disk=disk, secret="open sesame").get_or_compute("a", model)
    with monkeypatch.context() as patch:
        patch.setenv("TIERED_CACHE_SECRET", "open sesame")
        assert cli("export", file, "--json", disk=disk).data["sealed"]
    assert "TIERED_CACHE_SECRET" in cli("import", file, disk=fresh).err
    monkeypatch.setenv("TIERED_CACHE_SECRET", "open sesame")
    assert cli("import", file, disk=fresh).code == 0
    assert served(Cache(disk=fresh, secret="open sesame"), "a") == "answer 1"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: lines[:-1], "incomplete"),
        (lambda lines: [*lines[:2], lines[2][:30] + lines[2][34:], lines[3]], "line 3 is damaged"),
        (lambda lines: [b"SQLite format 3\0\xff"], "not a file from"),
        (lambda lines: [], "not a file from"),
        (lambda lines: [lines[0].replace(b"default", b"shop"), *lines[1:]], "--namespace"),
    ],
)
def test_a_bad_file_imports_nothing(cli, disk, fresh, file, model, served, damage, message):
    for request in "ab":
        Cache(disk=disk).get_or_compute(request, model)
    cli("export", file, disk=disk)
    file.write_bytes(b"\r\n".join(damage(file.read_bytes().splitlines())))
    code, _, err = cli("import", file, disk=fresh)
    assert code == 2
    assert message in err
    assert [served(Cache(disk=fresh), request) for request in "ab"] == [None, None]


def test_export_replaces_only_an_export(cli, disk, file, model, served):
    Cache(disk=disk).get_or_compute("a", model)
    assert [cli("export", file, disk=disk).code for _ in range(2)] == [0, 0]
    assert "is not an export" in cli("export", disk, disk=disk).err
    assert served(Cache(disk=disk), "a") == "answer 1"


def test_an_import_that_a_tier_refuses_fails(cli, disk, redis, gcs, file, model):
    Cache(disk=disk).get_or_compute("a", model)
    cli("export", file, disk=disk)
    redis.client.config_set("maxmemory", 1)
    code, _, err = cli("import", file, redis=redis.url, gcs="gs://answers/llm")
    assert code == 1
    assert "redis tier failed" in err


def test_deeply_nested_json_is_refused_by_name(cli, disk, tmp_path):
    path = tmp_path / "deep.jsonl"
    path.write_text('{"other": ' + "[" * 100_000)
    result = cli("import", path, disk=disk)
    assert result.code == 2 and "tiered-cache export" in " ".join(result.err.split())
