"""This module cuts a period into the days or months of a time zone."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from jobledger_runtime.errors import SettingsError

_MAX_STEPS = 50_000


class TimeSteps(NamedTuple):
    """The days or months of a period. Step `n` is called `names[n]`, and lasts from `edges[n]` to `edges[n + 1]`."""

    edges: list[int]
    names: list[str]


def split_period(start: int, end: int, every: str, zone: tzinfo) -> TimeSteps:
    """Cuts the period at every `day` or `month`. The first and the last step may be incomplete."""
    steps = TimeSteps([start], [])
    for name, following in days_or_months(datetime.fromtimestamp(start, zone).date(), every):
        if steps.edges[-1] >= end:
            break
        if len(steps.names) >= _MAX_STEPS:
            raise SettingsError(f"That period has more than {_MAX_STEPS:,} {every}s", "Narrow it with --from and --to.")
        edge = min(int(datetime.combine(following, time(), zone).timestamp()), end)
        # A zone can skip a whole day.
        if edge > steps.edges[-1]:
            steps.names.append(name)
            steps.edges.append(edge)
    return steps


def days_or_months(day: date, every: str) -> Iterator[tuple[str, date]]:
    """Yields the name of each day or month from this one on, with the date on which the next begins."""
    while True:
        following = day + timedelta(1) if every == "day" else (day.replace(day=28) + timedelta(4)).replace(day=1)
        yield f"{day:%Y-%m-%d}" if every == "day" else f"{day:%Y-%m}", following
        day = following
