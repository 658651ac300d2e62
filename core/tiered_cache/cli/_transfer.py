"""`export` and `import`."""

from collections import Counter
from pathlib import Path

from .._admin import transfer
from .._errors import ConfigurationError
from ._output import Report, counted, progress
from ._target import Target


def export(target: Target, path: Path, labels: set[int]) -> Report:
    ledger, envelope = target.ledger(), target.engine.stack.envelope
    if ledger is None:
        raise ConfigurationError(f"Nothing has used {target}. Check --namespace and the tiers.")
    with progress("Exporting") as advance:
        count = transfer.export(target.engine, ledger, path, labels, advance)
    data = {"namespace": target.namespace, "exported": count, "sealed": envelope.sealed}
    privacy = "It is encrypted with the secret" if envelope.sealed else "It is not encrypted"
    return Report(data, [f"Wrote {counted(count)} of {target} to {path}. {privacy}."])


def import_(target: Target, path: Path) -> Report:
    counts = Counter(dict.fromkeys(("imported", "present", "expired", "invalidated"), 0))
    with progress("Importing", transfer.count_entries(target.engine, path)) as advance:
        for outcomes in transfer.import_batches(target.engine, path):
            counts.update(outcomes)
            target.check_tiers(each_wrote=counts["imported"])
            advance(outcomes.total())
    done = (
        f"Imported {counted(counts['imported'])} into {target}. Left out: {counts['present']:,} "
        f"already there, {counts['expired']:,} expired, {counts['invalidated']:,} invalidated."
    )
    return Report({"namespace": target.namespace, **counts}, [done])
