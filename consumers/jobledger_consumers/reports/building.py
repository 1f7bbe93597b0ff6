"""This module builds a report: it runs the queries, and adds up, ranks and rounds the rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import tzinfo
from itertools import chain
from math import fsum
from typing import NamedTuple

from jobledger_consumers.reports.filters import KnownValues, conditions_of, unmatched_warnings
from jobledger_consumers.reports.kinds import REPORT_KINDS, RawRow, ReportKind
from jobledger_consumers.reports.open_runs import OpenRuns
from jobledger_consumers.reports.periods import cut_into_steps, period_in_words
from jobledger_consumers.reports.report import ADDITIVE_UNITS, Column, Report, Row, Unit
from jobledger_consumers.reports.selection import DECIMALS, MAX_STEPS_AT_ONCE, Selection
from jobledger_consumers.reports.warnings import missing_record_warnings, run_warnings
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import Bucket, Key
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.timezones import END_OF_TIME, parse_time

_MAX_ROWS = 200_000
# Counting a report's groups first would cost half as much as these steps themselves.
_FEW_STEPS = 8
_LONG_PERIOD_SECONDS = 400 * 86_400
_FINE_DECIMALS = 4
# Columns that only a site with such a policy has.
_OPTIONAL = ("hs23_seconds", "cost")

# For each row, by the number of its step and its key, the buckets that add up to it.
_RowBuckets = dict[tuple[int, Key], list[Bucket]]


class ReportRequest(NamedTuple):
    """The report that is wanted. Times are seconds since 1970, and None leaves that end of the period open."""

    kind: str
    by: Sequence[str]
    # `day`, `month`, or None for the period as a whole.
    every: str | None
    start: int | None
    end: int | None
    # The values that each of these fields may have.
    filters: Mapping[str, Sequence[str]]
    zone: tzinfo
    currency: str | None = None

    @property
    def period(self) -> tuple[int, int]:
        return self.start or 0, self.end or END_OF_TIME


def build_report(store: Store, request: ReportRequest, now: int) -> Report:
    kind = REPORT_KINDS[request.kind]
    store.require_undamaged([kind.reads, "gaps", "schedulers"])
    edges, step_names = _steps(store, request, now)
    open_runs = OpenRuns(store, now)
    known = KnownValues(store, kind.reads, open_runs)
    selection = Selection(store, request.by, conditions_of(request.filters, known), edges, open_runs)
    buckets = _query(kind, selection)

    total = {**_add_up(kind, chain.from_iterable(buckets.values())), **dict.fromkeys(kind.without_total)}
    keys = _key_columns(kind, request)
    figures = [each for each in kind.figures if each.name not in _OPTIONAL or total.get(each.name) is not None]
    raw_rows = [(number, key, _add_up(kind, of_row)) for (number, key), of_row in buckets.items()]
    rows = []
    for number, key, row in sorted(raw_rows, key=lambda each: _rank(kind, *each)):
        values = (step_names[number], *key) if request.every else key
        rows.append({column.name: value for column, value in zip(keys, values, strict=True)} | rounded(row, figures))

    warnings = [
        *unmatched_warnings(request.filters, known, has_rows=bool(rows)),
        *missing_record_warnings(store, request.period, now, request.filters.get("scheduler", ()), request.zone),
        *run_warnings(selection._replace(by=(), edges=request.period), kind),
    ]
    empty_fields = [name for name in request.by if rows and all(row[name] is None for row in rows)]
    warnings += (f"No job here has a value for {name}." for name in empty_fields)
    report = Report(
        title=f"{kind.title} by {', '.join(key.heading for key in keys)}" if keys else kind.title,
        scope=_scope(request),
        keys=keys,
        figures=figures,
        charted=kind.charted,
        rows=rows,
        total=rounded(total, figures),
        warnings=warnings,
        currency=request.currency,
        period=(request.start, request.end),
        zone=request.zone,
        created_time=now,
    )
    return _with_empty_steps(report, request.every, now) if request.every else report


def _steps(store: Store, request: ReportRequest, now: int) -> tuple[list[int], list[str]]:
    """Returns the edges and names of the days or months to ask the store for."""
    if request.every is None:
        return list(request.period), [""]
    start, end = request.start or 0, request.end or now + 1
    if end - start > _LONG_PERIOD_SECONDS:
        # The steps before the first record are empty, so they need not be asked for.
        first = store.first_time()
        start = max(start, now if first is None else first)
    return cut_into_steps(start, end, request.every, request.zone)


def _with_empty_steps(report: Report, every: str, now: int) -> Report:
    """Adds one row of zeros, with no other key, for each day or month that has begun and has no row.

    With no start they begin at the first row. With no end either, they stop at the last, so that a report of an old
    log does not end in years of zeros.
    """
    start, end = report.period
    filled = {str(row[every]) for row in report.rows}
    if start is None and not filled:
        return report
    first = start or int(parse_time(min(filled), report.zone))
    last = min(end or END_OF_TIME, now + 1) if start or end else int(parse_time(max(filled), report.zone)) + 1
    empty = frozenset(cut_into_steps(first, last, every, report.zone)[1]) - filled
    # A share, a mean or a peak of nothing is unknown.
    zeros = {each.name: _round(0, each.unit) if each.unit in ADDITIVE_UNITS else None for each in report.figures}
    no_keys = dict.fromkeys(key.name for key in report.keys)
    rows = [*report.rows, *({**no_keys, every: name, **zeros} for name in empty)]
    return report._replace(
        rows=sorted(rows, key=lambda row: str(row[every])),
        total={**zeros} if empty and not filled else report.total,
        empty_steps=empty,
    )


def _query(kind: ReportKind, selection: Selection) -> _RowBuckets:
    if selection.by and len(selection.edges) > _FEW_STEPS + 1:
        # So few steps at once that a report which is too large shows it before the store has worked all of it out.
        steps_at_once = _MAX_ROWS // (2 * len(selection.count_runs()) + 1)
        selection = selection._replace(steps_at_once=min(max(steps_at_once, 1), MAX_STEPS_AT_ONCE))
    buckets: _RowBuckets = defaultdict(list)
    for bucket in kind.query(selection):
        buckets[bucket.number, bucket.key].append(bucket)
        if len(buckets) > _MAX_ROWS:
            raise SettingsError(
                f"That report has more than {_MAX_ROWS:,} rows",
                "Narrow it with --from, --to or a filter, or group it by less. `jobledger export runs` has no limit.",
            )
    return buckets


def _key_columns(kind: ReportKind, request: ReportRequest) -> list[Column]:
    columns = [Column(request.every, request.every, Unit.PERIOD)] if request.every else []
    for name in (*request.by, *kind.extra_keys):
        columns.append(Column(name, name.removeprefix("labels.").replace("_class", " class"), Unit.TEXT))
    return columns


def _add_up(kind: ReportKind, buckets: Iterable[Bucket]) -> RawRow:
    # A count is 0 where nothing adds to it, and any other figure is unknown.
    counts: dict[str, list[float]] = {column.name: [] for column in kind.figures if column.unit is Unit.COUNT}
    terms = defaultdict(list, counts)
    peaks: dict[str, float] = {}
    for bucket in buckets:
        for name, value in bucket.sums.items():
            terms[name].append(value)
        for name, value in bucket.peaks.items():
            peaks[name] = max(peaks.get(name, value), value)
    figures = peaks | {name: fsum(values) for name, values in terms.items()}
    return {**figures, **kind.derive(figures)}


def _rank(kind: ReportKind, step: int, key: Key, row: RawRow) -> tuple[object, ...]:
    """Rows go by step, then by the kind's figure with the greatest first, then by key."""
    return step, -round(row.get(kind.ranked_by) or 0, DECIMALS), [(each is None, str(each)) for each in key]


def rounded(row: RawRow, columns: Sequence[Column]) -> Row:
    return {column.name: _round(row.get(column.name), column.unit) for column in columns}


def _round(value: float | None, unit: Unit) -> float | None:
    if value is None:
        return None
    if unit in (Unit.COUNT, Unit.BYTES):
        return round(value)
    # Adding 0.0 makes 0.0 of -0.0.
    return round(value, _FINE_DECIMALS if unit in (Unit.SHARE, Unit.MONEY) else DECIMALS) + 0.0


def _scope(request: ReportRequest) -> str:
    filters = (f"{name} is {' or '.join(values)}" for name, values in request.filters.items())
    return "; ".join([period_in_words(request.start, request.end, request.zone), *filters])
