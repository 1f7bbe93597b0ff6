"""Decides when a failed notification is retried, and how much a failing endpoint is sent. It reads no clock."""

import random

from jobledger_consumers.notify.outbox import OutboxEntry
from jobledger_consumers.notify.sender import DeliveryFailure

_MAX_BACKOFF_SECONDS = 600
_MAX_RETRY_AFTER_SECONDS = 86_400
_FAILURES_IN_A_ROW = 50
_PROBE_EVERY_SECONDS = 0.2


def after_failure(entry: OutboxEntry, failure: DeliveryFailure, now: float, retry_days: float) -> OutboxEntry:
    """The entry with the time of its next attempt, or with none if it is given up."""
    failing_since = entry.failing_since or now
    # Spread out, so that notifications that failed together do not come back together.
    backoff = min(2 ** min(entry.attempts, 20), _MAX_BACKOFF_SECONDS) * random.uniform(1, 1.25)
    retry_after = min(failure.retry_after or 0, _MAX_RETRY_AFTER_SECONDS)
    is_given_up = failure.is_final or now - failing_since >= retry_days * 86_400
    due = None if is_given_up else now + max(backoff, retry_after)
    return entry._replace(due=due, attempts=entry.attempts + 1, failing_since=failing_since, problem=failure.problem)


class Backoff:
    """Limits the deliveries to one endpoint.

    Retries are slowed while the endpoint is unreachable. New notifications wait only if it has asked for a pause.
    """

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        # By number, since the last success: the notifications that met an outage, and the last that got a Retry-After.
        self._failed_in_outage: set[int] = set()
        self._asked_to_wait: int | None = None
        self._next_retry = 0.0
        self.paused_until = 0.0

    def max_in_flight(self, now: float) -> int:
        """This is more than there are threads while all is well, so that no thread idles between two deliveries."""
        if now < self.paused_until:
            return 0
        return self._concurrency + (0 if self._failed_in_outage else self._concurrency // 2)

    def max_retries_in_flight(self, now: float) -> int:
        """This is so few that retries which hang leave threads for new notifications."""
        if now < max(self.paused_until, self._next_retry):
            return 0
        return 1 if len(self._failed_in_outage) >= _FAILURES_IN_A_ROW else max(self._concurrency // 2, 1)

    def note_success(self) -> None:
        self._failed_in_outage.clear()
        self._asked_to_wait = None

    def note_failure(self, entry: OutboxEntry, failure: DeliveryFailure, now: float) -> None:
        if len(self._failed_in_outage) >= _FAILURES_IN_A_ROW:
            # A backlog of days would otherwise take the processor from other endpoints.
            if entry.attempts:
                self._next_retry = now + _PROBE_EVERY_SECONDS
        elif failure.is_outage:
            self._failed_in_outage.add(entry.number)
        # A Retry-After for two notifications in a row is about the endpoint, unless they are just two that always fail.
        if failure.retry_after and (failure.is_rate_limit or not entry.attempts):
            if self._asked_to_wait not in (None, entry.number):
                self.paused_until = max(self.paused_until, now + min(failure.retry_after, _MAX_BACKOFF_SECONDS))
            self._asked_to_wait = entry.number
