"""Lists jobs newest first, or with their usage. It names the index, because SQLite has no statistics to choose by."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any

import msgspec

from jobledger_consumers.stores.queries import (
    AnyOf,
    Condition,
    FinishedJob,
    In,
    JobQuery,
    JobTraits,
    RunUsage,
    StartsWith,
)
from jobledger_consumers.stores.sqlite.conditions import Clauses, time_text
from jobledger_consumers.stores.sqlite.layout import ON_SEVERAL_HOSTS, SUBMITTED
from jobledger_runtime.storage.sqlite import Database

TRAITS = ", ".join(["coalesce(strftime('%s', submit_time) + 0, 0)", *JobTraits._fields[1:]])
_RAN_ON = f"""SELECT job FROM runs INDEXED BY runs_by_host WHERE host IN ({{0}})
    UNION ALL SELECT job FROM runs INDEXED BY runs_on_several_hosts, json_each(hosts)
    WHERE {ON_SEVERAL_HOSTS} AND value IN ({{0}})"""
# The fields whose own index leads to few jobs.
_NAMING_FIELDS = ("id", "job_id", "dag.parent")
_JOB_COLUMNS = len(FinishedJob._fields) - 1
# The index has each job's end, so the jobs of other months are not fetched. Sorted by row, the file is read in order.
_FINISHED = """
    SELECT jobs.id, jobs.scheduler, jobs.owner, jobs.vo, strftime('%s', jobs."timestamp") + 0,
        number, strftime('%s', runs.start_time) + 0, strftime('%s', runs."timestamp") + 0, runs.cores,
        runs.wall_seconds, runs.cpu_seconds, runs.core_seconds, runs.hs23_seconds, hs23_score, json_array_length(hosts)
    FROM jobs LEFT JOIN runs INDEXED BY runs_by_job ON job = jobs.id
    WHERE jobs.chargeable AND jobs.rowid IN (
        SELECT rowid FROM jobs WHERE outcome IS NOT NULL AND "timestamp" >= :start AND "timestamp" < :end
    ) ORDER BY jobs.rowid
"""
_job_of = itemgetter(slice(_JOB_COLUMNS))
_number = attrgetter("number")


def traits_of(row: Sequence[Any]) -> JobTraits:
    return JobTraits._make((*row[:-1], tuple(msgspec.json.decode(row[-1] or "[]"))))


def newest_rows(database: Database, query: JobQuery, columns: str) -> Iterator[Any]:
    """Finds the rows for `Store.newest_jobs` and `Store.newest_traits`."""
    clauses = Clauses("jobs")
    terms = [clauses.all_of(*query.conditions())]
    if naming := next(filter(_names_jobs, query.where), None):
        source = "NOT INDEXED"
        terms.append(f"rowid IN (SELECT rowid FROM jobs WHERE {clauses.all_of(naming)})")
    else:
        source = f"INDEXED BY {'jobs_by_owner' if any(map(_is_one_owner, query.where)) else 'jobs_by_submission'}"
    if query.hosts:
        terms.append(f"+id IN ({_RAN_ON.format(', '.join(map(clauses.bind, query.hosts)))})")
    if query.after:
        time = clauses.bind(time_text(query.after.submit_time) if query.after.submit_time else "")
        terms.append(f"{SUBMITTED} <= {time} AND ({SUBMITTED} < {time} OR id < {clauses.bind(query.after.id)})")
    elif query.end:
        # Said again as the indexes have it, so that the search begins there.
        terms.append(f"{SUBMITTED} < {clauses.bind(time_text(query.end))}")
    sql = f"SELECT {columns} FROM jobs {source} WHERE {' AND '.join(terms)} ORDER BY {SUBMITTED} DESC, id DESC"
    return database.rows(sql, clauses.values)


def finished_jobs(database: Database, start: int, end: int) -> Iterator[FinishedJob]:
    """Implements `Store.finished_jobs`."""
    rows = database.rows(_FINISHED, {"start": time_text(start), "end": time_text(end)})
    for job, of_job in groupby(rows, _job_of):
        runs = [RunUsage._make(row[_JOB_COLUMNS:]) for row in of_job if row[_JOB_COLUMNS] is not None]
        yield FinishedJob._make((*job, sorted(runs, key=_number)))


def _names_jobs(condition: Condition) -> bool:
    if isinstance(condition, AnyOf):
        return all(map(_names_jobs, condition.conditions))
    return isinstance(condition, In | StartsWith) and condition.field in _NAMING_FIELDS


def _is_one_owner(condition: Condition) -> bool:
    if isinstance(condition, AnyOf):
        return len(condition.conditions) == 1 and _is_one_owner(condition.conditions[0])
    return isinstance(condition, In) and condition.field == "owner" and len(condition.values) == 1
