"""A finished report, ready for any format."""

from enum import Enum, auto
from typing import NamedTuple

Cell = str | int | float | None


class Unit(Enum):
    # Users' words, such as an owner or a label.
    TEXT = auto()
    # 2026-03 or 2026-03-01.
    PERIOD = auto()
    COUNT = auto()
    # Seconds of usage, which people read as hours.
    HOURS = auto()
    # Seconds that someone waits.
    DURATION = auto()
    BYTES = auto()
    # 1 is all.
    SHARE = auto()
    MONEY = auto()


class Column(NamedTuple):
    # The key in each row.
    name: str
    heading: str
    unit: Unit


class Report(NamedTuple):
    title: str
    # The period, the time zone and the filters, in words.
    scope: str
    # What the rows are grouped by, a PERIOD first if there is one; then their figures.
    keys: list[Column]
    figures: list[Column]
    # The names of the figures that a chart should show; several are the parts of one whole.
    charted: list[str]
    # In order of period, then the most notable first. None is unknown, and in a key it means that the job has none.
    rows: list[dict[str, Cell]]
    # The figures over all rows.
    total: dict[str, Cell]
    warnings: list[str]
    currency: str | None = None
