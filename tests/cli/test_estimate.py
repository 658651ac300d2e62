import json
import random
from datetime import UTC, datetime

import pytest

from tiered_cache import Cache

START = 1_750_000_000
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}


def body(text="hello", **settings):
    return {"model": "my-model", "messages": [{"role": "user", "content": text}], **settings}


@pytest.fixture
def estimate(cli, tmp_path):
    def run(records, *flags):
        lines = [r if isinstance(r, bytes) else json.dumps(r).encode() for r in records]
        (tmp_path / "log.jsonl").write_bytes(b"\n".join(lines))
        return cli("estimate", tmp_path / "log.jsonl", *flags)

    return run


def test_the_forecast_is_what_a_real_cache_then_does(estimate, clock):
    chance, log, now = random.Random(1), [], START
    for _ in range(400):
        now += chance.randrange(240)
        request = body(str(chance.randrange(30)), temperature=chance.choice([0, 0, 0, 1.5]))
        log.append({"time": now, "body": request, "usage": USAGE})

    data = estimate(log, "--json", "--ttl=10m", "--ttl=2h", "--price=my-model=2,8").data

    assert [row["ttl"] for row in data["lifetimes"]] == [600, 7200]
    for row in data["lifetimes"]:
        cache = Cache(ttl=row["ttl"], clock=clock, prices={"my-model": (2, 8)})
        for line in log:
            clock.now = line["time"]
            cache.get_or_compute(line["body"], lambda: {"usage": USAGE})
        stats = cache.stats()
        assert stats.hits > 0
        for figure in ("hits", "misses", "hit_rate", "tokens_saved", "cost_saved"):
            assert row[figure] == getattr(stats, figure)
        assert data["bypasses"] == stats.bypasses


def test_the_same_request_is_recognised_however_it_was_logged(estimate):
    moment = datetime.fromtimestamp(START, UTC)
    plain = body(temperature=0)
    reordered = {"messages": [{"content": "hello", "role": "user"}], "temperature": 0.0}
    log = [
        b"\xef\xbb\xbf" + json.dumps(plain | {"time": START}).encode() + b"\r",
        b"  ",
        plain | {"timestamp": START * 1000, "usage": USAGE, "stream": True, "seed": None},
        reordered | {"model": "my-model", "created": str(START), "usage": USAGE, "latency": 3},
        {"custom_id": "1", "body": plain, "time": moment.isoformat(), "usage": USAGE},
        {"request": plain, "response": {"body": {"usage": USAGE}}, "time": f"{moment:%F %T}"},
    ]
    [row] = estimate(log, "--json", "--ttl=1m", "--ignore=latency").data["lifetimes"]
    assert (row["hits"], row["misses"], row["tokens_saved"]) == (4, 1, 4400)
    assert row["cost_saved"] is None


def test_tenants_and_settings_set_requests_apart(estimate):
    log = [body(), body(max_tokens=5), {"body": body(), "tenant": "acme"}, body("hello ")]
    assert estimate(log, "--json").data["lifetimes"][0]["hits"] == 0


def test_what_limits_the_forecast_is_said(estimate):
    out = estimate([body(), body()]).out
    assert "no times" in out
    assert ["for", "ever", "50.0%", "1", "1", "0", "unknown"] in map(str.split, out.splitlines())
    hours = [body(time=START + 3600 * hour) for hour in (3, 1, 2)]
    assert "not in order" in estimate(hours).out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"model": "private', "not JSON"),
        (b"\xff\xfe{", "not UTF-8"),
        ([body()], "not a JSON object"),
        ({"model": "m"}, "no messages"),
        ({"prompt": "private"}, "no model"),
        (body(time="01/02/2024"), "'01/02/2024' is neither"),
        (body(time=START), "some lines have a time"),
        (body(usage={"prompt_tokens": -1}), "prompt_tokens must be"),
    ],
)
def test_a_bad_line_is_named_by_its_number(estimate, line, message):
    code, out, err = estimate([body(), b"", line])
    assert (code, out) == (2, "")
    assert "line 3: " in err
    assert message in err
    assert "private" not in err


def test_other_mistakes(cli, estimate, tmp_path):
    results = {
        "holds no requests": estimate([]),
        "--ttl must be": estimate([body()], "--ttl=soon"),
        "--price must be": estimate([body()], "--price=3"),
        "No such file": cli("estimate", tmp_path / "absent"),
        "Is a directory": cli("estimate", tmp_path),
    }
    for message, (code, _, err) in results.items():
        assert code == 2
        assert message in err
