"""These functions format counts, durations, sizes and times for people to read."""

from datetime import datetime, tzinfo
from itertools import pairwise

_TIME_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))
_SIZE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


def counted(number: int, noun: str) -> str:
    """Returns text such as `1 run` or `1,200 runs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    """Returns the duration in its two largest units, such as `1 h 10 min`."""
    whole = round(seconds)
    for (unit, length), (smaller, smaller_length) in pairwise(_TIME_UNITS):
        if whole >= length:
            rest = whole % length // smaller_length
            return f"{whole // length:,} {unit}" + (f" {rest} {smaller}" if rest else "")
    return f"{whole} s"


def size(amount: float) -> str:
    """Returns a number of bytes as text such as `1.5 GiB`."""
    power = sum(amount >= 1024**each for each in range(1, len(_SIZE_UNITS)))
    return f"{amount / 1024**power:.1f}".removesuffix(".0") + f" {_SIZE_UNITS[power]}"


def local_time(seconds: float, zone: tzinfo) -> str:
    """Returns the time in that zone, without seconds if they are 0, and only the date at midnight."""
    return f"{datetime.fromtimestamp(seconds, zone):%Y-%m-%d %H:%M:%S}".removesuffix(":00").removesuffix(" 00:00")
