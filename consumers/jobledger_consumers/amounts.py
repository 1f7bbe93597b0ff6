"""Figures as people say them."""

from datetime import datetime
from functools import lru_cache
from itertools import pairwise

_SPANS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))
_SIZES = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@lru_cache(maxsize=4096)
def duration(seconds: float) -> str:
    """In its two largest units."""
    whole = round(seconds)
    for (unit, length), (smaller, smaller_length) in pairwise(_SPANS):
        if whole >= length:
            rest = whole % length // smaller_length
            return f"{whole // length:,} {unit}" + (f" {rest} {smaller}" if rest else "")
    return f"{whole} s"


def size(amount: float) -> str:
    power = next((power for power in range(len(_SIZES)) if amount < 1024 ** (power + 1)), len(_SIZES) - 1)
    return f"{amount / 1024**power:.1f}".removesuffix(".0") + f" {_SIZES[power]}"


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"
