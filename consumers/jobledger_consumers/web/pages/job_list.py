"""The page of `jobs`, and the search box, which leads to a job or to a list."""

import re

from flask import abort, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from jobledger_consumers.show.listing import Cursor, job_page, line_page
from jobledger_consumers.show.listing_filters import CHOICES, FILTERS, JobFilters, why_empty
from jobledger_consumers.show.lookup import cluster_of_range
from jobledger_consumers.web.login import current_store
from jobledger_consumers.web.pages import parameters
from jobledger_consumers.web.pages.answers import as_json, is_api
from jobledger_consumers.web.pages.parameters import PERIOD

_LIMIT, _MAX_LIMIT = 25, 1000
# Such as 12.0, 12[3].pbs1 or ap1#12.0.
_JOB_NAME = re.compile(r"[0-9]+[.\[].*|.+#.+")


def job_list() -> ResponseReturnValue:
    """The API gives records, or with `fold=yes` the lines of the page."""
    parameters.accept(*FILTERS, *PERIOD, "limit", "after", *(["fold"] if is_api() else []))
    limit, cursor, period = parameters.number("limit", _LIMIT, _MAX_LIMIT), _cursor(), parameters.period()
    with parameters.checked():
        filters = JobFilters.parse(parameters.kept(FILTERS), period, parameters.labels())
    store, zone = current_store(), parameters.zone()
    if is_api() and not parameters.is_given_as("fold", "yes"):
        jobs, following = job_page(store, filters, limit=limit, cursor=cursor)
        return as_json({"jobs": jobs, "next": _address_of(following)})
    lines, following = line_page(store, filters, zone, parameters.now(), limit=limit, cursor=cursor)
    if is_api():
        return as_json({"lines": lines, "next": _address_of(following)})
    return render_template(
        "jobs.html.jinja",
        lines=lines,
        following=_address_of(following),
        choices=CHOICES,
        filters=parameters.kept(FILTERS),
        period=parameters.kept(PERIOD),
        if_empty="" if lines else "There are no older jobs." if cursor else why_empty(store, filters, zone),
    )


def search() -> ResponseReturnValue:
    """A number is a cluster, and a word is an owner, or else a group, a host or a batch name."""
    parameters.accept("q")
    text = parameters.value("q")
    if text is None:
        return redirect(url_for(".job_list"), 303)
    if cluster := cluster_of_range(text):
        return redirect(_list_of("cluster", cluster), 303)
    if _JOB_NAME.fullmatch(text) and not _count("owner", text):
        return redirect(url_for(".job", name=text), 303)
    clusters = ["cluster"] if re.fullmatch("[0-9]{1,20}", text) else []
    for name in (*clusters, "owner", "group", "name", "host"):
        if count := _count(name, text):
            is_one_job = name == "cluster" and count == 1
            return redirect(url_for(".job", name=text) if is_one_job else _list_of(name, text), 303)
    return redirect(_list_of("cluster" if clusters else "owner", text), 303)


def _count(name: str, text: str) -> int:
    """Counts up to two of the jobs that pass one filter."""
    return len(job_page(current_store(), JobFilters({name: [text]}), limit=2).jobs)


def _list_of(name: str, text: str) -> str:
    return url_for(".job_list", **{name: text})  # type: ignore[arg-type]


def _cursor() -> Cursor | None:
    text = parameters.value("after")
    try:
        return None if text is None else Cursor.parse(text)
    except ValueError as error:
        abort(400, f"“after” is wrong. {error}")


def _address_of(cursor: Cursor | None) -> str | None:
    return parameters.here(after=str(cursor)) if cursor else None
