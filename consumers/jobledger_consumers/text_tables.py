"""Lays out a table for a terminal."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len

from jobledger_runtime.service.logs import printable


def aligned_table(
    headings: Sequence[str], body: Iterable[Sequence[str]], footer: Iterable[Sequence[str]] = (), *, keys: int
) -> Iterator[str]:
    """Yields a table's lines, safe for a terminal. No cell is cut to fit a width.

    The first `keys` columns stand to the left, and the others to the right. The footer's rows are under a rule.
    """
    top, rows, bottom = ([list(map(printable, row)) for row in part] for part in ([headings], body, footer))
    widths = [max(map(cell_len, column)) for column in zip(*top, *rows, *bottom, strict=True)]
    rule = ["-" * width for width in widths]
    for cells in [*top, rule, *rows, *([rule, *bottom] if bottom else [])]:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
        yield "  ".join(cell + gaps[index] if index < keys else gaps[index] + cell for index, cell in enumerate(cells))
