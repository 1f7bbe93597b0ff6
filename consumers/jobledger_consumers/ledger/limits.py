"""Tells whether a value can be true. Each limit is far above anything real, and None passes them all."""

from datetime import UTC, datetime

# Schedulers round their times, so two that differ by no more than this are the same.
ROUNDING_SECONDS = 2
_MAX_WALL_SECONDS = 10 * 365 * 86_400
_MAX_BYTES = 2**49
_MAX_DEVICES = 100_000_000
# A job can use more cores than it was given, but not more than the largest machines have.
_MAX_CORES_TAKEN = 4096
_CLOCK_SLACK_SECONDS = 60
_OTHER_CLOCK_SLACK_SECONDS = 3600
# No batch system's record is older. An earlier time is a clock that was never set, or an owner's edit.
_YEAR_1990 = 631_152_000
_YEAR_10000 = 253_402_300_800


def possible_wall(seconds: float | None) -> bool:
    return seconds is None or 0 <= seconds <= _MAX_WALL_SECONDS


def possible_cpu(seconds: float | None, wall_seconds: float | None, cores: int | None) -> bool:
    wall = _MAX_WALL_SECONDS if wall_seconds is None else wall_seconds + _CLOCK_SLACK_SECONDS
    return seconds is None or 0 <= seconds <= wall * max(cores or 0, _MAX_CORES_TAKEN)


def possible_count(devices: int | None) -> bool:
    return devices is None or 0 <= devices <= _MAX_DEVICES


def possible_bytes(amount: int | None) -> bool:
    return amount is None or 0 <= amount <= _MAX_BYTES


def possible_start(start_time: int | None, submit_time: int | None) -> bool:
    """A run cannot start before its job is submitted, but the two times may come from different clocks."""
    return start_time is None or submit_time is None or start_time >= submit_time - _OTHER_CLOCK_SLACK_SECONDS


def possible_time(seconds: float | None) -> bool:
    return seconds is None or _YEAR_1990 <= seconds < _YEAR_10000


def possible_datetime(seconds: int | None) -> datetime | None:
    """The time, or None if it is unknown or cannot be true."""
    return datetime.fromtimestamp(seconds, UTC) if seconds and possible_time(seconds) else None
