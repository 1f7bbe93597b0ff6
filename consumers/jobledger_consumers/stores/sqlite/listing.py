"""Lists jobs newest first. It names the index to use, because SQLite has no statistics to choose one by."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from jobledger_consumers.stores.queries import AnyOf, Condition, In, JobQuery, JobTraits, StartsWith
from jobledger_consumers.stores.sqlite.conditions import Clauses, time_text
from jobledger_consumers.stores.sqlite.layout import ON_SEVERAL_HOSTS, SUBMITTED
from jobledger_runtime.storage.sqlite import Database

TRAITS = ", ".join(["coalesce(strftime('%s', submit_time) + 0, 0)", *JobTraits._fields[1:]])
_RAN_ON = f"""SELECT job FROM runs INDEXED BY runs_by_host WHERE host IN ({{0}})
    UNION ALL SELECT job FROM runs INDEXED BY runs_on_several_hosts, json_each(hosts)
    WHERE {ON_SEVERAL_HOSTS} AND value IN ({{0}})"""
# The fields whose own index leads to few jobs.
_NAMING_FIELDS = ("id", "job_id", "dag.parent")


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


def _names_jobs(condition: Condition) -> bool:
    if isinstance(condition, AnyOf):
        return all(map(_names_jobs, condition.conditions))
    return isinstance(condition, In | StartsWith) and condition.field in _NAMING_FIELDS


def _is_one_owner(condition: Condition) -> bool:
    if isinstance(condition, AnyOf):
        return len(condition.conditions) == 1 and _is_one_owner(condition.conditions[0])
    return isinstance(condition, In) and condition.field == "owner" and len(condition.values) == 1
