"""Writes the table in docs/providers.md: `PYTHONPATH=tests python -m providers.page`."""

import re
from pathlib import Path

from providers.catalogue import HOSTED, LOCAL
from support.models import EMBEDDERS, LANGCHAIN, LEGACY, LLAMAINDEX

PAGE = Path(__file__).parents[2] / "docs" / "providers.md"
_TABLE = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end -->)", re.DOTALL)


def _row(path, against, command):
    module, _, name = path.rpartition(".")
    return f"| `{module}` | `{name}` | {against} | `make {command}` |\n"


def table():
    common = (row[0] for t in (LANGCHAIN, LEGACY, LLAMAINDEX, EMBEDDERS) for row in t.values())
    rows = {_row(path, "A loopback server", "test") for path in common}
    rows |= {_row(case.path, "A loopback server", "providers") for case in HOSTED}
    rows |= {_row(case.path, "A small local model", "providers") for case in LOCAL}
    head = "| Module | Class | Tested against | Run by |\n| --- | --- | --- | --- |\n"
    return head + "".join(sorted(rows))


def current():
    return _TABLE.sub(table(), PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(current())
