"""Tables for terminals and notebooks. A cell is always text, never markup or a control code."""

import io
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import rich.table


class Share(float):
    """A part of a whole. It prints as a percentage, and gets a bar in a notebook."""

    def __str__(self) -> str:
        return f"{self:.1%}"


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def as_rich(self) -> "rich.table.Table":
        from rich import box, table, text

        drawn = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1))
        for title in self.header:
            drawn.add_column(text.Text(printable(title)), overflow="fold")
        for row in self.rows:
            drawn.add_row(*(text.Text(_text(cell)) for cell in row))
        return drawn

    def as_html(self) -> str:
        rows = [_html_row("th", self.header), *(_html_row("td", row) for row in self.rows)]
        # The classes stop Jupyter from reading text between two dollar signs as mathematics.
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>'


def as_text(tables: Iterable[Table]) -> str:
    from rich.console import Console

    page = io.StringIO()
    console = Console(file=page, width=120, color_system=None, force_jupyter=False)
    for table in tables:
        console.print(table.as_rich(), "")
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines()).rstrip()


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{seconds * 1e6:.0f} µs" if seconds else "0 s"


def dollars(amount: float | None, *, incomplete: bool = False) -> str:
    if amount is None:
        return "unknown"
    digits = 2 if amount >= 1 or not amount else 4 if amount >= 0.01 else 6
    return f"${amount:,.{digits}f}" + (" + unknown" if incomplete else "")


def _text(cell: object) -> str:
    return f"{cell:,}" if type(cell) is int else printable(str(cell))


def _html_row(tag: str, cells: Sequence[object]) -> str:
    import html

    def content(cell: object) -> str:
        bar = f'<meter value="{float(cell):.3f}"></meter> ' if isinstance(cell, Share) else ""
        return bar + html.escape(_text(cell))

    inner = "".join(f'<{tag} style="text-align:left">{content(c)}</{tag}>' for c in cells)
    return f"<tr>{inner}</tr>"
