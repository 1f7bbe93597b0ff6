"""Finds what stands in the way of closing a month, and words it."""

from collections.abc import Iterator
from datetime import tzinfo

from jobledger_consumers.reports.warnings import missing_record_warnings
from jobledger_consumers.stores.protocols import Store


def problems_of(
    store: Store, month: str, period: tuple[int, int], zone: tzinfo, now: int, *, is_first: bool
) -> Iterator[str]:
    if now < period[1]:
        yield f"{month} is not over."
    yield from missing_record_warnings(store, period, now, (), zone)
