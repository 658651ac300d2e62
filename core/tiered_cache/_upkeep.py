"""Work on whole tiers. It blocks, and raises `TierError` when a tier fails."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from . import _checks
from ._engine import Engine
from ._entry import DamagedError, Entry
from ._errors import ConfigurationError, TierError
from ._ledger import ANY_TAG, key_label, label
from ._link import Link
from ._stack import Found, batches
from ._validity import validity

# A scan of a shared Redis can pass many foreign keys for each of ours.
_PATIENCE = 60
_PAGE = 200
_INCOMPLETE = "The purge is incomplete, so repeat it: "


def name_pages(engine: Engine, link: Link) -> Iterator[list[str]]:
    names = link.tier.scan(engine.stack.prefix)
    while page := link.call(lambda: list(islice(names, _PAGE)), patience=_PATIENCE):
        yield page


def fetch(engine: Engine, link: Link, names: list[str]) -> dict[str, Found | None]:
    """Return those of the named entries that a tier holds. Those that cannot be read are None."""
    held = {}
    for batch in batches(names, link.tier.batch_size):
        blobs = link.call(partial(link.tier.get_many, batch), patience=_PATIENCE)
        for name, blob in zip(batch, blobs, strict=True):
            if blob is not None:
                held[name] = _opened(engine, link, name, blob)
    return held


def pages(engine: Engine, link: Link) -> Iterator[dict[str, Found | None]]:
    """Yield all that a tier holds, some at a time."""
    return (fetch(engine, link, names) for names in name_pages(engine, link))


def _opened(engine: Engine, link: Link, name: str, blob: bytes) -> Found | None:
    try:
        entry = engine.stack.envelope.read_entry(blob)
    except DamagedError:
        return None
    in_place = engine.stack.name(entry.key, entry.epoch) == name
    return Found(entry, blob, link.name) if in_place else None


def labels_for(tag: object, tenant: object, key: object) -> list[int]:
    if key is not None and tag is None and tenant is None:
        return [key_label(_checks.hex_key(key))]
    if key is not None or (tag is None and tenant is None):
        raise ConfigurationError("Give tag, tenant or both, or else key. clear() ends everything.")
    owner = None if tenant is None else _checks.label("tenant", tenant)
    tags = [None] if tag is None else [*_checks.labels("A tag", tag)]
    return [label(owner, name) for name in tags + [ANY_TAG] * any(tags)]


def purge(engine: Engine, tenant: int | None, progress: Callable[[int], object]) -> int:
    """Erase a tenant's entries or else the ended ones, and those too damaged to tell."""
    ledger, now = engine.keeper.ledger, engine.clock()
    slack = engine.settings.resilience.seconds("stale_if_error")

    def doomed(entry: Entry) -> bool:
        if tenant is None:
            return validity(entry, ledger, now, slack=slack) != "live"
        return tenant in entry.labels

    erased: set[str] = set()
    failures = []
    try:
        _erase_questions(engine, tenant)
    except TierError as error:
        failures.append(str(error).removeprefix(_INCOMPLETE))
    for link in reversed(engine.stack.links):  # the lowest first, so that nothing is promoted
        try:
            for page in pages(engine, link):
                names = [name for name, found in page.items() if not found or doomed(found.entry)]
                for batch in batches(names, link.tier.batch_size):
                    link.call(partial(link.tier.delete_many, batch), patience=_PATIENCE)
                erased.update(names)
                progress(len(page))
            # Even with nothing to erase: the disk's log may hold rows that went earlier.
            link.call(partial(link.tier.delete_many, []), patience=_PATIENCE)
        except TierError as error:
            failures.append(str(error))
    if failures:
        raise TierError(_INCOMPLETE + "; ".join(dict.fromkeys(failures)))
    engine.heat.forget(erased)
    return len(erased)


def _erase_questions(engine: Engine, tenant: int | None) -> None:
    if engine.matcher:
        engine.matcher.erase(tenant)
    else:  # other instances may match by meaning
        from .semantic import erase_stored

        erase_stored(engine, tenant)
