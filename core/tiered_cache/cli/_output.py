"""All that the commands print. Results go to stdout, and everything else to stderr."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from .._metrics.tables import Table, printable
from .._providers.credentials import without_passwords


class Report(NamedTuple):
    """A command's result: `data` for programs, and `parts` for people."""

    data: dict[str, Any]
    parts: Sequence[Table | str]
    ok: bool = True


def show(report: Report, as_json: bool) -> None:
    if as_json:
        print(json.dumps(report.data, indent=2, allow_nan=False))
        return
    console = Console()
    if not console.is_terminal:
        console.width = 160  # a log or a pipe has no edge to wrap at
    for index, part in enumerate(report.parts):
        if index:
            console.print()
        if isinstance(part, Table):
            console.print(part.as_rich())
        else:
            console.print(_safe(part), soft_wrap=True)


def tell(message: str, style: str = "") -> None:
    Console(stderr=True).print(_safe(message), style=style, soft_wrap=True)


def _safe(message: str) -> Text:
    return Text(printable(without_passwords(message)))


@contextmanager
def progress(doing: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
    """Show a bar on a terminal, and yield the function that advances it."""
    console = Console(stderr=True)
    amount = bars.TaskProgressColumn() if total else bars.TextColumn("{task.completed:,.0f}")
    columns = bars.TextColumn(doing), bars.BarColumn(), amount, bars.TimeElapsedColumn()
    hidden = not console.is_terminal
    with bars.Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        yield partial(bar.advance, bar.add_task(doing, total=total))


def counted(number: int, one: str = "entry", many: str = "entries") -> str:
    return f"{number:,} {one if number == 1 else many}"
