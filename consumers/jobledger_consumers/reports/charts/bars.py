"""A bar for each of the most notable groups."""

from itertools import chain
from typing import NamedTuple

from jobledger_consumers.amounts import counted
from jobledger_consumers.reports.cells import in_words
from jobledger_consumers.reports.charts.subject import COLOURS, REST, Row, Series, Subject, number
from jobledger_consumers.reports.report import Unit

_MAX_BARS = 12


class Segment(NamedTuple):
    colour: str
    # Of the whole bar.
    percent: float
    hint: str


class Bar(NamedTuple):
    name: list[str]
    words: str
    # Of the chart's width. Only the bar for the rest may be longer than that.
    percent: float
    segments: list[Segment]
    is_rest: bool


class BarChart(NamedTuple):
    title: str
    legend: list[Series]
    bars: list[Bar]
    note: str
    kind: str = "bars"


def bar_chart(subject: Subject) -> BarChart | None:
    if not (subject.keys and subject.groups) or (subject.period and not subject.adds_up):
        return None
    groups = list(subject.groups)
    # One group is not worth hiding as "the rest".
    shown = groups if len(groups) <= _MAX_BARS + 1 else groups[:_MAX_BARS]
    hidden = groups[len(shown) :]
    longest = max(sum(subject.amounts(subject.groups[group])) for group in shown)
    full = max(longest, 1) if subject.unit is Unit.SHARE else longest or 1
    bars = [
        _bar(subject, subject.name(group), subject.groups[group], full, _colour(subject, rank))
        for rank, group in enumerate(shown)
    ]
    notes = []
    if hidden and subject.adds_up:
        rows = list(chain.from_iterable(subject.groups[group] for group in hidden))
        bars.append(_bar(subject, [counted(len(hidden), "other")], rows, full, REST)._replace(is_rest=True))
        if bars[-1].percent > 100:
            notes.append("The last bar is longer than the chart.")
    elif hidden:
        notes.append(f"The first {len(shown)} of {len(groups):,}; the table has them all.")
    if not subject.adds_up and (overall := number(subject.report.total, subject.figures[0])) is not None:
        notes.append(f"Over all rows: {in_words(overall, subject.unit)}.")
    return BarChart(subject.title(subject.keys), subject.parts if len(subject.parts) > 1 else [], bars, " ".join(notes))


def _colour(subject: Subject, rank: int) -> str:
    """Below a timeline, a group keeps the colour that it has there."""
    if subject.period is None:
        return "0"
    return str(rank) if rank < COLOURS else REST


def _bar(subject: Subject, name: list[str], rows: list[Row], full: float, colour: str) -> Bar:
    amounts = subject.amounts(rows)
    whole = sum(amounts)
    segments = [
        Segment(
            part.colour if len(amounts) > 1 else colour,
            round(100 * amount / whole, 2),
            f"{part.name}: {in_words(amount, subject.unit)}",
        )
        for part, amount in zip(subject.parts, amounts, strict=True)
        if amount
    ]
    return Bar(name, in_words(whole, subject.unit), round(100 * whole / full, 2), segments, is_rest=False)
