"""Keeps a draft statement that was slow to work out, because every viewer's part is cut from the same one.

A draft adds up its own month and every closed month again, which takes seconds for each million runs.
"""

import threading
import time
from datetime import tzinfo

from msgspec.structs import replace

from jobledger_consumers.amounts import local_time
from jobledger_consumers.billing.closing import billed_month, closed_months
from jobledger_consumers.billing.months import BilledMonth
from jobledger_consumers.stores.protocols import Store

SLOW_SECONDS = 1.0
KEPT_SECONDS = 900
WAIT_SECONDS = 10.0


class BusyError(Exception):
    """Another request is working out a draft. Ask again soon."""


class Drafts:
    """Works out one draft at a time, so that impatient viewers cannot occupy every thread of the site."""

    def __init__(self) -> None:
        self._working = threading.Lock()
        # By the month and the number of closed months, which decides its adjustments.
        self._kept: dict[tuple[str, int], tuple[int, BilledMonth]] = {}

    def billed_month(self, store: Store, month: str, zone: tzinfo, now: int) -> tuple[int, BilledMonth]:
        """Returns the time up to which it has usage, and the month as it was closed or as a draft."""
        closed = closed_months(store)
        if month in closed:
            return now, billed_month(store, month, zone, now)
        key = month, len(closed)
        if kept := self._fresh(now).get(key):
            return kept
        if not self._working.acquire(timeout=WAIT_SECONDS):
            raise BusyError
        try:
            if kept := self._fresh(now).get(key):
                return kept
            began = time.monotonic()
            made = now, billed_month(store, month, zone, now)
            if time.monotonic() - began >= SLOW_SECONDS:
                # A new dictionary, because other threads read the old one without the lock.
                self._kept = self._fresh(now) | {key: made}
            return made
        finally:
            self._working.release()

    def _fresh(self, now: int) -> dict[tuple[str, int], tuple[int, BilledMonth]]:
        return {key: kept for key, kept in self._kept.items() if now - kept[0] < KEPT_SECONDS}


def with_age(billed: BilledMonth, made: int, now: int, zone: tzinfo) -> BilledMonth:
    """Says that a draft is from an earlier request, if it is."""
    if made >= now:
        return billed
    age = f"This draft is as of {local_time(made, zone)}, and is renewed after {KEPT_SECONDS // 60} minutes."
    return replace(billed, problems=[*billed.problems, age])
