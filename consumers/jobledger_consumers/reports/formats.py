"""This module writes a report as a table or an HTML page. Users' text stays mere text in both."""

from collections.abc import Iterator
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup
from rich.cells import cell_len

from jobledger_consumers.amounts import counted
from jobledger_consumers.reports.charts import charts_of
from jobledger_consumers.reports.report import Report, format_cell
from jobledger_runtime.service.logs import printable


def table_lines(report: Report) -> Iterator[str]:
    yield from (report.title, printable(report.scope), "")
    yield from _table(report) if report.rows else ["There are no such records."]
    if report.warnings:
        yield from ("", *(f"Warning: {printable(warning)}" for warning in report.warnings))


def _table(report: Report) -> Iterator[str]:
    """No cell is cut to fit a width."""
    keys = len(report.keys)
    headings = [printable(report.heading_of(column)) for column in report.columns]
    body = [[printable(format_cell(row[each.name], each.unit)) for each in report.columns] for row in report.rows]
    total = ["" if index else "all" for index in range(keys)]
    total += [format_cell(report.total[figure.name], figure.unit) for figure in report.figures]
    footer = [total] if len(body) > 1 else []
    widths = [max(map(cell_len, column)) for column in zip(headings, *body, *footer, strict=True)]
    rule = ["-" * width for width in widths]
    for line in [headings, rule, *body, *([rule, total] if footer else [])]:
        yield _aligned(line, widths, keys)


def _aligned(cells: list[str], widths: list[int], keys: int) -> str:
    """Keys stand to the left of their columns, and figures to the right."""
    gaps = [" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
    return "  ".join(cell + gaps[index] if index < keys else gaps[index] + cell for index, cell in enumerate(cells))


def html_page(report: Report) -> str:
    """Returns a page that needs no other file and runs no script."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, finalize=_as_text, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(files(__package__).joinpath("page.html.jinja").read_text("utf-8"))
    totals = [figure for figure in report.figures if report.total.get(figure.name) is not None]
    page = template.render(
        report=report, totals=totals, charts=charts_of(report), format_cell=format_cell, counted=counted
    )
    # In ASCII it survives any locale that it is printed in, and any mail program.
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _as_text(value: object) -> object:
    """Escaping leaves control characters and changes of direction, with which one name could pass for another."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
