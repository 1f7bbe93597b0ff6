"""This module defines a finished report, ready for any format, and how people read its values."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, timedelta, tzinfo
from enum import Enum, auto
from types import MappingProxyType
from typing import NamedTuple

from jobledger_consumers.amounts import duration, size

Cell = str | int | float | None
Row = dict[str, Cell]


class Unit(Enum):
    """What a column holds, which decides how it is rounded, shown and drawn."""

    # Users' text, such as an owner or a label.
    TEXT = auto()
    # 2026-03, 2026-03-01 or 2026-03-01T12:00+01:00.
    PERIOD = auto()
    COUNT = auto()
    # The mean of a count over time.
    MEAN = auto()
    # Seconds of usage, which people read as hours.
    HOURS = auto()
    # Seconds that someone waits.
    DURATION = auto()
    BYTES = auto()
    # 1 is all.
    SHARE = auto()
    MONEY = auto()
    # Hours or money, as another column of the row says.
    AMOUNT = auto()


ADDITIVE_UNITS = (Unit.COUNT, Unit.HOURS, Unit.MONEY)


class Column(NamedTuple):
    """A column of a report. Its name is the key in each row."""

    name: str
    heading: str
    unit: Unit


class Report(NamedTuple):
    """The rows, totals and warnings that answer one request."""

    title: str
    # The period, the time zone and the filters, in words.
    scope: str
    # What the rows are grouped by, a PERIOD first if there is one; then their figures.
    keys: list[Column]
    figures: list[Column]
    # The names of the figures that a chart should show; several are the parts of one whole.
    charted: list[str]
    # In order of period, then the most notable first. None is unknown, and in a key it means that the job has none.
    rows: list[Row]
    # The figures over all rows. It is empty if they do not add up.
    total: Row
    warnings: list[str]
    currency: str | None = None
    # The start, and the first moment that is left out, in seconds since 1970. None is an open end.
    period: tuple[int | None, int | None] = (None, None)
    zone: tzinfo = UTC
    created_time: int = 0
    # The days or months that have no record, and so one row of zeros.
    empty_steps: frozenset[str] = frozenset()
    # The value that fills a bar's track, if it is not that of the longest bar.
    full_bar: float | None = None
    # What people read in place of a table with no rows.
    if_empty: str = "There are no such records."
    # In place of `charted`: the titles of charts, each with the figures that it draws as lines, for each group apart.
    levels: Mapping[str, Sequence[Column]] = MappingProxyType({})

    @property
    def columns(self) -> list[Column]:
        return self.keys + self.figures

    @property
    def totalled_figures(self) -> list[Column]:
        return [figure for figure in self.figures if self.total.get(figure.name) is not None]

    def is_empty_step(self, row: Row) -> bool:
        return bool(self.empty_steps) and row[self.keys[0].name] in self.empty_steps

    def text_of(self, row: Row, column: Column) -> str:
        """An empty day's row is nobody's, which is not the same as that of the jobs with no value."""
        is_blank = column.unit is Unit.TEXT and self.is_empty_step(row)
        return "" if is_blank else format_cell(row[column.name], column.unit)

    def heading_of(self, column: Column) -> str:
        return f"{column.heading} ({self.currency})" if column.unit is Unit.MONEY and self.currency else column.heading


def format_cell(value: Cell, unit: Unit) -> str:
    """Returns the value as people read it. Users' text is not yet escaped."""
    if value is None:
        return "(none)" if unit is Unit.TEXT else "-"
    if isinstance(value, str):
        return value
    match unit:
        case Unit.HOURS:
            return "<0.01" if 0 < value < 18 else f"{value / 3600:,.2f}"
        case Unit.DURATION:
            return duration(value)
        case Unit.BYTES:
            return size(value)
        case Unit.MEAN:
            return f"{value:,.1f}"
        case Unit.SHARE:
            return f"{value:.1%}"
        case Unit.MONEY | Unit.AMOUNT:
            return f"{value:,.2f}"
    return f"{value:,.0f}"


def days_or_months(day: date, every: str) -> Iterator[tuple[str, date]]:
    """Yields the name of each day or month from this one on, with the date on which the next begins."""
    while True:
        following = day + timedelta(1) if every == "day" else (day.replace(day=28) + timedelta(4)).replace(day=1)
        yield f"{day:%Y-%m-%d}" if every == "day" else f"{day:%Y-%m}", following
        day = following
