"""When to try: for one notice that has failed, and for an endpoint that is in trouble. No clock is read here."""

import random

from jobledger_consumers.notify.couriers import Failure
from jobledger_consumers.notify.outbox import Entry

_LONGEST_BACKOFF_SECONDS = 600
_LONGEST_RETRY_AFTER_SECONDS = 86_400
_FAILURES_IN_A_ROW = 50
_PROBE_EVERY_SECONDS = 0.2


def after_failure(entry: Entry, failure: Failure, now: float, retry_days: float) -> Entry:
    """The entry with its next turn, or with none if it is given up."""
    failing_since = entry.failing_since or now
    # Spread out, so that notices that failed together do not come back together.
    backoff = min(2 ** min(entry.attempts, 20), _LONGEST_BACKOFF_SECONDS) * random.uniform(1, 1.25)
    is_given_up = failure.is_final or now - failing_since >= retry_days * 86_400
    due = None if is_given_up else now + max(backoff, _asked_wait(failure))
    return entry._replace(due=due, attempts=entry.attempts + 1, failing_since=failing_since, problem=failure.problem)


class Pace:
    """An endpoint that takes nothing is only probed, so that its backlog costs the others nothing.

    No single notice can cause that, however often it is refused.
    """

    def __init__(self, most_at_once: int) -> None:
        self._most_at_once = most_at_once
        self._failed: set[int] = set()
        self._told_to_wait = False
        self._resume_at = 0.0

    @property
    def is_probing(self) -> bool:
        return len(self._failed) >= _FAILURES_IN_A_ROW

    def room(self, now: float) -> int:
        """How many attempts may be under way."""
        if now < self._resume_at:
            return 0
        # Two, so that a retry that hangs keeps no new notice from showing that the endpoint works.
        return min(2, self._most_at_once) if self.is_probing else self._most_at_once

    def lookahead(self, now: float) -> int:
        """How many more may stand ready, so that no thread idles while the outbox is written."""
        return 0 if self._failed or now < self._resume_at else self._most_at_once // 2

    def note_success(self) -> None:
        self._failed.clear()
        self._told_to_wait = False

    def note_failure(self, entry: Entry, failure: Failure, now: float) -> None:
        if self.is_probing:
            self._resume_at = max(self._resume_at, now + _PROBE_EVERY_SECONDS)
        else:
            self._failed.add(entry.number)
        # Said of two new notices in a row, it is about the endpoint and not about them.
        if failure.retry_after and not entry.attempts:
            if self._told_to_wait:
                self._resume_at = max(self._resume_at, now + min(failure.retry_after, _LONGEST_BACKOFF_SECONDS))
            self._told_to_wait = True


def _asked_wait(failure: Failure) -> float:
    return min(failure.retry_after or 0, _LONGEST_RETRY_AFTER_SECONDS)
