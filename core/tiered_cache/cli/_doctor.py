"""`doctor`: tries each tier as the cache uses it, and reads the settings that matter."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from .._errors import ConfigurationError, TierError
from .._metrics.tables import Table, duration
from .._providers.credentials import without_passwords
from .._storage.guarded_tier import GuardedTier
from ..tiers import GCSTier, Item, RedisTier
from ._output import Report
from ._target import Target

_READS = 5
_REACH_MENDS = {
    "disk": "Check the file's permissions and the free space. A damaged file can be deleted.",
    "redis": "Check the URL's host, port, password and TLS, and that the network lets you through.",
    "gcs": "Check the bucket's name and the credentials: gcloud auth application-default login",
}
_PERMISSION_MENDS = {
    "disk": "Make the file and its folder writable for this user, and free some space.",
    "redis": "Use the primary, free some memory, and allow this user ~tiered-cache/* +@read "
    "+@write +@transaction.",
    "gcs": "Grant this account roles/storage.objectUser on the bucket.",
}
_RULE = '{"rule": [{"action": {"type": "Delete"}, "condition": {"daysSinceCustomTime": 1}}]}'


class Finding(NamedTuple):
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    mend: str = ""


def examine(target: Target) -> Report:
    found = [
        (guarded.name, finding)
        for guarded in target.guarded_tiers
        for finding in _of_tier(target, guarded)
    ]
    if all(finding.status != "failed" for _, finding in found):
        found.append((target.guarded_tiers[-1].name, _namespace(target)))
    found = [(tier, f._replace(detail=without_passwords(f.detail))) for tier, f in found]
    ok = all(finding.status != "failed" for _, finding in found)
    table = Table(["Tier", "Check", "Result", "Detail"], [(tier, *f[:3]) for tier, f in found])
    mends = [f"To mend {tier} {f.check}: {f.mend}" for tier, f in found if f.mend]
    checks = [{"tier": tier, **finding._asdict()} for tier, finding in found]
    return Report({"ok": ok, "checks": checks}, [table, *mends], ok)


def _of_tier(target: Target, guarded: GuardedTier) -> Iterator[Finding]:
    tier, key = guarded.tier, f"{target.engine.root}doctor/{os.urandom(8).hex()}"
    try:
        guarded.call(lambda: tier.get_many([key]), patience=4)
        latency = statistics.median(_timed(guarded, key) for _ in range(_READS))
    except TierError:
        yield Finding("reach", "failed", guarded.last_error, _REACH_MENDS[guarded.name])
        return
    yield Finding("reach", "ok", "it answers")
    detail = f"a read takes {duration(latency)}, and the timeout is {duration(tier.timeout)}"
    if latency < tier.timeout / 4:
        yield Finding("latency", "ok", detail)
    else:
        mend = f"Run in the tier's region, or raise {type(tier).__name__}(timeout=...)."
        yield Finding("latency", "warning", detail, mend)
    yield _permissions(guarded, key)
    if isinstance(tier, RedisTier):
        yield _eviction(tier, holds_ledger=guarded is target.guarded_tiers[-1])
    elif isinstance(tier, GCSTier):
        yield from _bucket(tier, tier.prefix + target.engine.root)


def _timed(guarded: GuardedTier, key: str) -> float:
    started = time.perf_counter()
    guarded.call(lambda: guarded.tier.get_many([key]), patience=4)
    return time.perf_counter() - started


def _permissions(guarded: GuardedTier, key: str) -> Finding:
    tier, value = guarded.tier, os.urandom(16)
    steps: dict[str, Callable[[], object]] = {
        "write": lambda: tier.set_many([Item(key, value, ttl=60)]),
        "read": lambda: tier.get_many([key]),
        # A scan that ends at once: a full one can take minutes on a shared Redis.
        "list": lambda: tier.client.scan() if isinstance(tier, RedisTier) else list(tier.scan(key)),
        "delete": lambda: tier.delete_many([key]),
    }
    for step, attempt in steps.items():
        try:
            result = guarded.call(attempt, patience=4)
            problem = "another value came back" if step == "read" and result != [value] else ""
        except TierError:
            problem = guarded.last_error
        if problem:
            detail = f"cannot {step}: {problem}"
            return Finding("permissions", "failed", detail, _PERMISSION_MENDS[guarded.name])
    return Finding("permissions", "ok", ", ".join(steps))


def _eviction(tier: RedisTier, holds_ledger: bool) -> Finding:
    try:
        memory = tier.client.info("memory")  # managed servers block CONFIG
        policy, bounded = memory["maxmemory_policy"], memory["maxmemory"]
    except Exception as error:
        detail = f"the policy cannot be read ({type(error).__name__})"
        return Finding("eviction", "warning", detail, "Allow INFO, or check for volatile-lru.")
    mend = "Set maxmemory-policy to volatile-lru or volatile-lfu."
    if not bounded:
        detail = "there is no maxmemory, so Redis can fill its machine"
        return Finding("eviction", "warning", detail, f"Set maxmemory. {mend}")
    if policy == "noeviction":
        return Finding("eviction", "warning", "noeviction: a full Redis refuses writes", mend)
    if policy.startswith("allkeys") and holds_ledger:
        detail = f"{policy} can evict the record of invalidations, which empties the cache"
        return Finding("eviction", "warning", detail, mend)
    return Finding("eviction", "ok", policy)


def _bucket(tier: GCSTier, root: str) -> Iterator[Finding]:
    bucket, update = tier.bucket, f"gcloud storage buckets update gs://{tier.bucket_name}"
    try:
        bucket.reload(timeout=4 * tier.timeout, retry=None)
    except Exception as error:
        detail = f"the bucket's settings cannot be read ({type(error).__name__})"
        mend = "Run doctor from an account with storage.buckets.get. The cache does not need it."
        yield Finding("settings", "warning", detail, mend)
        return
    rules = [
        rule["condition"]
        for rule in bucket.lifecycle_rules
        if rule["action"]["type"] == "Delete" and _covers(rule["condition"], f"{root}e/")
    ]
    mend = f"Save {_RULE} as rule.json, with any rules to keep, then: {update} "
    mend += "--lifecycle-file=rule.json"
    by_deadline = [rule for rule in rules if "daysSinceCustomTime" in rule]
    by_age = [rule for rule in rules if "age" in rule and rule not in by_deadline]
    if any(_covers(rule, f"{root}ledger") for rule in by_age):
        detail = "a rule deletes by age, so it can delete the record of invalidations"
        yield Finding("lifecycle", "warning", detail, mend)
    elif by_deadline:
        yield Finding("lifecycle", "ok", "a daysSinceCustomTime rule deletes expired entries")
    else:
        yield Finding("lifecycle", "warning", "no rule deletes entries at their deadline", mend)
    if kept := bucket.soft_delete_policy.retention_duration_seconds:
        detail = f"erased entries are kept and billed for {duration(kept)}"
        yield Finding("soft delete", "warning", detail, f"{update} --clear-soft-delete")
    else:
        yield Finding("soft delete", "ok", "off")
    if bucket.versioning_enabled:
        detail = "erased entries are kept as old versions"
        yield Finding("versioning", "warning", detail, f"{update} --no-versioning")


def _covers(condition: dict[str, Any], name: str) -> bool:
    if condition.get("matchesSuffix") or condition.get("isLive") is False:
        return False
    return name.startswith(tuple(condition.get("matchesPrefix") or [""]))


def _namespace(target: Target) -> Finding:
    try:
        ledger = target.ledger()
    except (ConfigurationError, TierError) as error:
        return Finding("namespace", "failed", str(error))
    state = "is in use" if ledger else "has not been used yet"
    return Finding("namespace", "ok", f"{target.namespace!r} {state}")
