"""The front page: the viewer's own jobs, or for an admin the pool."""

from collections import Counter
from functools import partial

from flask import current_app, render_template
from flask.typing import ResponseReturnValue
from msgspec import Struct

from jobledger_consumers.billing.checked_reports import record_report
from jobledger_consumers.reports.building import ReportRequest
from jobledger_consumers.reports.charts import charts_of
from jobledger_consumers.reports.formats import json_document
from jobledger_consumers.reports.pool.building import CORE_CHARTS, PoolRequest, build_pool_report
from jobledger_consumers.reports.queues import SILENT_SECONDS, last_heartbeats
from jobledger_consumers.reports.report import Unit
from jobledger_consumers.show.listing import line_page
from jobledger_consumers.show.listing_filters import JobFilters
from jobledger_consumers.status import text as status_text
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import IS_IN_QUEUE, AggregateQuery
from jobledger_consumers.web.login import current_store, current_viewer, started
from jobledger_consumers.web.pages import parameters
from jobledger_consumers.web.pages.answers import as_json, is_api
from jobledger_consumers.web.pages.parameters import DEFAULT_DAYS
from jobledger_runtime.timezones import END_OF_TIME
from jobledger_schemas.terms import FailureClass, State

_CLUSTERS = 6
# What someone did on purpose is no failure.
_FAILURES = [each.value for each in FailureClass if each not in (FailureClass.USER_REMOVAL, FailureClass.USER_HOLD)]


class Queue(Struct):
    """The unfinished jobs, and the hardware that the running ones have."""

    running: int
    idle: int
    held: int
    cores: int
    gpus: int
    # The schedulers of these jobs that send no heartbeat now. Their jobs count as they were last seen.
    unconfirmed: list[str]


def overview() -> ResponseReturnValue:
    parameters.accept()
    store, viewer, zone, now = current_store(), current_viewer(), parameters.zone(), parameters.now()
    since = parameters.first_day(DEFAULT_DAYS)
    start, _ = parameters.period(since)
    sees_others = viewer.is_admin or bool(viewer.groups)
    payers = ["group"] if viewer.is_admin else ["owner"] if sees_others else []
    requests = (
        ReportRequest("usage", payers, "day", start, None, {}, zone),
        ReportRequest("waste", ["owner"] if sees_others else [], None if sees_others else "day", start, None, {}, zone),
    )
    # Together they are some seventy searches, for each of which the site would otherwise wait in turn.
    asked = [started(partial(record_report, request=each, now=now, compares_closed_months=False)) for each in requests]
    hourly = PoolRequest("hour", start, None, zone)
    levels = started(partial(build_pool_report, request=hourly, now=now)) if viewer.is_admin else None
    failures = line_page(store, JobFilters({"failure_class": _FAILURES}, start), zone, now, limit=_CLUSTERS).lines
    latest = None if viewer.is_admin else line_page(store, JobFilters(), zone, now, limit=_CLUSTERS).lines
    status = current_app.config["READ_STATUS"]() if viewer.is_admin and current_app.config["READ_STATUS"] else None
    shared = {"queue": _queue(store, now), "failures": failures, "latest": latest, "status": status}
    usage, waste = (each.result() for each in asked)
    pool = levels.result() if levels else None
    if is_api():
        reports = {"usage": usage, "waste": waste, "pool": pool}
        return as_json(shared | {name: report and json_document(report) for name, report in reports.items()})
    return render_template(
        "overview.html.jinja",
        usage=usage,
        waste=waste,
        pool_charts=charts_of(pool._replace(levels=CORE_CHARTS)) if pool else [],
        charts_of=charts_of,
        since=since,
        days=DEFAULT_DAYS,
        hours_unit=Unit.HOURS,
        share_unit=Unit.SHARE,
        status_text=status_text,
        **shared,
    )


def _queue(store: Store, now: int) -> Queue:
    query = AggregateQuery(
        "jobs", ("scheduler", "state", "chargeable"), [IS_IN_QUEUE], (0, END_OF_TIME), ("cores", "gpus")
    )
    counts: Counter[object] = Counter()
    schedulers = set()
    for bucket in store.totals(query):
        scheduler, state, is_chargeable = bucket.key
        schedulers.add(str(scheduler))
        counts[state] += bucket.records
        # A DAGMan job, or the source of a routed one, has no slot.
        if state == State.RUNNING and is_chargeable:
            counts.update({name: round(amount) for name, amount in bucket.sums.items()})
    heard = last_heartbeats(store)
    return Queue(
        **{name: counts[name] for name in ("running", "idle", "held", "cores", "gpus")},
        unconfirmed=sorted(name for name in schedulers if heard.get(name, 0) < now - SILENT_SECONDS),
    )
