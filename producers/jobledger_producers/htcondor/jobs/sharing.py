"""One copy of each value that many of a queue's jobs have alike."""

from collections.abc import Hashable
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

_Value = TypeVar("_Value", bound=Hashable)

# Not to be changed.
NO_LABELS: dict[str, str] = {}


def shared(value: _Value) -> _Value:
    """It, or an equal one that was given lately."""
    return value


# The cache would hide the function's types.
if not TYPE_CHECKING:
    shared = lru_cache(4096, typed=True)(shared)
