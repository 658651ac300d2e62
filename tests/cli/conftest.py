import io
import json
from typing import NamedTuple

import pytest

from tiered_cache.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def data(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command. Keywords become flags, and `typed` is what the user answers."""

    def run(*arguments, typed="", **flags):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        capsys.readouterr()
        named = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        return Result(main([*map(str, arguments), *named]), *capsys.readouterr())

    return run
