"""This module builds a report: it runs the queries, and adds up, ranks and rounds the rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import tzinfo
from itertools import chain
from math import fsum
from typing import NamedTuple

from jobledger_consumers.amounts import local_time
from jobledger_consumers.reports.kinds import REPORT_KINDS, RawRow, ReportKind
from jobledger_consumers.reports.open_runs import OpenRuns
from jobledger_consumers.reports.periods import TimeSteps, split_period
from jobledger_consumers.reports.report import Column, Report, Row, Unit
from jobledger_consumers.reports.selection import DECIMALS, MAX_STEPS_AT_ONCE, Selection
from jobledger_consumers.reports.warnings import empty_field_warnings, missing_record_warnings, run_warnings
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import Bucket, In, Key
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.timezones import END_OF_TIME

_MAX_ROWS = 200_000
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
    steps = _steps(store, request, now)
    filters = [In(*each) for each in request.filters.items()]
    selection = Selection(store, request.by, filters, steps.edges, OpenRuns(store, now))
    buckets = _query(kind, selection)

    total = _add_up(kind, chain.from_iterable(buckets.values())) | dict.fromkeys(kind.without_total)
    keys = _key_columns(kind, request)
    figures = [each for each in kind.figures if each.name not in _OPTIONAL or total.get(each.name) is not None]
    rows = []
    for number, key, row in _ranked_rows(kind, buckets):
        values = (steps.names[number], *key) if request.every else key
        rows.append({column.name: value for column, value in zip(keys, values, strict=True)} | _rounded(row, figures))

    warnings = [
        *missing_record_warnings(store, request.period, now, request.filters.get("scheduler", ()), request.zone),
        *run_warnings(selection._replace(by=(), edges=request.period), kind),
        *empty_field_warnings(rows, request.by),
    ]
    title = f"{kind.title} by {', '.join(key.heading for key in keys)}" if keys else kind.title
    scope = _scope(request)
    return Report(title, scope, keys, figures, kind.charted, rows, _rounded(total, figures), warnings, request.currency)


def _steps(store: Store, request: ReportRequest, now: int) -> TimeSteps:
    start, end = request.period
    if request.every is None:
        return TimeSteps([start, end], [""])
    end = request.end or now + 1
    if end - start > _LONG_PERIOD_SECONDS:
        # Steps with no record have no row, so those before the first need not be asked for.
        first = store.first_time()
        start = max(start, now if first is None else first)
    return split_period(start, end, request.every, request.zone)


def _query(kind: ReportKind, selection: Selection) -> _RowBuckets:
    buckets: _RowBuckets = defaultdict(list)
    for bucket in kind.query(selection._replace(steps_at_once=_steps_at_once(selection))):
        buckets[bucket.number, bucket.key].append(bucket)
        if len(buckets) > _MAX_ROWS:
            raise SettingsError(
                f"That report has more than {_MAX_ROWS:,} rows",
                "Narrow it with --from, --to or a filter, or group it by less. `jobledger export runs` has no limit.",
            )
    return buckets


def _steps_at_once(selection: Selection) -> int:
    """Returns so few that a report which is too large shows it before the store has worked all of it out."""
    if len(selection.edges) <= 2 or not selection.by:
        return MAX_STEPS_AT_ONCE
    groups = len(selection.count_runs())
    return min(max(_MAX_ROWS // (2 * groups + 1), 1), MAX_STEPS_AT_ONCE)


def _key_columns(kind: ReportKind, request: ReportRequest) -> list[Column]:
    columns = [Column(request.every, request.every, Unit.PERIOD)] if request.every else []
    for name in (*request.by, *kind.extra_keys):
        columns.append(Column(name, name.removeprefix("labels.").replace("_class", " class"), Unit.TEXT))
    return columns


def _add_up(kind: ReportKind, buckets: Iterable[Bucket]) -> RawRow:
    terms: dict[str, list[float]] = defaultdict(list, {name: [] for name in kind.zero_if_absent})
    peaks: dict[str, float] = {}
    for bucket in buckets:
        for name, value in bucket.sums.items():
            terms[name].append(value)
        for name, value in bucket.peaks.items():
            peaks[name] = max(peaks.get(name, value), value)
    figures = peaks | {name: fsum(values) for name, values in terms.items()}
    return {**figures, **kind.derive(figures)}


def _ranked_rows(kind: ReportKind, buckets: _RowBuckets) -> list[tuple[int, Key, RawRow]]:
    """Returns the rows in order of step, then of the kind's figure with the greatest first, then of key."""

    def rank(number: int, key: Key, row: RawRow) -> tuple[object, ...]:
        return number, -round(row.get(kind.ranked_by) or 0, DECIMALS), [(each is None, str(each)) for each in key]

    rows = [(number, key, _add_up(kind, of_row)) for (number, key), of_row in buckets.items()]
    return sorted(rows, key=lambda row: rank(*row))


def _rounded(row: RawRow, columns: Sequence[Column]) -> Row:
    return {column.name: _round(row.get(column.name), column.unit) for column in columns}


def _round(value: float | None, unit: Unit) -> float | None:
    if value is None:
        return None
    if unit in (Unit.COUNT, Unit.BYTES):
        return round(value)
    # Adding 0.0 makes 0.0 of -0.0.
    return round(value, _FINE_DECIMALS if unit in (Unit.SHARE, Unit.MONEY) else DECIMALS) + 0.0


def _scope(request: ReportRequest) -> str:
    start = local_time(request.start, request.zone) if request.start else "the first record"
    end = local_time(request.end, request.zone) if request.end else "now"
    filters = (f"{name} is {' or '.join(values)}" for name, values in request.filters.items())
    return "; ".join([f"From {start} until {end}, {request.zone} time", *filters])
