"""Dates events, whose times are local and in the old format have no year. Today's date is never used."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import MAXYEAR, UTC, datetime
from pathlib import Path

from jobledger_producers.files.opening import InputFile, open_file
from jobledger_producers.files.paths import plain_or_archive
from jobledger_producers.htcondor.eventlog.blocks import peek_blocks
from jobledger_runtime.errors import InputError

# Writers' clocks differ, and a zone may be wrong, so only a longer step back is a new year.
_YEAR_SLACK_SECONDS = 2 * 86_400
_DISORDER_SECONDS = 120
_LEAP_YEAR = 2000
_FULL_DATE = re.compile(r'^(?:\tJob terminated [a-z ]+ at |EventTime = ")(20\d\d-\d\d-\d\d)T', re.MULTILINE | re.ASCII)


def event_time(heading: re.Match[str], previous: int) -> tuple[int, int]:
    """The event's time, and the first moment at which the clock showed that. Raises ValueError if there is none.

    The two differ only in the hour that is repeated when summer time ends.
    """
    if heading["year"]:
        local = _in_year(heading, int(heading["year"]))
    else:
        local = _first_after(heading, previous - _YEAR_SLACK_SECONDS)
    first = int(local.timestamp())
    if first < 0:
        raise ValueError("before 1970")
    if first < previous - _DISORDER_SECONDS:
        return max(first, int(local.replace(fold=1).timestamp())), first
    return first, first


def dated_headings(path: Path) -> Iterator[tuple[re.Match[str], int]]:
    """The heading of each event in a file, with its first moment. What cannot be read is for the reader to report."""
    with suppress(OSError, InputError, ValueError), open_file(plain_or_archive(path)) as file:
        previous = start_of(file)
        for block in peek_blocks(file):
            with suppress(ValueError, OverflowError):
                if (heading := block.heading) and not block.global_header:
                    previous, first_moment = event_time(heading, previous)
                    yield heading, first_moment


def start_of(file: InputFile) -> int:
    """About when a file's first event happened: by the first full date in the file, else by its last change."""
    first: re.Match[str] | None = None
    last: re.Match[str] | None = None
    new_years = 0
    day = 0.0
    known = file.status().st_mtime
    for block in peek_blocks(file):
        if header := block.global_header:
            if first is None:
                return header.created
        elif heading := block.heading:
            with suppress(ValueError):
                previous, day = day, _in_year(heading, _LEAP_YEAR).timestamp()
                new_years += day < previous - _YEAR_SLACK_SECONDS
                # A straggler from December among January's events.
                new_years -= last is not None and day - previous > 366 * 86_400 - _YEAR_SLACK_SECONDS
                first, last = first or heading, heading
                if (stated := _stated_time(heading, block.text)) is not None:
                    known = stated
                    break
    if first is None or last is None:
        return int(known)
    year = int(last["year"] or _last_before(last, known + _YEAR_SLACK_SECONDS).year) - new_years
    # Counted from the month's start, since the year that was worked out may have no 29 February.
    month_start = datetime(min(max(year, 1970), MAXYEAR), int(first["month"]), 1, tzinfo=UTC)
    return int(month_start.timestamp()) + 86_400 * (int(first["day"]) - 1)


def _stated_time(heading: re.Match[str], text: str) -> float | None:
    if heading["year"]:
        return _in_year(heading, int(heading["year"])).timestamp()
    # In other events, such a date may be long past.
    found = _FULL_DATE.search(text) if heading["kind"] in ("005", "028") else None
    return datetime.fromisoformat(f"{found[1]}T12:00Z").timestamp() + 30 * 86_400 if found else None


def _in_year(heading: re.Match[str], year: int) -> datetime:
    month, day, hour, minute, second, zone = heading.group("month", "day", "hour", "minute", "second", "zone")
    return datetime.fromisoformat(f"{year:04}-{month}-{day}T{hour}:{minute}:{second}{zone or ''}")


def _first_after(heading: re.Match[str], limit: float) -> datetime:
    start = datetime.fromtimestamp(limit, UTC).year - 1
    for year in range(start, start + 6):
        with suppress(ValueError):
            if (local := _in_year(heading, year)).timestamp() >= limit:
                return local
    raise ValueError("no such date")


def _last_before(heading: re.Match[str], limit: float) -> datetime:
    start = datetime.fromtimestamp(limit, UTC).year + 1
    for year in range(start, start - 10, -1):
        with suppress(ValueError):
            if (local := _in_year(heading, year)).timestamp() <= limit:
                return local
    return _in_year(heading, _LEAP_YEAR)
