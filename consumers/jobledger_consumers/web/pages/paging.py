"""Cuts a long table into numbered pages."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from jobledger_consumers.web.pages import parameters

_Row = TypeVar("_Row")


class Page(NamedTuple, Generic[_Row]):
    """The rows that the parameter `page` asks for. `first` and `last` count from 1."""

    rows: Sequence[_Row]
    number: int
    first: int
    last: int
    total: int


def page_of(rows: Sequence[_Row], size: int) -> Page[_Row]:
    """A link to a page that no longer exists gives the last."""
    number = min(parameters.number("page", 1), max(len(rows) - 1, 0) // size + 1)
    start = (number - 1) * size
    return Page(rows[start : start + size], number, start + 1, min(start + size, len(rows)), len(rows))
