"""From a request to its report."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import tzinfo
from itertools import chain
from math import fsum
from typing import NamedTuple

from jobledger_consumers.reports import caveats
from jobledger_consumers.reports.caveats import in_zone
from jobledger_consumers.reports.kinds import KINDS, Kind, Row
from jobledger_consumers.reports.periods import Steps, steps_of
from jobledger_consumers.reports.report import Cell, Column, Report, Unit
from jobledger_consumers.reports.running import IS_RUNNING, RunningRuns
from jobledger_consumers.reports.selection import DECIMALS, MAX_STEPS_AT_ONCE, Selection
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import Bucket, In, Key, LessThan
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.timezones import END_OF_TIME

_MAX_ROWS = 200_000
_LONG_PERIOD_SECONDS = 400 * 86_400
_WHOLE_UNITS = (Unit.COUNT, Unit.BYTES)
_FINE_UNITS, _FINE_DECIMALS = (Unit.SHARE, Unit.MONEY), 4
# Columns that only a site with such a policy has.
_OPTIONAL = ("hs23_seconds", "cost")


class Request(NamedTuple):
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


def build_report(store: Store, request: Request, now: int) -> Report:
    kind, steps = KINDS[request.kind], _steps(store, request, now)
    filters = [In(*each) for each in request.filters.items()]
    selection = Selection(store, request.by, filters, steps.edges, RunningRuns(store, now))
    gathered = _gathered(kind, selection)
    names = [*request.by, *kind.more_keys]
    ranked = sorted(
        ((*place, _figures(kind, parts)) for place, parts in gathered.items()), key=lambda row: _rank(kind, *row)
    )
    total = _figures(kind, (step for parts in gathered.values() for step in parts))
    total |= dict.fromkeys(kind.without_total)
    figures = [each for each in kind.figures if each.name not in _OPTIONAL or total.get(each.name) is not None]
    rows = [
        ({request.every: steps.names[number]} if request.every else {})
        | dict(zip(names, key, strict=True))
        | _rounded(row, figures)
        for number, key, row in ranked
    ]
    keys = [Column(request.every, request.every, Unit.PERIOD)] if request.every else []
    keys += (Column(name, name.removeprefix("labels.").replace("_class", " class"), Unit.TEXT) for name in names)
    start, end = request.start or 0, request.end or END_OF_TIME
    warnings = [
        *caveats.about_feeds(store, start, end, now, request.filters.get("scheduler", ()), request.zone),
        *caveats.about_runs(selection._replace(edges=(start, end)), kind),
        *(
            f"No job here has a value for {name}."
            for name in request.by
            if rows and all(row[name] is None for row in rows)
        ),
    ]
    title = f"{kind.title}{' by ' if keys else ''}{', '.join(key.heading for key in keys)}"
    scope = _scope(request)
    return Report(title, scope, keys, figures, kind.charted, rows, _rounded(total, figures), warnings, request.currency)


def _gathered(kind: Kind, selection: Selection) -> dict[tuple[int, Key], list[Bucket]]:
    gathered: dict[tuple[int, Key], list[Bucket]] = defaultdict(list)
    for step in kind.gather(selection._replace(steps_at_once=_steps_at_once(selection))):
        gathered[step.number, step.key].append(step)
        if len(gathered) > _MAX_ROWS:
            raise SettingsError(
                f"That report has more than {_MAX_ROWS:,} rows",
                "Narrow it with --from, --to or a filter, or group it by less. `jobledger export runs` has no limit.",
            )
    return gathered


def _steps_at_once(selection: Selection) -> int:
    """Few enough that a report which is too large shows it before the store has worked all of it out."""
    if len(selection.edges) <= 2 or not selection.by:
        return MAX_STEPS_AT_ONCE
    start, end = selection.edges[0], selection.edges[-1]
    earlier, later = (selection._replace(edges=edges) for edges in ((0, start), (start, END_OF_TIME)))
    found = chain(earlier.totals("runs", IS_RUNNING), later.totals("runs", LessThan("start_time", end)))
    groups = len({step.key for step in found})
    return min(max(_MAX_ROWS // (2 * groups + 1), 1), MAX_STEPS_AT_ONCE)


def _steps(store: Store, request: Request, now: int) -> Steps:
    start, end = request.start or 0, request.end or END_OF_TIME
    if request.every:
        end = request.end or now + 1
        if end - start > _LONG_PERIOD_SECONDS:
            # Steps with no record have no row, so those before the first need not be asked for.
            first = store.first_time()
            start = max(start, now if first is None else first)
    return steps_of(start, end, request.every, request.zone)


def _figures(kind: Kind, steps: Iterable[Bucket]) -> Row:
    terms: dict[str, list[float]] = defaultdict(list, {name: [] for name in kind.counts})
    added: dict[str, float] = {}
    for step in steps:
        for name, value in step.sums.items():
            terms[name].append(value)
        for name, value in step.peaks.items():
            added[name] = max(added.get(name, value), value)
    added |= {name: fsum(values) for name, values in terms.items()}
    return {**added, **kind.work_out(added)}


def _rank(kind: Kind, number: int, key: Key, row: Row) -> tuple[object, ...]:
    return number, -round(row.get(kind.ranked_by) or 0, DECIMALS), [(part is None, str(part)) for part in key]


def _rounded(row: Row, columns: Sequence[Column]) -> dict[str, Cell]:
    def cell(value: float | None, unit: Unit) -> Cell:
        if value is None or unit in _WHOLE_UNITS:
            return None if value is None else round(value)
        # Adding 0.0 makes 0.0 of -0.0.
        return round(value, _FINE_DECIMALS if unit in _FINE_UNITS else DECIMALS) + 0.0

    return {column.name: cell(row.get(column.name), column.unit) for column in columns}


def _scope(request: Request) -> str:
    start, end = (time and in_zone(time, request.zone) for time in (request.start, request.end))
    period = f"From {start or 'the first record'} until {end or 'now'}, {request.zone} time"
    return "; ".join([period, *(f"{name} is {' or '.join(values)}" for name, values in request.filters.items())])
