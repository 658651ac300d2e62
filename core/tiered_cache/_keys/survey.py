"""All that a call of the application's code depends on."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._policy import Policy
from . import outside
from .canonical import Keyer
from .dependencies import Dependencies
from .files import digest_of
from .objects import Reader

# Each message is given a random id, which matters only to code that can get at it.
_READS_IDS = (
    "id",
    "model_dump",
    "model_dump_json",
    "dumpd",
    "messages_to_dict",
    "__dict__",
    "vars",
)


class Survey:
    """One reading.

    Attributes:
        parts: What `read` returned: the code and the arguments, by name.
        variables: A digest of each variable, file and environment variable that they lead to.
    """

    def __init__(
        self,
        read: Callable[[Reader], dict[str, Any]],
        policy: Policy,
        dependencies: Dependencies | None,
        arguments: Mapping[str, Any],
        earlier: "Survey | None" = None,
    ) -> None:
        self.reader = reader = Reader(policy, dependencies)
        reader.filled = earlier.reader.filled if earlier else {}
        self.parts = read(reader)
        reader.catch_up()
        self.found = found = dict(reader.variables)
        self.files: dict[str, bytes | None] = {}
        if reader.random_ids and not reader.words.isdisjoint(_READS_IDS):
            found["(ids)"] = reader.random_ids
        if dependencies:
            found["(depends_on)"] = dependencies.value(arguments)
            self.files = {path: digest_of(path) for path in reader.paths}
        else:
            flat = [self.parts, reader.variables]
            self.files = outside.files(reader, flat)
            environment = outside.environment(reader, flat)
            found |= {f"${name}": environment[name] for name in sorted(environment)}
            found |= {"(folder)": here} if (here := outside.working_folder(reader)) else {}
            found |= {"(date)": today} if (today := outside.calendar(reader)) else {}
        files = (digest for digest in self.files.values() if digest)
        self._file_names = [os.path.basename(path) for path, d in self.files.items() if d]
        found |= {f"(file {number})": digest for number, digest in enumerate(files)}
        if self._file_names:
            found["(files)"] = self._file_names
        ignored = policy.ignore_settings
        self.variables = {
            name: Keyer.digest(flat)
            for name, flat in found.items()
            if name.lstrip("$") not in ignored
        }

    def differences(self, later: "Survey") -> Iterator[str]:
        for path in self.files | later.files:
            if self.files.get(path) != later.files.get(path):
                yield os.path.basename(path)
        for before, after in ((self.variables, later.variables), (self.parts, later.parts)):
            for name in before | after:
                if Keyer.encode(before.get(name)) != Keyer.encode(after.get(name)):
                    yield name
