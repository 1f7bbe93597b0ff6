"""A period, cut into the days or months of a time zone."""

from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from jobledger_runtime.errors import SettingsError

_MAX_STEPS = 50_000


class Steps(NamedTuple):
    # One more than there are names.
    edges: list[int]
    names: list[str]


def steps_of(start: int, end: int, every: str | None, zone: tzinfo) -> Steps:
    """The first and the last may be parts of theirs."""
    if every is None:
        return Steps([start, end], [""])
    steps, day = Steps([start], []), datetime.fromtimestamp(start, zone).date()
    while steps.edges[-1] < end:
        if len(steps.names) >= _MAX_STEPS:
            raise SettingsError(f"That period has more than {_MAX_STEPS:,} {every}s", "Narrow it with --from and --to.")
        following = day + timedelta(1) if every == "day" else (day.replace(day=28) + timedelta(4)).replace(day=1)
        # A zone can skip a whole day.
        if (edge := min(_midnight(following, zone), end)) > steps.edges[-1]:
            steps.names.append(f"{day:%Y-%m-%d}" if every == "day" else f"{day:%Y-%m}")
            steps.edges.append(edge)
        day = following
    return steps


def _midnight(day: date, zone: tzinfo) -> int:
    return int(datetime.combine(day, time(), zone).timestamp())
