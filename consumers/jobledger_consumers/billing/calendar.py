"""Which months are closed, and when each month begins. A month is text such as `2026-10`, which sorts by time."""

from collections.abc import Sequence
from datetime import UTC, tzinfo

from msgspec import Struct

from jobledger_consumers.billing.documents import numbered
from jobledger_consumers.stores.policies import is_empty, stored_policy
from jobledger_consumers.stores.protocols import Store
from jobledger_runtime.timezones import month_period, zone_named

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
    # The last version of the policy that had reached all its records, or 0.
    policy_version: int


def closings_in(store: Store) -> list[Closing]:
    """Returns the closings in order. Each is of the month after the one before."""
    return numbered(store, CLOSING, Closing)


def zone_of_months(store: Store) -> tzinfo:
    """Returns the time zone of the settings; or the store's, if they have neither a zone nor a policy of their own."""
    own = store.settings_policy
    if own.zone is not UTC or not is_empty(own):
        return own.zone
    closings = closings_in(store)
    return zone_named(closings[-1].timezone) if closings else stored_policy(store).zone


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
    return [fixed.get(month, month_period(month, zone)[0]) for month in (*months, month_after(months[-1]))]
