"""This module builds a report: it runs the queries, and adds up, ranks and rounds the rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, time, tzinfo
from itertools import chain
from math import fsum
from typing import NamedTuple

from jobledger_consumers.amounts import local_time
from jobledger_consumers.reports.kinds import REPORT_KINDS, RawRow, ReportKind
from jobledger_consumers.reports.open_runs import OpenRuns
from jobledger_consumers.reports.report import Column, Report, Row, Unit, days_or_months
from jobledger_consumers.reports.selection import DECIMALS, MAX_STEPS_AT_ONCE, Selection
from jobledger_consumers.reports.warnings import missing_record_warnings, run_warnings
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import Bucket, In, Key
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.timezones import END_OF_TIME

_MAX_ROWS = 200_000
_MAX_STEPS = 50_000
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
    filters = [In(*each) for each in request.filters.items()]
    selection = Selection(store, request.by, filters, edges, OpenRuns(store, now))
    buckets = _query(kind, selection)

    total = {**_add_up(kind, chain.from_iterable(buckets.values())), **dict.fromkeys(kind.without_total)}
    keys = _key_columns(kind, request)
    figures = [each for each in kind.figures if each.name not in _OPTIONAL or total.get(each.name) is not None]
    raw_rows = [(number, key, _add_up(kind, of_row)) for (number, key), of_row in buckets.items()]
    rows = []
    for number, key, row in sorted(raw_rows, key=lambda each: _rank(kind, *each)):
        values = (step_names[number], *key) if request.every else key
        rows.append({column.name: value for column, value in zip(keys, values, strict=True)} | _rounded(row, figures))

    warnings = [
        *missing_record_warnings(store, request.period, now, request.filters.get("scheduler", ()), request.zone),
        *run_warnings(selection._replace(by=(), edges=request.period), kind),
    ]
    empty_fields = [name for name in request.by if rows and all(row[name] is None for row in rows)]
    warnings += (f"No job here has a value for {name}." for name in empty_fields)
    title = f"{kind.title} by {', '.join(key.heading for key in keys)}" if keys else kind.title
    scope = _scope(request)
    return Report(title, scope, keys, figures, kind.charted, rows, _rounded(total, figures), warnings, request.currency)


def _steps(store: Store, request: ReportRequest, now: int) -> tuple[list[int], list[str]]:
    """Cuts the period into days or months. Step `n` lasts from `edges[n]` to `edges[n + 1]`, and has `names[n]`."""
    every, zone = request.every, request.zone
    if every is None:
        return list(request.period), [""]
    start, end = request.start or 0, request.end or now + 1
    if end - start > _LONG_PERIOD_SECONDS:
        # Steps with no record have no row, so those before the first need not be asked for.
        first = store.first_time()
        start = max(start, now if first is None else first)
    edges = [start]
    names: list[str] = []
    for name, following in days_or_months(datetime.fromtimestamp(start, zone).date(), every):
        if edges[-1] >= end:
            break
        if len(names) >= _MAX_STEPS:
            raise SettingsError(f"That period has more than {_MAX_STEPS:,} {every}s", "Narrow it with --from and --to.")
        edge = min(int(datetime.combine(following, time(), zone).timestamp()), end)
        # A zone can skip a whole day.
        if edge > edges[-1]:
            names.append(name)
            edges.append(edge)
    return edges, names


def _query(kind: ReportKind, selection: Selection) -> _RowBuckets:
    if selection.by and len(selection.edges) > 2:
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
