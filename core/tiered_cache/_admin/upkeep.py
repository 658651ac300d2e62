"""Work on whole tiers. It blocks, and raises `TierError` when a tier fails."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from .. import _checks
from .._engine.engine import Engine
from .._errors import ConfigurationError, TierError
from .._events import logger
from .._invalidation.ledger import ANY_TAG, key_label, label
from .._invalidation.validity import validity
from .._storage.entry import DamagedError
from .._storage.guarded_tier import GuardedTier
from .._storage.stack import Found, batches

# A scan of a shared Redis can pass many foreign keys for each of ours.
_PATIENCE = 60
_PAGE = 200
_INCOMPLETE = "The purge is incomplete, so repeat it: "


def name_pages(engine: Engine, guarded: GuardedTier) -> Iterator[list[str]]:
    names = guarded.tier.scan(engine.stack.prefix)
    while page := guarded.call(lambda: list(islice(names, _PAGE)), patience=_PATIENCE):
        yield page


def _blobs(guarded: GuardedTier, names: list[str]) -> Iterator[tuple[str, bytes]]:
    for batch in batches(names, guarded.tier.batch_size):
        blobs = guarded.call(partial(guarded.tier.get_many, batch), patience=_PATIENCE)
        yield from ((n, blob) for n, blob in zip(batch, blobs, strict=True) if blob is not None)


def fetch(engine: Engine, guarded: GuardedTier, names: list[str]) -> dict[str, Found | None]:
    """Return those of the named entries that a tier holds. Those that cannot be read are None."""
    return {name: _opened(engine, guarded, name, blob) for name, blob in _blobs(guarded, names)}


def pages(engine: Engine, guarded: GuardedTier) -> Iterator[dict[str, Found | None]]:
    """Yield all that a tier holds, some at a time."""
    return (fetch(engine, guarded, names) for names in name_pages(engine, guarded))


def _opened(engine: Engine, guarded: GuardedTier, name: str, blob: bytes) -> Found | None:
    try:
        entry = engine.stack.envelope.read_entry(blob)
    except DamagedError:
        return None
    in_place = engine.stack.name(entry.key, entry.epoch) == name
    return Found(entry, blob, guarded.name) if in_place else None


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

    erased: set[str] = set()
    foreign: set[str] = set()

    def doomed(guarded: GuardedTier, name: str, blob: bytes) -> bool:
        if engine.stack.envelope.is_foreign(blob):  # it may be live, and anybody's
            foreign.add(name)
            return False
        if (found := _opened(engine, guarded, name, blob)) is None:
            return True
        if tenant is None:
            return validity(found.entry, ledger, now, slack=slack) != "live"
        return tenant in found.entry.labels

    failures = []
    try:
        _erase_questions(engine, tenant)
    except TierError as error:
        failures.append(str(error).removeprefix(_INCOMPLETE))
    # The lowest first, so that nothing is promoted.
    for guarded in reversed(engine.stack.guarded_tiers):
        try:
            for page in name_pages(engine, guarded):
                names = [n for n, blob in _blobs(guarded, page) if doomed(guarded, n, blob)]
                for batch in batches(names, guarded.tier.batch_size):
                    guarded.call(partial(guarded.tier.delete_many, batch), patience=_PATIENCE)
                erased.update(names)
                progress(len(page))
            # Even with nothing to erase: the disk's log may hold rows that went earlier.
            guarded.call(partial(guarded.tier.delete_many, []), patience=_PATIENCE)
        except TierError as error:
            failures.append(str(error))
    if foreign:
        left = f"it left the entries that need a secret which was not given ({len(foreign):,})"
        if tenant is None:
            logger.warning("The purge is done, but %s.", left)
        else:
            failures.append(left)
    if failures:
        raise TierError(_INCOMPLETE + "; ".join(dict.fromkeys(failures)))
    engine.popularity.forget(erased)
    return len(erased)


def _erase_questions(engine: Engine, tenant: int | None) -> None:
    if engine.matcher:
        engine.matcher.erase(tenant)
    else:  # other instances may match by meaning
        from ..semantic import erase_stored

        erase_stored(engine, tenant)
