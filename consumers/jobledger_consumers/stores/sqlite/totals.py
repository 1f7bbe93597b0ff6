"""A report's questions, in SQL."""

import os
import sqlite3
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

from jobledger_consumers.stores.fields import Kind, kinds_in
from jobledger_consumers.stores.protocols import CLASSES
from jobledger_consumers.stores.queries import (
    AggregateQuery,
    Bucket,
    Condition,
    Exists,
    Figures,
    In,
    LessThan,
    Present,
    Split,
    UnderWay,
    rate_of,
)
from jobledger_consumers.stores.sqlite.tables import TABLES
from jobledger_runtime.storage.sqlite import Database
from jobledger_schemas.events import LABEL_NAME
from jobledger_schemas.records import RunRecord

# Each run is fetched for the last edge that it reaches, which the index alone tells, and joined to all that it crosses.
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
    Exists("ended", is_present=False): "runs_under_way",
    Exists("share_count"): "runs_with_shares",
    Exists("flags"): "runs_with_flags",
}
_MAX_THREADS = 4
_PIECES = 24
# Later than any time, as text.
_NEVER = "~"


def totals(database: Database, question: AggregateQuery) -> list[Bucket]:
    return _in_parts(database, question, lambda asking: Split(list(asking.steps()), [])).steps


def split_totals(database: Database, question: AggregateQuery, present: Present) -> Split:
    def ask(asking: _Asking) -> Split:
        return Split(list(asking.steps("ended IS NOT NULL")), list(asking.under_way(present)))

    return _in_parts(database, question, ask)


def run_rows(database: Database, where: Sequence[Condition], since: int) -> Iterator[Any]:
    with database.explained():
        yield from _Asking(database.connection, AggregateQuery("runs", (), where, ()), 0, 1).runs(since)


def _in_parts(database: Database, question: AggregateQuery, ask: Callable[["_Asking"], Split]) -> Split:
    with (
        database.readers(min(os.cpu_count() or 1, _MAX_THREADS)) as readers,
        ThreadPoolExecutor(len(readers)) as threads,
    ):
        parts = list(
            threads.map(ask, (_Asking(each, question, part, len(readers)) for part, each in enumerate(readers)))
        )
    return Split([step for each in parts for step in each.steps], [runs for each in parts for runs in each.under_way])


class _Asking:
    """One of several equal parts of a question."""

    def __init__(self, connection: sqlite3.Connection, question: AggregateQuery, part: int, parts: int) -> None:
        self._connection = connection
        self._question = question
        self._part, self._parts = part, parts
        self._kinds = kinds_in(CLASSES[question.kind])
        self._values: dict[str, Any] = {"part": part, "parts": parts}
        self._lists = "".join(f", json_each({_column(name)}) AS member" for name in question.by if self._is_list(name))
        self._keys = ["member.value" if self._is_list(name) else self._field(name) for name in question.by]
        self._where = " AND ".join(["1", *map(self._condition, question.where)])

    def steps(self, condition: str = "1") -> Iterator[Bucket]:
        question, width = self._question, len(self._keys)
        time = self._field(question.time_field)
        # As reals, which cannot overflow.
        figures = [f"sum({self._field(name)} + 0.0)" for name in question.sums]
        figures += (f"max({self._field(name)})" for name in question.peaks)
        query = f"""SELECT {", ".join([*self._keys, "count(*)", *figures])} FROM {self._source()}{self._lists}
            WHERE {time} >= :start AND {time} < :end AND {self._where} AND {condition}
            {f"GROUP BY {', '.join(self._keys)}" if self._keys else ""}"""
        for number, start, end in self._own_spans():
            for row in self._connection.execute(query, self._values | {"start": start, "end": end}):
                if records := row[width]:
                    sums, peaks = row[width + 1 :], row[width + 1 + len(question.sums) :]
                    yield Bucket(
                        row[:width], number, records, _named(question.sums, sums), _named(question.peaks, peaks)
                    )

    def runs(self, since: int) -> Iterator[Any]:
        table = TABLES[RunRecord]
        query = f"""{table.select.removesuffix("runs")}{self._source()}
            WHERE {self._where} AND (ended IS NULL OR "timestamp" >= :since)"""
        return self._connection.execute(query, self._values | {"since": _time_text(since)})

    def under_way(self, present: Present) -> Iterator[UnderWay]:
        question, width, now = self._question, len(self._keys) + 1, present.time
        is_going = self._condition(In("scheduler", list(present.schedulers)))
        self._list_edges()
        keys = [f"key{index}" for index in range(width)]
        columns = [f"{key} AS {name}" for key, name in zip(["edge.number", *self._keys], keys, strict=True)]
        columns += (f"{self._field(rate_of(name) or name)} AS {name}" for name in question.sums)
        figures = (f"sum({name} * age)" if rate_of(name) else f"total({name})" for name in question.sums)
        selected = ", ".join([*keys, *figures])
        for source in (_CROSSING, *((_RUNNING, _RUNNING_NOW) if present.schedulers and not self._part else ())):
            # The limit keeps SQLite from working the age out again for each figure.
            query = f"""SELECT {selected} FROM (
                SELECT {", ".join(columns)}, edge.seconds - strftime('%s', start_time) AS age
                FROM {source} WHERE {self._where} AND {1 if source is _CROSSING else is_going} LIMIT -1
            ) GROUP BY {", ".join(keys)}"""
            for row in self._connection.execute(query, self._values | {"now": _time_text(now), "now_seconds": now}):
                yield UnderWay(row[1:width], row[0], _named(question.sums, row[width:]))

    def _source(self) -> str:
        # Left to itself, SQLite prefers an index that has all the columns to one that has only the few rows.
        few = next((index for rows, index in _PARTIAL_INDICES.items() if rows in self._question.where), None)
        return f"{self._question.kind} INDEXED BY {few}" if few else self._question.kind

    def _own_spans(self) -> list[tuple[int, str, str]]:
        """The number of a step, with the start and end of a piece of it. Small pieces are sorted in memory."""
        edges = self._question.edges
        ((oldest, newest),) = self._connection.execute(_TIMES_OF_RUNS)
        low, high = max(edges[0], int(oldest or 0)), min(edges[-1], int(newest or 0))
        cuts = range(low, high, (high - low) // _PIECES + 1)[1:] if len(edges) < _PIECES and low < high else ()
        spans = list(pairwise(sorted({*edges, *cuts})))[self._part :: self._parts]
        return [(bisect_right(edges, start) - 1, _time_text(start), _time_text(end)) for start, end in spans]

    def _list_edges(self) -> None:
        edges, times = self._question.edges, list(map(_time_text, self._question.edges))
        self._connection.execute("CREATE TEMP TABLE edges (time TEXT PRIMARY KEY, next, number, seconds) WITHOUT ROWID")
        rows = zip(times, [*times[1:], _NEVER], range(len(edges)), edges, strict=True)
        self._connection.executemany("INSERT INTO temp.edges VALUES (?, ?, ?, ?)", rows)

    def _condition(self, condition: Condition) -> str:
        field = self._field(condition.field)
        match condition:
            case In(_, values):
                return f"{field} IN ({', '.join(map(self._bound, values))})"
            case LessThan(name, limit):
                is_time = self._kinds[name] is Kind.TIME
                return f"coalesce({field} < {self._bound(_time_text(limit) if is_time else limit)}, 1)"
            # Written as the partial indexes have them.
            case Exists(name, is_present) if self._is_list(name):
                return f"{field} {'!=' if is_present else '='} '[]'"
            case _:
                return f"{field} IS {'NOT NULL' if condition.is_present else 'NULL'}"

    def _bound(self, value: object) -> str:
        self._values[name := f"value{len(self._values)}"] = value
        return f":{name}"

    def _is_list(self, name: str) -> bool:
        return self._kinds.get(name) is Kind.TEXT_LIST

    def _field(self, name: str) -> str:
        if name in self._kinds:
            return f"{self._question.kind}.{_column(name)}"
        place, _, label = name.partition(".")
        if place != "labels" or not LABEL_NAME.fullmatch(label):
            raise ValueError(f"{self._question.kind} have no field {name}")
        return f"json_extract(labels, '$.{label}')"


def _column(name: str) -> str:
    return '"' + name.lstrip("@").replace(".", "_") + '"'


def _named(names: Sequence[str], values: Sequence[float | None]) -> Figures:
    return {name: value for name, value in zip(names, values, strict=False) if value is not None}


def _time_text(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
