"""This module lays out the charts of a report's page, as positions and labels for its template."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from functools import partial
from itertools import chain, groupby, islice, repeat
from math import ceil, floor, fsum, log10
from typing import NamedTuple

from jobledger_consumers.amounts import counted
from jobledger_consumers.reports.report import (
    ADDITIVE_UNITS,
    Cell,
    Column,
    Report,
    Row,
    Unit,
    days_or_months,
    format_cell,
)

# The style sheet has a colour for each number below this, and one for the rest.
_COLOURS = 7
_REST = "rest"
_MAX_BARS = 12
_MAX_LINES = 5
_MAX_DATES = 8
_MAX_LARGE_POINTS = 62
_VALUE_AXIS_STEPS = 4
# So that a lone month does not fill the chart.
_MAX_COLUMN_PERCENT = 12.0
# Beyond this, a stray date would squeeze all the others into a corner.
_MAX_CALENDAR_LENGTH = 1200
# The amounts in which people count a value: always the same, or the largest that it has twice.
_FIXED_MEASURES = {Unit.HOURS: 3600, Unit.SHARE: 0.01}
_SCALED_MEASURES = {Unit.DURATION: (86_400, 3600, 60), Unit.BYTES: (1024**4, 1024**3, 1024**2, 1024)}

# The values of a row's keys, without its day or month.
_Group = tuple[Cell, ...]
# By the name of the day or month.
_Amounts = dict[str, float]


class LegendEntry(NamedTuple):
    """An entry in a chart's legend."""

    name: str
    colour: str


class Mark(NamedTuple):
    """A block of a column, a point of a line, or a segment of a bar, which has only an x and a width."""

    colour: str
    tooltip: str
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0


class Timeline(NamedTuple):
    """A chart over time, as the page's template draws it. Positions are percentages of the plot."""

    title: str
    legend: list[LegendEntry]
    # The labels on the two axes, each after its position.
    values: list[tuple[float, str]]
    dates: list[tuple[float, str]]
    blocks: list[Mark]
    # Each is an unbroken stretch of one series.
    lines: list[list[Mark]]
    note: str

    @property
    def point_radius(self) -> float:
        """One size for the whole chart, however its lines are broken."""
        return 3 if len({point.x for line in self.lines for point in line}) <= _MAX_LARGE_POINTS else 1.5


class Bar(NamedTuple):
    """The bar of one group, or of all the groups that have no bar of their own."""

    name: list[str]
    label: str
    # Of the chart's width. Only the bar for the rest may be longer than that.
    percent: float
    segments: list[Mark]
    is_rest: bool = False


class BarChart(NamedTuple):
    """A bar chart, as the page's template draws it."""

    title: str
    legend: list[LegendEntry]
    bars: list[Bar]
    note: str


def charts_of(report: Report) -> list[Timeline | BarChart]:
    if report.levels:
        return list(_level_timelines(report))
    data = _ChartData(report)
    return [chart for chart in (_timeline(data), _bar_chart(data)) if chart]


class _ChartData:
    """What a report's charts show: one figure, or several that are the parts of a whole."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.figures = [figure for figure in report.figures if figure.name in report.charted]
        self.unit = self.figures[0].unit
        self.adds_up = self.unit in ADDITIVE_UNITS
        self.period = next((key for key in report.keys if key.unit is Unit.PERIOD), None)
        self.keys = [key for key in report.keys if key is not self.period]
        headings = map(report.heading_of, self.figures)
        self.parts = [LegendEntry(heading, str(index % _COLOURS)) for index, heading in enumerate(headings)]
        self.groups = self._groups()

    def title(self, keys: list[Column]) -> str:
        what = _listed([part.name for part in self.parts])
        if len(self.parts) > 1 and self.unit is Unit.HOURS:
            what += " hours"
        return f"{what} by {_listed([key.heading for key in keys])}"

    def name(self, group: _Group) -> list[str]:
        return [format_cell(value, key.unit) for value, key in zip(group, self.keys, strict=True)]

    def rows_of(self, groups: Iterable[_Group]) -> list[Row]:
        return [row for group in groups for row in self.groups[group]]

    def amounts(self, rows: list[Row]) -> list[float]:
        """Returns the sum of each figure. Of a figure that does not add up, it returns the greatest."""
        combine = fsum if self.adds_up else partial(max, default=0)
        return [combine(max(_number(row, figure) or 0, 0) for row in rows) for figure in self.figures]

    def _groups(self) -> dict[_Group, list[Row]]:
        """Returns the rows of each group, with the most notable group first."""
        groups: dict[_Group, list[Row]] = defaultdict(list)
        for row in self.report.rows:
            is_known = any(_number(row, figure) is not None for figure in self.figures)
            if is_known and not self.report.is_empty_step(row):
                groups[tuple(row[key.name] for key in self.keys)].append(row)
        if self.period is None:
            return dict(groups)
        # Rows are ranked only within a period, so rank the groups by a figure that can be summed over periods.
        weights = self.figures if self.adds_up else [f for f in self.report.figures if f.unit in ADDITIVE_UNITS][:1]

        def size(group: _Group) -> tuple[float, int]:
            return fsum(_number(row, figure) or 0 for row in groups[group] for figure in weights), len(groups[group])

        return {group: groups[group] for group in sorted(groups, key=size, reverse=True)}


def _number(row: Row, figure: Column) -> float | None:
    value = row.get(figure.name)
    return None if isinstance(value, str) else value


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def _timeline(data: _ChartData) -> Timeline | None:
    """Draws stacked columns if the figure adds up, and lines if it does not."""
    if data.period is None:
        return None
    series = _series(data, data.period.name)
    if not any(series.values()):
        return None
    names = {str(row[data.period.name]) for row in data.report.rows}
    periods = calendar(names if len(names) <= _MAX_CALENDAR_LENGTH else names - data.report.empty_steps)
    x_of = _positions(periods)
    combine = fsum if data.adds_up else max
    highest = max(combine(amounts.get(period, 0) for amounts in series.values()) for period in periods)
    ticks = value_ticks(highest, data.unit)
    plot = _Plot(series, data.unit, x_of, top=max(ticks))
    left_out = 0 if data.adds_up else len(data.groups) - len(series)
    return Timeline(
        title=data.title([data.period]),
        legend=list(series) if data.keys or len(series) > 1 else [],
        values=[(plot.y_of(value), label) for value, label in ticks.items()],
        dates=[(x_of[period], period) for period in _dated(periods)],
        blocks=list(plot.blocks()) if data.adds_up else [],
        lines=[] if data.adds_up else list(plot.lines()),
        note=f"The largest {len(series)} of {len(data.groups):,}; the table has them all." if left_out else "",
    )


def _level_timelines(report: Report) -> Iterator[Timeline]:
    """Draws each group's levels as lines. A group has a row for every step, in order of time."""
    period, *keys = report.keys
    if period.unit is not Unit.PERIOD:
        return
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in report.rows:
        groups[" / ".join(report.text_of(row, key) for key in keys)].append(row)
    for group, rows in groups.items():
        steps = {str(row[period.name]): row for row in rows}
        x_of = _positions(list(steps))
        # An hour's year and offset would not fit.
        labels = [(x_of[each], each[5:16].replace("T", " ") if "T" in each else each) for each in _dated(list(steps))]
        for title, figures in report.levels.items():
            series = {
                LegendEntry(figure.heading, str(number)): {
                    step: value for step, row in steps.items() if (value := _number(row, figure)) is not None
                }
                for number, figure in enumerate(figures)
            }
            if values := [value for amounts in series.values() for value in amounts.values()]:
                ticks = value_ticks(max(*values, 0), figures[0].unit)
                plot = _Plot(series, figures[0].unit, x_of, top=max(ticks))
                yield Timeline(
                    title=f"{title} by {period.heading}" + (f" in {group}" if len(groups) > 1 else ""),
                    legend=list(series),
                    values=[(plot.y_of(value), label) for value, label in ticks.items()],
                    dates=labels,
                    blocks=[],
                    lines=list(plot.lines()),
                    note="",
                )


def _positions(periods: list[str]) -> dict[str, float]:
    return {period: round(100 * (index + 0.5) / len(periods), 3) for index, period in enumerate(periods)}


def _dated(periods: list[str]) -> list[str]:
    """Returns those that get a label on the axis."""
    return periods[:: ceil(len(periods) / _MAX_DATES)]


def _series(data: _ChartData, period_field: str) -> dict[LegendEntry, _Amounts]:
    """Returns a series for each part of the whole, or else for each of the most notable groups."""

    def by_period(rows: list[Row], part: int = 0) -> _Amounts:
        dated: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            dated[str(row[period_field])].append(row)
        return {period: data.amounts(its_rows)[part] for period, its_rows in dated.items()}

    groups = list(data.groups)
    if len(data.parts) > 1 or not data.keys:
        rows = data.rows_of(groups)
        return {part: by_period(rows, number) for number, part in enumerate(data.parts)}
    shown = _COLOURS if data.adds_up else _MAX_LINES
    series = {
        LegendEntry(" / ".join(data.name(group)), str(rank)): by_period(data.groups[group])
        for rank, group in enumerate(groups[:shown])
    }
    if data.adds_up and (rest := groups[shown:]):
        series[LegendEntry(counted(len(rest), "other"), _REST)] = by_period(data.rows_of(rest))
    return series


class _Plot(NamedTuple):
    """The series on two axes: the position of each day or month, and the value at the top."""

    series: dict[LegendEntry, _Amounts]
    unit: Unit
    x_of: dict[str, float]
    top: float

    def y_of(self, value: float) -> float:
        return round(100 - 100 * value / self.top, 3)

    def blocks(self) -> Iterator[Mark]:
        width = round(min((80 if len(self.x_of) <= 100 else 100) / len(self.x_of), _MAX_COLUMN_PERCENT), 3)
        for period, x in self.x_of.items():
            reached = 0.0
            for entry, amounts in self.series.items():
                if amount := amounts.get(period):
                    reached += amount
                    box = round(x - width / 2, 3), self.y_of(reached), width, round(100 * amount / self.top, 3)
                    yield self._mark(entry, period, *box)

    def lines(self) -> Iterator[list[Mark]]:
        """A day or month without the figure breaks its line, since unknown is not 0."""
        for entry, amounts in reversed(self.series.items()):
            for is_known, stretch in groupby(self.x_of, amounts.__contains__):
                if is_known:
                    yield [self._mark(entry, each, self.x_of[each], self.y_of(amounts[each])) for each in stretch]

    def _mark(self, entry: LegendEntry, period: str, *box: float) -> Mark:
        return Mark(entry.colour, f"{period}, {entry.name}: {format_cell(self.series[entry][period], self.unit)}", *box)


def value_ticks(highest: float, unit: Unit) -> dict[float, str]:
    """Returns round values with their labels, from 0 to the first that is at least `highest`."""
    if unit is Unit.SHARE:
        highest = max(highest, 1)
    larger = (each for each in _SCALED_MEASURES.get(unit, ()) if highest >= 2 * each)
    measure = _FIXED_MEASURES.get(unit) or next(larger, 1)
    least_step = (highest or measure) / measure / _VALUE_AXIS_STEPS
    if unit in (Unit.COUNT, Unit.MEAN, Unit.DURATION, Unit.BYTES):
        least_step = max(least_step, 1)
    power = 10.0 ** floor(log10(least_step))
    factors = (1, 2, 2.5, 5, 10) if power > 1 else (1, 2, 5, 10)
    step = next(factor * power for factor in factors if factor * power >= least_step * (1 - 1e-9))
    rounds = [step * count for count in range(max(ceil(highest / measure / step - 1e-9), 1) + 1)]
    if unit in _SCALED_MEASURES:
        return {value * measure: format_cell(value * measure, unit) for value in rounds}
    decimals = max(-floor(log10(step)), 0)
    return {value * measure: f"{value:,.{decimals}f}{'%' if unit is Unit.SHARE else ''}" for value in rounds}


def calendar(periods: set[str]) -> list[str]:
    """Returns these days or months in order, with those between them that have no row."""
    first, last = min(periods), max(periods)
    every = "month" if len(first) == len("2026-03") else "day"
    start = date.fromisoformat(f"{first}-01" if every == "month" else first)
    names = []
    for name, _ in islice(days_or_months(start, every), _MAX_CALENDAR_LENGTH):
        names.append(name)
        if name == last:
            return names
    return sorted(periods)


def _bar_chart(data: _ChartData) -> BarChart | None:
    """Returns None without groups, or if a group's figure would have to be added over time and cannot be."""
    if not (data.keys and data.groups) or (data.period and not data.adds_up):
        return None
    groups = list(data.groups)
    # One group is not worth hiding as "the rest".
    shown = groups if len(groups) <= _MAX_BARS + 1 else groups[:_MAX_BARS]
    longest = max(sum(data.amounts(data.groups[group])) for group in shown)
    full = data.report.full_bar or (max(longest, 1) if data.unit is Unit.SHARE else longest or 1)
    # Below a timeline, a group keeps the colour that it has there.
    colours = chain(map(str, range(_COLOURS)), repeat(_REST)) if data.period else repeat("0")
    bars = [_bar(data, data.name(group), data.groups[group], full, next(colours)) for group in shown]
    if data.adds_up and (rest := groups[len(shown) :]):
        bars.append(_bar(data, [counted(len(rest), "other")], data.rows_of(rest), full, _REST)._replace(is_rest=True))
    legend = data.parts if len(data.parts) > 1 else []
    return BarChart(data.title(data.keys), legend, bars, " ".join(_notes(data, bars)))


def _bar(data: _ChartData, name: list[str], rows: list[Row], full: float, colour: str) -> Bar:
    amounts = data.amounts(rows)
    whole = sum(amounts)
    segments: list[Mark] = []
    for part, amount in zip(data.parts, amounts, strict=True):
        if amount:
            tooltip, width = f"{part.name}: {format_cell(amount, data.unit)}", round(100 * amount / whole, 2)
            x = round(sum(segment.width for segment in segments), 2)
            segments.append(Mark(part.colour if len(amounts) > 1 else colour, tooltip, x=x, width=width))
    return Bar(name, format_cell(whole, data.unit), round(100 * whole / full, 2), segments)


def _notes(data: _ChartData, bars: list[Bar]) -> Iterator[str]:
    if bars[-1].is_rest and bars[-1].percent > 100:
        yield "The last bar is longer than the chart."
    if not data.adds_up:
        if len(bars) < len(data.groups):
            yield f"The first {len(bars)} of {len(data.groups):,}; the table has them all."
        if (overall := _number(data.report.total, data.figures[0])) is not None:
            yield f"Over all rows: {format_cell(overall, data.unit)}."
