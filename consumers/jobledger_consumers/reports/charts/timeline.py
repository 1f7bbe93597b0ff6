"""A figure over days or months: stacked columns if it adds up, else lines. Positions are percentages of the plot."""

from collections import defaultdict
from itertools import chain, groupby
from math import ceil, fsum
from typing import NamedTuple

from jobledger_consumers.amounts import counted
from jobledger_consumers.reports.cells import in_words
from jobledger_consumers.reports.charts.axes import calendar, value_ticks
from jobledger_consumers.reports.charts.subject import COLOURS, REST, Row, Series, Subject

_MAX_LINES = 5
_MAX_DATES = 8
# A lone month gets a column, not a wall.
_WIDEST_COLUMN = 12.0

_Amounts = dict[str, float]


class Tick(NamedTuple):
    percent: float
    words: str


class Mark(NamedTuple):
    """A block of a column, or a point of a line, which has no size."""

    colour: str
    hint: str
    x: float
    y: float
    width: float = 0
    height: float = 0


class Timeline(NamedTuple):
    title: str
    legend: list[Series]
    values: list[Tick]
    dates: list[Tick]
    blocks: list[Mark]
    # Each is an unbroken stretch of one series.
    lines: list[list[Mark]]
    note: str
    kind: str = "timeline"


def timeline(subject: Subject) -> Timeline | None:
    if subject.period is None:
        return None
    series = _series(subject, subject.period.name)
    if not any(series.values()):
        return None
    periods = calendar({period for row in subject.report.rows if isinstance(period := row[subject.period.name], str)})
    combine = fsum if subject.adds_up else max
    ticks = value_ticks(
        max(combine(amounts.get(period, 0) for amounts in series.values()) for period in periods), subject.unit
    )
    plot = _Plot(subject, periods, max(ticks))
    left_out = 0 if subject.adds_up else len(subject.groups) - len(series)
    return Timeline(
        title=subject.title([subject.period]),
        legend=list(series) if subject.keys or len(series) > 1 else [],
        values=[Tick(plot.y(value), words) for value, words in ticks.items()],
        dates=[Tick(plot.x[period], period) for period in periods[:: ceil(len(periods) / _MAX_DATES)]],
        blocks=plot.blocks(series) if subject.adds_up else [],
        lines=[] if subject.adds_up else plot.lines(series),
        note=f"The largest {len(series)} of {len(subject.groups):,}; the table has them all." if left_out else "",
    )


def _series(subject: Subject, period: str) -> dict[Series, _Amounts]:
    def by_period(rows: list[Row], part: int = 0) -> _Amounts:
        dated: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            if isinstance(date := row[period], str):
                dated[date].append(row)
        return {date: subject.amounts(its_rows)[part] for date, its_rows in dated.items()}

    groups = list(subject.groups.items())
    if len(subject.parts) > 1 or not subject.keys:
        rows = list(chain.from_iterable(subject.groups.values()))
        return {part: by_period(rows, number) for number, part in enumerate(subject.parts)}
    shown = COLOURS if subject.adds_up else _MAX_LINES
    series = {
        Series(" / ".join(subject.name(group)), str(rank)): by_period(rows)
        for rank, (group, rows) in enumerate(groups[:shown])
    }
    if subject.adds_up and (rest := groups[shown:]):
        series[Series(counted(len(rest), "other"), REST)] = by_period([row for _, rows in rest for row in rows])
    return series


class _Plot:
    def __init__(self, subject: Subject, periods: list[str], top: float) -> None:
        self._unit = subject.unit
        self._top = top
        self.x = {period: round(100 * (place + 0.5) / len(periods), 3) for place, period in enumerate(periods)}

    def y(self, value: float) -> float:
        return round(100 - 100 * value / self._top, 3)

    def blocks(self, series: dict[Series, _Amounts]) -> list[Mark]:
        width = round(min((80 if len(self.x) <= 100 else 100) / len(self.x), _WIDEST_COLUMN), 3)
        blocks = []
        for period, x in self.x.items():
            reached = 0.0
            for one, amounts in series.items():
                if amount := amounts.get(period):
                    reached += amount
                    place = round(x - width / 2, 3), self.y(reached), width, round(100 * amount / self._top, 3)
                    blocks.append(Mark(one.colour, self._hint(one, period, amount), *place))
        return blocks

    def lines(self, series: dict[Series, _Amounts]) -> list[list[Mark]]:
        """A period without the figure breaks its line, since unknown is not 0."""
        return [
            [Mark(one.colour, self._hint(one, at, amounts[at]), self.x[at], self.y(amounts[at])) for at in stretch]
            for one, amounts in reversed(series.items())
            for is_known, stretch in groupby(self.x, amounts.__contains__)
            if is_known
        ]

    def _hint(self, series: Series, period: str, amount: float) -> str:
        return f"{period}, {series.name}: {in_words(amount, self._unit)}"
