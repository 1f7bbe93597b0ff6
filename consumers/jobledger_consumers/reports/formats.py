"""A report as a table, JSON or CSV. Users' text stays text in each."""

from collections.abc import Iterator
from typing import BinaryIO

from rich.cells import cell_len

from jobledger_consumers.maintenance.export import write_csv_rows, write_jsonl
from jobledger_consumers.reports.cells import heading_of, in_words
from jobledger_consumers.reports.report import Report
from jobledger_runtime.service.logs import printable


def table_lines(report: Report) -> Iterator[str]:
    """No cell is cut to fit a width."""
    columns, keys = [*report.keys, *report.figures], len(report.keys)
    headings = [heading_of(column, report.currency) for column in columns]
    rows = [[in_words(row[column.name], column.unit) for column in columns] for row in report.rows]
    total = [*["all", *[""] * keys][:keys], *(in_words(report.total[each.name], each.unit) for each in report.figures)]
    lines = [list(map(printable, line)) for line in (headings, *rows, *([total] if len(rows) > 1 else []))]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * width for width in widths]

    def aligned(line: list[str]) -> str:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        return "  ".join(cell + gaps[index] if index < keys else gaps[index] + cell for index, cell in enumerate(line))

    yield from (report.title, printable(report.scope), "")
    if rows:
        yield from map(
            aligned, (lines[0], rule, *lines[1 : 1 + len(rows)], *([rule, lines[-1]] if len(rows) > 1 else []))
        )
    else:
        yield "There are no such records."
    if report.warnings:
        yield from ("", *(f"Warning: {printable(warning)}" for warning in report.warnings))


def write_json(report: Report, output: BinaryIO) -> None:
    write_jsonl([{"rows": report.rows, "total": report.total, "warnings": report.warnings}], output)


def write_csv(report: Report, output: BinaryIO) -> None:
    names = [column.name for column in (*report.keys, *report.figures)]
    write_csv_rows(names, ([row[name] for name in names] for row in report.rows), output)
