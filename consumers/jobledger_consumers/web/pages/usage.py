"""The pages of `report`: each kind of report, and the budgets."""

from collections.abc import Callable
from datetime import date
from typing import Any

from flask import abort, render_template, url_for
from flask.typing import ResponseReturnValue

from jobledger_consumers.billing.checked_reports import budget_report, budgets_of, record_report
from jobledger_consumers.reports.budgets import for_people
from jobledger_consumers.reports.charts import charts_of
from jobledger_consumers.reports.formats import csv_rows, json_document
from jobledger_consumers.reports.kinds import REPORT_KINDS
from jobledger_consumers.reports.pool.building import (
    POOL,
    STEPS,
    PoolRequest,
    build_pool_report,
    parse_step,
    without_unused_figures,
)
from jobledger_consumers.reports.report import Column, Report, Row, Unit, days_or_months
from jobledger_consumers.reports.requests import BUDGET_FIELDS, FIELDS, parse_request
from jobledger_consumers.show.listing_filters import FILTERS
from jobledger_consumers.web.login import current_store, current_viewer
from jobledger_consumers.web.pages import parameters
from jobledger_consumers.web.pages.answers import as_csv, as_json, is_api
from jobledger_consumers.web.pages.paging import page_of
from jobledger_consumers.web.pages.parameters import DEFAULT_DAYS, PERIOD

_FILTERS = (*FIELDS, "label")
_ROWS = 100


def usage(kind: str) -> ResponseReturnValue:
    if kind == POOL:
        return _pool()
    if kind not in REPORT_KINDS:
        abort(404, f"There is no report {kind!r}. There are {', '.join(_kinds())}.")
    parameters.accept("by", *PERIOD, *_FILTERS, "format", *([] if is_api() else ["page"]))
    wants_csv, default_start = parameters.is_given_as("format", "csv"), parameters.first_day(DEFAULT_DAYS)
    period, filters = parameters.period(default_start), parameters.kept(_FILTERS)
    # Opened first, because what is wrong with the site's own settings is no fault of the request.
    store = current_store()
    with parameters.checked():
        request = parse_request(kind, parameters.values("by"), filters, period, parameters.zone(), parameters.labels())
        report = record_report(store, request, parameters.now(), compares_closed_months=current_viewer().is_admin)
    if wants_csv:
        return as_csv(kind, *csv_rows(report))
    if is_api():
        return as_json(json_document(report))
    period_given = parameters.kept(PERIOD) or {"from": [default_start]}
    return render_template(
        "usage.html.jinja",
        report=report,
        kind=kind,
        request_made=request,
        kinds=_kinds(),
        fields=[*FIELDS, *(f"labels.{name}" for name in parameters.labels())],
        filters=filters,
        filter_names=[name for name in _FILTERS if (kind, name) != ("failures", "host")],
        period=period_given,
        has_records=not all(map(report.is_empty_step, report.rows)),
        charts=charts_of(report) if report.rows else [],
        page=page_of(report.rows, _ROWS),
        link=_link_to_jobs(report, filters, period_given),
    )


def _kinds() -> list[str]:
    return [*REPORT_KINDS, *([POOL] if current_viewer().is_admin else [])]


def _pool() -> ResponseReturnValue:
    if POOL not in _kinds():
        abort(403, "Only admins see how full the pool was.")
    parameters.accept("by", *PERIOD, POOL, "format", *([] if is_api() else ["page"]))
    wants_csv, default_start = parameters.is_given_as("format", "csv"), parameters.first_day(DEFAULT_DAYS)
    start, end = parameters.period(default_start)
    with parameters.checked():
        request = PoolRequest(
            parse_step(parameters.values("by")), start, end, parameters.zone(), parameters.values(POOL)
        )
        report = build_pool_report(current_store(), request, parameters.now())
    if wants_csv:
        return as_csv(POOL, *csv_rows(report))
    if is_api():
        return as_json(json_document(report))
    report = without_unused_figures(report)
    return render_template(
        "usage.html.jinja",
        report=report,
        kind=POOL,
        request_made=request,
        kinds=_kinds(),
        steps=STEPS,
        filters=parameters.kept([POOL]),
        period=parameters.kept(PERIOD) or {"from": [default_start]},
        has_records=any(row["watched_fraction"] for row in report.rows),
        charts=charts_of(report),
        page=page_of(report.rows, _ROWS),
        link=lambda _row, _column: None,
    )


def budgets() -> ResponseReturnValue:
    parameters.accept(*BUDGET_FIELDS, "format")
    wants_csv, store = parameters.is_given_as("format", "csv"), current_store()
    visible = store.budgets(budgets_of(store))
    report = budget_report(store, visible, parameters.kept(BUDGET_FIELDS), parameters.now())
    if not visible and not current_viewer().is_admin:
        # It would say that the site has none.
        report = report._replace(warnings=[])
    if wants_csv:
        return as_csv("budgets", *csv_rows(report))
    if is_api():
        return as_json(json_document(report))
    return render_template("budgets.html.jinja", report=for_people(report), has_budgets=bool(visible))


def _link_to_jobs(
    report: Report, filters: dict[str, list[str]], period: dict[str, list[str]]
) -> Callable[[Row, Column], str | None]:
    """A row's last key leads to its jobs, if the list has a filter for all that selects them."""

    def link(row: Row, column: Column) -> str | None:
        if column != report.keys[-1] or report.is_empty_step(row):
            return None
        wanted: dict[str, Any] = dict(filters)
        when: dict[str, Any] = period
        for key in report.keys:
            value = row[key.name]
            if key.unit is Unit.PERIOD:
                first = date.fromisoformat(f"{value}-01"[: len("2026-03-01")])
                when = {"from": first, "to": next(days_or_months(first, key.name))[1]}
            elif not value:
                return None
            elif key.name.startswith("labels."):
                others = (each for each in wanted.get("label", ()) if not each.startswith(f"{key.heading}="))
                wanted["label"] = [*others, f"{key.name.removeprefix('labels.')}={value}"]
            else:
                wanted[key.name] = value
        return url_for(".job_list", **wanted, **when) if set(wanted) <= set(FILTERS) else None

    return link
