"""This module parses a period, cuts it into hours, days or months, and words it for a heading."""

import re
from collections.abc import Iterator
from datetime import datetime, tzinfo
from math import ceil

from jobledger_consumers.amounts import local_time
from jobledger_consumers.reports.report import days_or_months
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.timezones import month_period, parse_month, parse_time, start_of_day

_MAX_STEPS = 50_000


def parse_period(
    start: str | None, end: str | None, month: str | None, zone: tzinfo, now: int
) -> tuple[int | None, int | None]:
    """Returns --from and --to, or --month, in seconds. None leaves that end open. Raises ValueError."""

    def seconds(option: str, text: str | None) -> int | None:
        try:
            return None if text is None else max(ceil(parse_time(text, zone, now)), 1)
        except ValueError as error:
            raise ValueError(f"For {option}, {error}.") from None

    if month is not None:
        if start is not None or end is not None:
            raise ValueError(f"Give --month or {'--to' if start is None else '--from'}, not both.")
        try:
            begins, ends = month_period(parse_month(month, zone, now), zone)
        except ValueError as error:
            raise ValueError(f"For --month, {error}.") from None
        return max(begins, 1), ends
    first, last = seconds("--from", start), seconds("--to", end)
    if first and last and first >= last:
        raise ValueError("--from must be before --to, which is the first moment that is left out.")
    return first, last


def cut_into_steps(start: int, end: int, every: str, zone: tzinfo) -> tuple[list[int], list[str]]:
    """Returns edges and names. Step `n` lasts from `edges[n]` to `edges[n + 1]`, and has the name `names[n]`."""
    edges = [start]
    names: list[str] = []
    for name, following in _hours(start, zone) if every == "hour" else _days_or_months(start, every, zone):
        if edges[-1] >= end:
            break
        if len(names) >= _MAX_STEPS:
            raise SettingsError(f"That period has more than {_MAX_STEPS:,} {every}s", "Narrow it with --from and --to.")
        edge = min(following, end)
        # A zone can skip a whole day.
        if edge > edges[-1]:
            names.append(name)
            edges.append(edge)
    return edges, names


def _days_or_months(start: int, every: str, zone: tzinfo) -> Iterator[tuple[str, int]]:
    for name, following in days_or_months(datetime.fromtimestamp(start, zone).date(), every):
        yield name, start_of_day(following, zone)


def _hours(start: int, zone: tzinfo) -> Iterator[tuple[str, int]]:
    """Yields each hour's name and end. The name has the offset from UTC, since clocks that go back repeat an hour."""
    while True:
        local = datetime.fromtimestamp(start, zone)
        start += 3600 - local.minute * 60 - local.second
        yield re.sub(r"(T..):..", r"\1:00", local.isoformat(timespec="minutes")), start


def period_in_words(start: int | None, end: int | None, zone: tzinfo) -> str:
    """An end at midnight is shown as the last day that is included."""
    first = local_time(start, zone) if start else "the first record"
    last = "now"
    if end:
        last_day = datetime.fromtimestamp(end - 1, zone).date()
        is_midnight = datetime.fromtimestamp(end, zone).date() != last_day
        last = str(last_day) if is_midnight else local_time(end, zone)
    return f"From {first} to {last}, {zone} time"
