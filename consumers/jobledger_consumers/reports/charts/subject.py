"""What a chart is about: the figures, and the rows that have them, by group."""

from collections import defaultdict
from collections.abc import Iterable
from math import fsum
from typing import NamedTuple

from jobledger_consumers.reports.cells import heading_of, in_words
from jobledger_consumers.reports.report import Cell, Column, Report, Unit

Row = dict[str, Cell]
Group = tuple[Cell, ...]

ADDITIVE = (Unit.COUNT, Unit.HOURS, Unit.MONEY)
# The template has a colour for each number below this, and one for the rest.
COLOURS, REST = 7, "rest"


class Series(NamedTuple):
    name: str
    colour: str


class Subject:
    """One figure, or several that are the parts of a whole."""

    def __init__(self, report: Report, figures: list[Column]) -> None:
        self.report = report
        self.figures = figures
        self.unit = figures[0].unit
        self.adds_up = self.unit in ADDITIVE
        self.period = next((key for key in report.keys if key.unit is Unit.PERIOD), None)
        self.keys = [key for key in report.keys if key is not self.period]
        self.parts = [
            Series(heading_of(figure, report.currency), str(number % COLOURS)) for number, figure in enumerate(figures)
        ]
        self.groups = self._groups()

    def title(self, keys: list[Column]) -> str:
        what = _listed([part.name for part in self.parts])
        if len(self.parts) > 1 and self.unit is Unit.HOURS:
            what += " hours"
        return f"{what} by {_listed([key.heading for key in keys])}"

    def name(self, group: Group) -> list[str]:
        return [in_words(value, key.unit) for value, key in zip(group, self.keys, strict=True)]

    def amounts(self, rows: Iterable[Row]) -> list[float]:
        """Of each figure. What does not add up must be asked of one row."""
        rows = list(rows)
        return [fsum(max(number(row, figure) or 0, 0) for row in rows) for figure in self.figures]

    def _groups(self) -> dict[Group, list[Row]]:
        """The most notable first."""
        groups: dict[Group, list[Row]] = defaultdict(list)
        for row in self.report.rows:
            if any(number(row, figure) is not None for figure in self.figures):
                groups[tuple(row[key.name] for key in self.keys)].append(row)
        if self.period is None:
            return dict(groups)
        # Rows are ranked only within a period, so rank the groups by a figure that can be summed over periods.
        weights = [*self.figures] if self.adds_up else [f for f in self.report.figures if f.unit in ADDITIVE][:1]

        def size(group: Group) -> tuple[float, int]:
            return fsum(number(row, figure) or 0 for row in groups[group] for figure in weights), len(groups[group])

        return {group: groups[group] for group in sorted(groups, key=size, reverse=True)}


def number(row: Row, figure: Column) -> float | None:
    value = row.get(figure.name)
    return None if isinstance(value, str) else value


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))
