"""This module writes a report as a table, an HTML page or JSON. Users' text stays mere text."""

from collections.abc import Iterator
from datetime import datetime
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from jobledger_consumers.amounts import counted, local_time
from jobledger_consumers.reports.charts import charts_of
from jobledger_consumers.reports.report import Cell, Report, format_cell
from jobledger_consumers.text_tables import aligned_table
from jobledger_runtime.service.logs import printable


def table_lines(report: Report) -> Iterator[str]:
    yield from (report.title, printable(report.scope), "")
    yield from _table(report) if report.rows else [report.if_empty]
    if report.warnings:
        yield from ("", *(f"Warning: {printable(warning)}" for warning in report.warnings))


def _table(report: Report) -> Iterator[str]:
    keys = len(report.keys)
    headings = [report.heading_of(column) for column in report.columns]
    body = [[report.text_of(row, each) for each in report.columns] for row in report.rows]
    total = ["" if index else "all" for index in range(keys)]
    total += [format_cell(report.total.get(figure.name), figure.unit) for figure in report.figures]
    return aligned_table(headings, body, [total] if report.total and len(body) > 1 else [], keys=keys)


def html_page(report: Report) -> str:
    """Returns a page that needs no other file and runs no script."""
    made = local_time(report.created_time // 60 * 60, report.zone)
    charts = charts_of(report)
    return render_page(__package__, "page.html.jinja", report=report, charts=charts, made=made)


def csv_rows(report: Report) -> tuple[list[str], Iterator[list[Cell]]]:
    names = [column.name for column in report.columns]
    return names, ([row[name] for name in names] for row in report.rows)


def json_document(report: Report) -> dict[str, object]:
    def moment(seconds: int | None) -> str | None:
        return None if seconds is None else datetime.fromtimestamp(seconds, report.zone).isoformat()

    start, end = report.period
    return {
        "period": {"from": moment(start), "to": moment(end)},
        "timezone": str(report.zone),
        "currency": report.currency,
        "created_time": moment(report.created_time),
        "rows": report.rows,
        "total": report.total,
        "warnings": report.warnings,
    }


def template_options() -> dict[str, Any]:
    """Returns the options of a Jinja environment in which whatever a template prints is escaped."""
    return {
        "autoescape": True,
        "undefined": StrictUndefined,
        "finalize": _as_text,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }


@cache
def page_environment(package: str) -> Environment:
    """Loads the templates that lie beside a package's modules."""
    environment = Environment(loader=PackageLoader(package, ""), **template_options())
    environment.globals.update(format_cell=format_cell, counted=counted)
    return environment


def render_page(package: str, template: str, /, **values: object) -> str:
    page = page_environment(package).get_template(template).render(values)
    # In ASCII it survives any locale that it is printed in, and any mail program.
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _as_text(value: object) -> object:
    """Escaping leaves control characters and changes of direction, with which one name could pass for another."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
