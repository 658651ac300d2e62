"""Joins the embedder, the index and the judge to the engine."""

import hashlib
import hmac
import logging
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from msgspec import structs

from .._concurrency.runtime import Runtime
from .._concurrency.workers import Workers
from .._engine.engine import Engine
from .._engine.lookup import Lookup
from .._errors import MissingExtraError
from .._invalidation.ledger import key_label
from .._storage.entry import Entry
from .._storage.stack import Found
from ._answers import answer_digest
from ._embedder import Embedder, Floats
from ._index import Index, packed
from ._journal import doomed_by, erase_stored, journals_of
from ._judge import Judge, Match, Verdict
from ._local_model import local_model
from ._question import Question, may_hold_context, question_in
from ._record import Record
from ._rewording import Rewording
from ._semantic import Semantic
from ._wording import Wording, wording_of

T = TypeVar("T")

_THREADS = 32
_FAILURES_BEFORE_REST = 3
_REST_SECONDS = 30
_SWEEP_SECONDS = 10

# Set while the user's embedder or verifier runs, as either may call a cached model.
_within: ContextVar[bool] = ContextVar("tiered_cache_matching", default=False)


@dataclass
class _Probe:
    """What is known of a lookup's question."""

    question: Question
    group: bytes
    vector: Floats
    wording: Wording
    rewording: Rewording
    verdict: Verdict = Verdict()  # noqa: RUF009
    withheld: Record | None = None


class SemanticMatcher:
    def __init__(self, settings: Semantic, engine: Engine) -> None:
        self._settings = settings
        self._engine = engine
        self._reporter = settings._reporter
        self._embedder = Embedder(settings.embedder)
        self._index = Index(settings.max_entries)
        self._judge = Judge(settings)
        self._journals = journals_of(engine, settings.max_entries)
        self._workers = Workers("semantic", _THREADS)
        self._failures = 0
        self._failed_at = self._swept_at = 0.0
        self._swept_seq = 0
        if settings.embedder is None:
            try:
                local_model.load()
            except MissingExtraError:
                raise
            except Exception as error:
                self._failed("loading the model", error)

    async def serve(self, rt: Runtime, lookup: Lookup[Any]) -> bool:
        try:
            probe = lookup.probe = await self._probe(rt, lookup)
            # With a fallback it has an answer of its own, which is due for renewal.
            if probe is None or lookup.fallback:
                return False
            served = await self._serve(rt, lookup, probe)
        except Exception as error:
            self._failed("matching a question", error)
            return False
        self._failures = 0
        return served

    async def _serve(self, rt: Runtime, lookup: Lookup[Any], probe: _Probe) -> bool:
        self._reporter.count("questions")
        verdict = probe.verdict = await self._aside(rt, partial(self._search, lookup, probe))
        if verdict.veto:
            self._reporter.count_veto(verdict.veto)
        for match in verdict.matches:
            found = await self._read(rt, lookup, match.record)
            if not found or not await self._verified(rt, probe, match):
                continue
            if verdict.withhold:
                probe.withheld = match.record
                self._reporter.count("withheld")
                return False
            # The verifier may have taken a while.
            if self._admits(lookup, found.entry) and self._engine.revive(
                lookup, found, semantic=True, score=round(match.score, 4)
            ):
                self._index.note_use(match.record)
                self._reporter.count("hits")
                self._engine.served(lookup, found, "semantic")
                return True
        return False

    async def _probe(self, rt: Runtime, lookup: Lookup[Any]) -> _Probe | None:
        engine, call = self._engine, lookup.call
        resting = 0 <= engine.clock() - self._failed_at < _REST_SECONDS
        if _within.get() or (resting and self._failures >= _FAILURES_BEFORE_REST):
            return None
        scope = engine.scope(call.options)
        question = question_in(lookup.request, call.options.question, scope)
        if question is None or len(question.text) > self._settings.max_length:
            return None
        if call.options.question is None and may_hold_context(question.text):
            self._reporter.count_veto("template")
            return None
        return await self._aside(rt, partial(self._examine, question))

    def _examine(self, question: Question) -> _Probe | None:
        vector = self._embedder(question.text)
        if vector is None:
            return None
        # The salt of the word hashes cannot be derived from the group, which is stored.
        group = hmac.digest(
            question.rest, f"{self._embedder.name} {len(vector)}".encode(), "sha256"
        )
        salt = _salt(question)
        wording, rewording = wording_of(question.text, salt), Rewording(question, salt)
        return _Probe(question, group[:16], vector, wording, rewording)

    def _search(self, lookup: Lookup[Any], probe: _Probe) -> Verdict:
        for journal in self._journals:
            journal.catch_up(self._take)
        ended = doomed_by(self._engine, None)
        now, seq = self._engine.clock(), self._engine.keeper.ledger.seq
        if seq != self._swept_seq and not 0 <= now - self._swept_at < _SWEEP_SECONDS:
            self._swept_seq, self._swept_at = seq, now
            self._index.sweep(ended)
        near = self._index.nearest(probe.group, probe.vector)
        for record in filter(ended, near.records):
            self._index.discard(record)
        usable = [r.entry.key != lookup.key and self._admits(lookup, r.entry) for r in near.records]
        may_audit = lookup.call.options.mode == "use"
        return self._judge.decide(probe.wording, probe.rewording, near.where(usable), may_audit)

    def _admits(self, lookup: Lookup[Any], entry: Entry) -> bool:
        """Invalidating a request's own key also ends the older answers that it could borrow."""
        labels = (*lookup.labels, key_label(lookup.key))
        return self._engine.keeper.validity(entry, labels) == "live"

    async def _read(self, rt: Runtime, lookup: Lookup[Any], record: Record) -> Found | None:
        stack, key = self._engine.stack, record.entry.key

        def accept(found: Found) -> bool:
            # A budget vouches for one answer, not for what has replaced it.
            same = found.entry.created == record.entry.created
            return (same or not self._settings.max_error) and self._admits(lookup, found.entry)

        found = await stack.read(rt, [key], self._engine.keeper.ledger, accept, stack.guarded_tiers)
        if not found and not any(guarded.failing for guarded in stack.guarded_tiers):
            self._index.discard(record)
        return found.get(key)

    async def _verified(self, rt: Runtime, probe: _Probe, match: Match) -> bool:
        verifier, stored = self._settings.verifier, match.record.text
        if verifier is None:
            return True
        if stored is None:
            return False
        # Not just truthy: a model's "no" is a true value.
        agreed = await self._aside(rt, lambda: verifier(probe.question.text, stored) in (True,))
        if not agreed:
            self._reporter.count_veto("verifier")
        return agreed

    async def learn(self, rt: Runtime, lookup: Lookup[Any], entry: Entry) -> None:
        try:
            refreshed = lookup.call.options.mode == "refresh"  # then `serve` has not seen it
            probe = await self._probe(rt, lookup) if refreshed else lookup.probe
            if isinstance(probe, _Probe):
                await self._aside(rt, partial(self._remember, probe, entry, lookup.reply))
        except Exception as error:
            self._failed("indexing a question", error)

    def _remember(self, probe: _Probe, entry: Entry, reply: object) -> None:
        answer, verdict = self._digest(probe, entry, reply), probe.verdict
        if answer and probe.withheld and probe.withheld.answer:
            self._reporter.count("compared")
            if answer != probe.withheld.answer:
                self._reporter.count("differed")
        lesson = verdict.lesson if answer else None
        record = Record(
            group=probe.group,
            entry=structs.replace(entry, kind="", model="", usage={}, payload=b""),
            vector=packed(probe.vector),
            wording=probe.wording,
            answer=answer,
            lesson=lesson and structs.replace(lesson, wrong=answer != verdict.expected),
            text=probe.question.text if self._settings.verifier else None,
            form=probe.rewording.form,
        )
        self._take(record)
        for journal in self._journals:
            journal.append(record)

    def _digest(self, probe: _Probe, entry: Entry, reply: object) -> bytes:
        settings = self._settings
        try:
            return answer_digest(entry.kind, reply, settings.answer, _salt(probe.question))
        except Exception as error:
            if settings.max_error or settings.shadow:
                self._warn("reading an answer to compare it", error)
            return b""

    def _take(self, record: Record) -> None:
        if not doomed_by(self._engine, None)(record) and self._index.add(record):
            self._judge.learn(record)

    def erase(self, label: int | None) -> None:
        self._index.sweep(doomed_by(self._engine, label))
        erase_stored(self._engine, label)

    async def _aside(self, rt: Runtime, function: Callable[[], T]) -> T:
        """Run work in a thread, so that it has a deadline and holds up no event loop."""
        context = copy_context()  # a cached embedder must see the request's tenant
        context.run(_within.set, True)
        future = self._workers.submit(partial(context.run, function))
        if await rt.wait(future, self._settings.timeout):
            return future.result()
        future.cancel()
        raise TimeoutError

    def _failed(self, doing: str, error: Exception) -> None:
        self._failures, self._failed_at = self._failures + 1, self._engine.clock()
        self._reporter.count("failures")
        self._warn(doing, error)

    def _warn(self, doing: str, error: Exception) -> None:
        # The error's own message could quote a prompt.
        line = f"No semantic match: {doing} raised {type(error).__name__}. Exact caching goes on."
        self._engine.events.say(logging.WARNING, line)


def _salt(question: Question) -> bytes:
    return hashlib.sha256(b"salt" + question.rest).digest()
