"""Runs a report's queries as SQL. Several threads share a query, each with a connection of its own."""

import os
import sqlite3
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

from jobledger_consumers.stores import queries
from jobledger_consumers.stores.queries import AggregateQuery, Bucket, Condition, Exists, In, Present, Split, UnderWay
from jobledger_consumers.stores.sqlite.conditions import Clauses, time_text
from jobledger_consumers.stores.sqlite.layout import DAY, ORDER_IN_A_DAY
from jobledger_consumers.stores.sqlite.tables import TABLES, column_of
from jobledger_runtime.storage.sqlite import Database
from jobledger_schemas.records import RunRecord

# Each run is fetched for the last edge that it reaches, which the index alone shows, and joined to all that it crosses.
_CROSSING = """temp.edges AS reached CROSS JOIN runs INDEXED BY runs_by_time
    ON reached.number % :parts = :part AND "timestamp" >= reached.time AND "timestamp" < reached.next
        AND start_time < reached.time
    CROSS JOIN temp.edges AS edge ON edge.time > start_time AND edge.time <= reached.time"""
_RUNNING = """runs INDEXED BY runs_under_way CROSS JOIN temp.edges AS edge
    ON ended IS NULL AND edge.time > start_time AND edge.time <= :now"""
_RUNNING_NOW = """runs INDEXED BY runs_under_way CROSS JOIN (SELECT NULL AS number, :now_seconds AS seconds) AS edge
    ON ended IS NULL AND start_time < :now"""
_TIMES_OF_RUNS = """SELECT strftime('%s', (SELECT min("timestamp") FROM runs)),
    strftime('%s', (SELECT max("timestamp") FROM runs))"""
_PARTIAL_INDICES = {
    ("runs", Exists("ended", is_present=False)): "runs_under_way",
    ("runs", Exists("share_count")): "runs_with_shares",
    ("runs", Exists("flags")): "runs_with_flags",
    ("runs", Exists("cost", is_present=False)): "runs_without_cost",
    ("jobs", queries.IS_IN_QUEUE): "jobs_in_queue",
    ("jobs", Exists("failure_class")): "jobs_that_failed",
    ("jobs", Exists("hold_classes")): "jobs_with_holds",
}
_MAX_THREADS = 4
_PIECES = 24
_DAY_SECONDS = 86_400
# Later than any time, as text.
_NEVER = "~"


def totals(database: Database, query: AggregateQuery, present: Present | None = None) -> Split:
    """Implements `Store.split_totals`. With no `present`, the steps are those of `Store.totals`."""

    def run(part: _QueryPart) -> Split:
        if present is None:
            return Split(list(part.buckets()), [])
        return Split(list(part.buckets("ended IS NOT NULL")), list(part.runs_in_progress(present)))

    count = min(os.cpu_count() or 1, _MAX_THREADS)
    with database.readers(count) as readers, ThreadPoolExecutor(len(readers)) as threads:
        parts = [_QueryPart(reader, query, number, len(readers)) for number, reader in enumerate(readers)]
        results = list(threads.map(run, parts))
    steps = [bucket for result in results for bucket in result.steps]
    return Split(steps, [runs for result in results for runs in result.under_way])


def run_rows(database: Database, where: Sequence[Condition], since: int) -> Iterator[Any]:
    """Finds the rows for `Store.runs_where`."""
    with database.explained():
        yield from _QueryPart(database.connection, AggregateQuery("runs", (), where, ()), 0, 1).runs(since)


class _QueryPart:
    """Builds and runs the SQL for one of several equal parts of a query. `part` counts from 0."""

    def __init__(self, connection: sqlite3.Connection, query: AggregateQuery, part: int, parts: int) -> None:
        self._connection = connection
        self._query = query
        self._part = part
        self._parts = parts
        self._clauses = clauses = Clauses(query.kind)
        clauses.values.update(part=part, parts=parts)
        self._lists = "".join(f", json_each({column_of(name)}) AS member" for name in query.by if clauses.is_list(name))
        self._keys = ["member.value" if clauses.is_list(name) else clauses.field(name) for name in query.by]
        self._where = clauses.all_of(*query.where)

    def buckets(self, condition: str = "1") -> Iterator[Bucket]:
        """Adds up the records in this part's spans of time, where that further SQL condition holds."""
        query = self._query
        sql, width = self._totals_of_a_span(condition), len(self._keys)
        for step, start, end in self._own_spans():
            for row in self._connection.execute(sql, self._clauses.values | {"start": start, "end": end}):
                count, *values = row[width:]
                if count:
                    peaks = _named(query.peaks, values[len(query.sums) :])
                    yield Bucket(row[:width], step, count, _named(query.sums, values), peaks)

    def _totals_of_a_span(self, condition: str) -> str:
        """Adds up in two stages, because the first can then follow the order of the index."""
        query, field, groups = self._query, self._clauses.field, self._keys
        index = self._partial_index() or _index_by_time(query)
        span = f"{field(query.time_field)} >= :start AND {field(query.time_field)} < :end"
        if index == "runs_by_day":
            span += f" AND {DAY} BETWEEN date(:start) AND date(:end, '-1 second')"
            if query.by and set(query.by) <= set(ORDER_IN_A_DAY):
                groups = [DAY, *map(field, ORDER_IN_A_DAY[: 1 + max(map(ORDER_IN_A_DAY.index, query.by))])]
        keys = {f"key{number}": key for number, key in enumerate(self._keys)}
        figures = [("sum", "count(*)"), *(("sum", f"sum({self._clauses.real(name)})") for name in query.sums)]
        figures += (("max", f"max({field(name)})") for name in query.peaks)
        inner = keys | {f"figure{number}": figure for number, (_, figure) in enumerate(figures)}
        outer = [*keys, *(f"{function}(figure{number})" for number, (function, _) in enumerate(figures))]
        return f"""SELECT {", ".join(outer)} FROM (
            SELECT {", ".join(f"{value} AS {name}" for name, value in inner.items())}
            FROM {self._source(index)}{self._lists} WHERE {span} AND {self._where} AND {condition} {_group_by(groups)}
        ) {_group_by(list(keys))}"""

    def runs(self, since: int) -> Iterator[Any]:
        sql = f"""SELECT {TABLES[RunRecord].columns} FROM {self._source(self._partial_index())}
            WHERE {self._where} AND (ended IS NULL OR "timestamp" >= :since)"""
        return self._connection.execute(sql, self._clauses.values | {"since": time_text(since)})

    def runs_in_progress(self, present: Present) -> Iterator[UnderWay]:
        """Adds up the runs that cross this part's edges. The first part also takes those that are still running."""
        self._create_edges_table()
        yield from self._sums_before_edges(_CROSSING, "1", present.time)
        if present.schedulers and self._part == 0:
            is_live = self._clauses.all_of(In("scheduler", list(present.schedulers)))
            yield from self._sums_before_edges(_RUNNING, is_live, present.time)
            yield from self._sums_before_edges(_RUNNING_NOW, is_live, present.time)

    def _sums_before_edges(self, runs_with_edges: str, condition: str, now: int) -> Iterator[UnderWay]:
        sums = self._query.sums
        width = len(self._keys) + 1
        keys = [f"key{index}" for index in range(width)]
        columns = [f"{key} AS {name}" for key, name in zip(["edge.number", *self._keys], keys, strict=True)]
        columns += (f"{self._clauses.field(queries.rate_of(name) or name)} AS {name}" for name in sums)
        figures = (f"sum({name} * age)" if queries.rate_of(name) else f"total({name})" for name in sums)
        # The limit keeps SQLite from working the age out again for each figure.
        sql = f"""SELECT {", ".join([*keys, *figures])} FROM (
            SELECT {", ".join(columns)}, edge.seconds - strftime('%s', start_time) AS age
            FROM {runs_with_edges} WHERE {self._where} AND {condition} LIMIT -1
        ) GROUP BY {", ".join(keys)}"""
        for row in self._connection.execute(sql, self._clauses.values | {"now": time_text(now), "now_seconds": now}):
            yield UnderWay(row[1:width], row[0], _named(sums, row[width:]))

    def _source(self, index: str | None) -> str:
        return f"{self._query.kind} INDEXED BY {index}" if index else self._query.kind

    def _partial_index(self) -> str | None:
        # Left to itself, SQLite prefers an index that has all the columns to one that has only the partial rows.
        kind, where = self._query.kind, self._query.where
        return next((index for (of, rows), index in _PARTIAL_INDICES.items() if of == kind and rows in where), None)

    def _own_spans(self) -> list[tuple[int, str, str]]:
        """Returns this part's pieces of the steps, as step, start and end. Small pieces are sorted in memory."""
        edges = self._query.edges
        ((oldest, newest),) = self._connection.execute(_TIMES_OF_RUNS)
        low = max(edges[0], int(oldest or 0))
        high = min(edges[-1], int(newest or 0))
        # A piece reads the whole of each UTC day that it touches, so none is cut shorter than one.
        length = _DAY_SECONDS * (abs(high - low) // (_PIECES * _DAY_SECONDS) + 1)
        midnights = range(low - low % _DAY_SECONDS + length, high, length) if len(edges) < _PIECES else ()
        cuts = (each for each in midnights if all(abs(each - edge) >= _DAY_SECONDS for edge in edges))
        spans = list(pairwise(sorted({*edges, *cuts})))[self._part :: self._parts]
        return [(bisect_right(edges, start) - 1, time_text(start), time_text(end)) for start, end in spans]

    def _create_edges_table(self) -> None:
        edges = self._query.edges
        times = list(map(time_text, edges))
        self._connection.execute("CREATE TEMP TABLE edges (time TEXT PRIMARY KEY, next, number, seconds) WITHOUT ROWID")
        rows = zip(times, [*times[1:], _NEVER], range(len(edges)), edges, strict=True)
        self._connection.executemany("INSERT INTO temp.edges VALUES (?, ?, ?, ?)", rows)


def _index_by_time(query: AggregateQuery) -> str | None:
    """For a query that names a host, SQLite would read all of that host's runs again for each span of time."""
    if query.kind != "runs":
        return None
    if query.time_field == "start_time" and Exists("queue_wait_seconds") in query.where:
        return "runs_that_waited"
    return "runs_by_day" if query.time_field == "@timestamp" else "runs_by_time"


def _group_by(keys: Sequence[str]) -> str:
    return f"GROUP BY {', '.join(keys)}" if keys else ""


def _named(names: Sequence[str], values: Sequence[float | None]) -> queries.Figures:
    return {name: value for name, value in zip(names, values, strict=False) if value is not None}
