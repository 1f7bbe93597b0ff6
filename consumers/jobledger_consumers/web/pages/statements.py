"""The pages of `statement`: the list of months, and one month's bill."""

from datetime import UTC, datetime

from flask import abort, render_template
from flask.typing import ResponseReturnValue

from jobledger_consumers.billing.calendar import closings_in, months_from, zone_of_months
from jobledger_consumers.billing.months import BILLED_FIELDS, parse_billed_fields
from jobledger_consumers.billing.statement import statement_of
from jobledger_consumers.billing.statement_formats import csv_rows, json_object, page_values
from jobledger_consumers.web.drafts import BusyError
from jobledger_consumers.web.login import current_store, current_viewer
from jobledger_consumers.web.pages import parameters
from jobledger_consumers.web.pages.answers import as_csv, as_json, is_api
from jobledger_runtime.timezones import parse_month

# One job with a stray date must not list every month since 1970. An older one can still be opened.
_MAX_OPEN_MONTHS = 36


def statements() -> ResponseReturnValue:
    parameters.accept()
    store, now = current_store(), parameters.now()
    closed = {each.month: datetime.fromtimestamp(each.closed_time, UTC) for each in closings_in(store)}
    drafts = []
    if (first := store.first_time()) is not None:
        zone = zone_of_months(store)
        drafts = months_from(*(f"{datetime.fromtimestamp(time, zone):%Y-%m}" for time in (min(first, now), now)))
    names = sorted({*closed, *drafts[-_MAX_OPEN_MONTHS:]}, reverse=True)
    months = [{"month": name, "draft": name not in closed, "closed_time": closed.get(name)} for name in names]
    return as_json({"months": months}) if is_api() else render_template("statements.html.jinja", months=months)


def statement(month: str) -> ResponseReturnValue:
    parameters.accept("by", "group", "format")
    wants_csv, groups = parameters.is_given_as("format", "csv"), parameters.values("group")
    with parameters.checked():
        by = parse_billed_fields(parameters.values("by")) or ["group"]
    try:
        month = parse_month(month, parameters.zone())
    except ValueError as error:
        abort(400, f"{error}.")
    viewer = current_viewer()
    try:
        billed = current_store().billed_month(month, parameters.now())
    except BusyError:
        abort(503, "A large draft is being worked out just now. Try again in a minute.", retry_after=60)
    result = statement_of(billed, by, list(dict.fromkeys(groups)))
    # A part of a group's bill must not pass for the whole, least of all in a file that is handed on.
    is_whole = viewer.is_admin or (groups and all(map(viewer.leads, groups)))
    notes = (
        [] if is_whole else [f"This has only the jobs that {viewer.name} may see, and may be part of a larger bill."]
    )
    if wants_csv:
        return as_csv(f"statement-{month}", *csv_rows(result, notes))
    if is_api():
        return as_json(json_object(result) | {"warnings": [*notes, *result.billed.problems]})
    return render_template("month.html.jinja", fields=BILLED_FIELDS, **page_values(result, notes=notes))
