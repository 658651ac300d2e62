import json

import pytest

BY_DEADLINE = {"action": {"type": "Delete"}, "condition": {"daysSinceCustomTime": 1}}


@pytest.fixture
def doctor(cli):
    def run(**flags):
        code, out, _ = cli("doctor", "--json", **flags)
        checks = json.loads(out)["checks"]
        return code, {(c["tier"], c["check"]): c for c in checks if c["status"] != "ok"}

    return run


def test_a_healthy_fleet_passes_and_keeps_no_trace(doctor, fleet, redis, gcs):
    redis.client.config_set("maxmemory", "50mb")
    redis.client.config_set("maxmemory-policy", "volatile-lru")
    gcs.bucket_settings = {"lifecycle": {"rule": [BY_DEADLINE]}}
    code, problems = doctor(**fleet)
    assert (code, {check for _, check in problems} - {"latency"}) == (0, set())
    assert (redis.client.keys(), gcs.objects) == ([], {})


@pytest.mark.parametrize(
    ("memory", "policy", "detail"),
    [
        (0, "volatile-lru", "no maxmemory"),
        ("50mb", "noeviction", "refuses writes"),
        ("50mb", "allkeys-lru", "record of invalidations"),
    ],
)
def test_eviction_is_read_where_config_is_blocked(doctor, start_redis, memory, policy, detail):
    settings = f"maxmemory {memory}", f"maxmemory-policy {policy}", 'rename-command CONFIG ""'
    code, problems = doctor(redis=start_redis(*settings).url)
    assert code == 0
    assert detail in problems["redis", "eviction"]["detail"]
    assert "volatile-lru" in problems["redis", "eviction"]["mend"]


@pytest.mark.parametrize(
    ("condition", "detail"),
    [
        ({"daysSinceCustomTime": 1, "matchesPrefix": ["elsewhere/"]}, "no rule"),
        ({"age": 30}, "deletes by age"),
    ],
)
def test_bucket_settings_come_with_their_mends(cli, doctor, gcs, condition, detail):
    gcs.bucket_settings = {
        "lifecycle": {"rule": [BY_DEADLINE | {"condition": condition}]},
        "softDeletePolicy": {"retentionDurationSeconds": "604800"},
        "versioning": {"enabled": True},
    }
    _, problems = doctor(gcs="gs://answers/llm")
    assert detail in problems["gcs", "lifecycle"]["detail"]
    assert "7 d" in problems["gcs", "soft delete"]["detail"]
    out = cli("doctor", gcs="gs://answers/llm").out
    for mend in (json.dumps(BY_DEADLINE), "--clear-soft-delete", "--no-versioning"):
        assert mend in out


def test_refusals_fail(doctor, fleet, redis, gcs):
    gcs.read_only = True
    redis.client.execute_command("ACL", "SETUSER", "default", "-del")
    code, problems = doctor(**fleet)
    assert code == 1
    assert "cannot delete" in problems["redis", "permissions"]["detail"]
    assert "objectUser" in problems["gcs", "permissions"]["mend"]
    assert "does not exist" in doctor(gcs="gs://absent")[1]["gcs", "reach"]["detail"]
