"""When to try: for one notice that has failed, and for an endpoint that is in trouble. No clock is read here."""

import random

from jobledger_consumers.notify.outbox import Entry
from jobledger_consumers.notify.sender import Failure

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


class Backoff:
    """Only an endpoint's own word holds back new notices. Its retries are slowed while it is away."""

    def __init__(self, most_at_once: int) -> None:
        self._most_at_once = most_at_once
        # Since the last notice that it took: those that met an outage, and one that it asked to wait.
        self._unheard: set[int] = set()
        self._told_to_wait: int | None = None
        self._next_retry = 0.0
        self.paused_until = 0.0

    def room(self, now: float) -> int:
        """How many notices may be under way. Some only stand ready, so that no thread idles between two."""
        if now < self.paused_until:
            return 0
        return self._most_at_once + (0 if self._unheard else self._most_at_once // 2)

    def room_for_retries(self, now: float) -> int:
        """How many of them may be retries: so few that those that hang leave threads for the rest."""
        if now < max(self.paused_until, self._next_retry):
            return 0
        return 1 if len(self._unheard) >= _FAILURES_IN_A_ROW else max(self._most_at_once // 2, 1)

    def note_success(self) -> None:
        self._unheard.clear()
        self._told_to_wait = None

    def note_failure(self, entry: Entry, failure: Failure, now: float) -> None:
        if len(self._unheard) >= _FAILURES_IN_A_ROW:
            # A backlog of days would otherwise take the processor from other endpoints.
            self._next_retry = now + _PROBE_EVERY_SECONDS if entry.attempts else self._next_retry
        elif failure.is_outage:
            self._unheard.add(entry.number)
        # Said of two notices in a row, it is about the endpoint; unless they are just the ones that always fail.
        if failure.retry_after and (failure.is_rate_limit or not entry.attempts):
            if self._told_to_wait not in (None, entry.number):
                self.paused_until = max(self.paused_until, now + min(failure.retry_after, _LONGEST_BACKOFF_SECONDS))
            self._told_to_wait = entry.number


def _asked_wait(failure: Failure) -> float:
    return min(failure.retry_after or 0, _LONGEST_RETRY_AFTER_SECONDS)
