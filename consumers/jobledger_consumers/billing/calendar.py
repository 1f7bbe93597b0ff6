"""Which months are closed, and when each month begins. A month is text such as `2026-10`, which sorts by time."""

from collections.abc import Sequence
from datetime import datetime, tzinfo

from msgspec import Struct

from jobledger_consumers.billing.documents import numbered
from jobledger_consumers.stores.protocols import Store

CLOSING = "closing"


class Closing(Struct, frozen=True, kw_only=True):
    """The document `closing/N`. It is a `BilledMonth` with the ids of parts in place of the long lists."""

    version: int
    month: str
    start: int
    end: int
    timezone: str
    currency: str | None
    closed_time: int
    problems: list[str]
    line_parts: list[str]
    adjustment_parts: list[str]
    # The version of the policy that all records had. None if a `reprocess` was under way.
    policy_version: int | None


def closings_in(store: Store) -> list[Closing]:
    """Returns the closings in order. Each is of the month after the one before."""
    return numbered(store, CLOSING, Closing)


def month_after(month: str) -> str:
    year, number = map(int, month.split("-"))
    return f"{year + number // 12:04}-{number % 12 + 1:02}"


def months_from(first: str, last: str) -> list[str]:
    months = [first]
    while months[-1] < last:
        months.append(month_after(months[-1]))
    return months


def edges_of(months: Sequence[str], closings: Sequence[Closing], zone: tzinfo) -> list[int]:
    """Returns the start of each of these consecutive months, and the end of the last.

    A closed month keeps its edges if the time zone changes, so that no hour is in two months or in none.
    """
    fixed = {each.month: each.start for each in closings} | {month_after(each.month): each.end for each in closings}
    return [fixed.get(month, _start_of(month, zone)) for month in (*months, month_after(months[-1]))]


def _start_of(month: str, zone: tzinfo) -> int:
    year, number = map(int, month.split("-"))
    return max(int(datetime(year, number, 1, tzinfo=zone).timestamp()), 0)
