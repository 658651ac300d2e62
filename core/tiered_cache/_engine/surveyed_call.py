"""A call of the application's code: surveyed before it runs, and checked after."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial
from typing import Any, Generic, TypeVar

from msgspec import msgpack, structs

from .._blocks import current_options, using
from .._errors import Uncacheable
from .._events import logger
from .._invalidation.ledger import ANY_TAG
from .._keys.canonical import Keyer, tagged
from .._keys.classes import framework_of
from .._keys.dependencies import Dependencies
from .._keys.files import FileWatch
from .._keys.frameworks import frameworks
from .._keys.objects import Reader
from .._keys.stores import Stores
from .._keys.survey import Survey
from .._policy import Policy
from .call import Call

T = TypeVar("T")
_STARTS_THREADS = ("Thread", "ThreadPoolExecutor", "ThreadPool", "submit", "map", "run_in_executor")
_SLOW_SECONDS = 0.02


class SurveyedCall(Call[T], Generic[T]):
    """A call that runs the application's code."""

    advice = "cached(..., depends_on=lambda: version)"
    survey: Survey | None = None
    observes_retrievers = False

    def take_survey(
        self,
        keyer: Keyer,
        policy: Policy,
        read: Callable[[Reader], dict[str, Any]],
        dependencies: Dependencies | None,
        arguments: Mapping[str, Any] = {},
    ) -> Survey:
        self._again = partial(Survey, read, policy, dependencies, arguments)
        with self._advising():
            started = time.perf_counter()
            self.survey = survey = self._again()
        if not dependencies and time.perf_counter() - started > _SLOW_SECONDS:
            _advise_on_speed(self.advice)
        reader = survey.reader
        keyer.types.update(reader.types)
        self._files = FileWatch()
        self._stores = Stores(store for store, is_remote in reader.stores.values() if not is_remote)
        seen = "retriever" if self.observes_retrievers else "cached"
        self._cites_all = all(
            "retriever" in way and seen in way
            for way in reader.ways_to_stores
            if "store" not in way
        )
        if not self._cites_all:
            self.tags = self.tags | {ANY_TAG}
        return survey

    def run_settings(self, reader: Reader) -> list[object]:
        """Return what the code may read from the run or the globals of a framework."""
        reader.catch_up()
        used = reader.frameworks.union(map(framework_of, reader.libraries))
        found = (f.surroundings(reader.words) for f in frameworks() if f in used)
        return [reader.given("config", settings) for settings in found if settings]

    def cited(self, reply: T) -> Collection[str | None]:
        """Return the ids of the documents that the call's retrievers found."""
        return ()

    def watching(self) -> AbstractContextManager[object]:
        stack, ambient = ExitStack(), current_options()
        owned = structs.replace(ambient.owned_like(self.options), repeat=self.options.repeat)
        if owned != ambient:  # for the calls within
            stack.enter_context(using(owned))
        if self.survey:
            reader = self.survey.reader
            threads = not reader.names.isdisjoint(_STARTS_THREADS)
            stack.enter_context(
                self._files.listening(vouched=reader.vouched, starts_threads=threads)
            )
        return stack

    def check_unchanged(self) -> None:
        if not (survey := self.survey):
            return
        with self._advising():
            changed = list(survey.differences(later := self._again(survey)))
            if vouched := survey.reader.dependencies:
                moved = survey.reader.variables.keys() & changed
                vouched.held_still |= {name: survey.found[name] for name in moved}
                changed = list(survey.differences(self._again(survey))) if moved else changed
            if changed:
                was, now = ((one.found | one.parts).get(changed[0]) for one in (survey, later))
                what = changed[0] + _path_to_change(was, now)
                raise Uncacheable("changed", f"`{what}` changed during the call")
            self._files.check({os.path.abspath(path) for path in later.files})

    def proof(self, reply: T, is_owned: bool) -> bytes:
        if not self.survey:
            return b""
        try:
            with self._advising():
                documents = self._stores.proof(self.cited(reply) if self._cites_all else ())
        except Uncacheable:
            if not self.survey.reader.vouched:
                raise
            documents = b""
        accounts = sorted(self.survey.reader.accounts) if is_owned else None
        return msgpack.encode([accounts, documents]) if accounts or documents else b""

    def proven(self, payload: bytes, proof: bytes) -> bytes:
        if not self.survey:
            return payload
        accounts, documents = msgpack.decode(proof) if proof else (None, b"")
        if accounts and accounts != sorted(self.survey.reader.accounts):
            raise Uncacheable("server_state", "it holds an id that belongs to another account")
        if documents or not self.survey.reader.vouched:
            for old, new in self._stores.check(documents, payload).items():
                payload = payload.replace(old.encode(), new.encode())  # random, and of one length
        return payload

    @contextmanager
    def _advising(self) -> Iterator[None]:
        try:
            yield
        except Uncacheable as why:
            if why.reason not in ("unkeyable", "changed") or "depends_on" in why.detail:
                raise
            advice = f"To cache it, say what it depends on besides its input: {self.advice}"
            raise Uncacheable(why.reason, f"{why.detail}. {advice}") from None


@cache
def _advise_on_speed(advice: str) -> None:
    logger.info("Reading all that some code names is slow. To skip that, write %s.", advice)


def _path_to_change(before: Any, after: Any, are_attributes: bool = False) -> str:
    """Name the attributes on the way to the first difference. A dict's keys are the user's data."""
    if type(before) is type(after) is list:
        is_object = before[:1] == tagged("object")
        changes = ((old, new) for old, new in zip(before, after, strict=False) if old != new)
        old, new = next(changes, (None, None))
        return _path_to_change(old, new, is_object)
    if type(before) is type(after) is dict:
        for name in before | after:
            if (old := before.get(name)) != (new := after.get(name)):
                return f".{name}" * are_attributes + _path_to_change(old, new)
    return ""
