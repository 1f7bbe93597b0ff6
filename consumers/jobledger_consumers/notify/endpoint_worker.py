"""Delivers to one endpoint, and backs off when it fails. Each has threads of its own, so none waits for another."""

import logging
import random
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import NamedTuple

from jobledger_consumers.notify.metrics import NotifyMetrics
from jobledger_consumers.notify.notices import webhook_id, with_metrics
from jobledger_consumers.notify.outbox import Outbox, OutboxEntry
from jobledger_consumers.notify.senders import DeliveryFailure, open_sender
from jobledger_consumers.notify.settings import WebhookSettings

_log = logging.getLogger(__name__)

_LOG_EVERY_SECONDS = 60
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
    """Limits the deliveries to one endpoint. It reads no clock.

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


class DeliveryAttempt(NamedTuple):
    """The result of one attempt to deliver a notification."""

    entry: OutboxEntry
    failure: DeliveryFailure | None
    end_time: float


class EndpointWorker:
    """Starts the deliveries that are due. Its threads pass each result to `report`; all else runs in the caller's."""

    def __init__(
        self, endpoint: WebhookSettings, metrics: NotifyMetrics, report: Callable[[DeliveryAttempt], None]
    ) -> None:
        self.endpoint = endpoint
        self._sender = open_sender(endpoint)
        self._metrics = metrics
        self._report = report
        self._backoff = Backoff(endpoint.max_concurrency)
        # For each notification's number, whether the attempt is a retry. It stays until the outbox has the result.
        self.in_flight: dict[int, bool] = {}
        self._queue: SimpleQueue[OutboxEntry] = SimpleQueue()
        self._threads = 0
        # By whether the notification is given up, so that failures that are retried do not hide those.
        self._next_log_time = {False: 0.0, True: 0.0}

    def start_what_is_due(self, outbox: Outbox, now: float) -> None:
        room = self._backoff.max_in_flight(now)
        # Retries first, or a stream of new notifications would crowd them out.
        retries = self._backoff.max_retries_in_flight(now) - sum(self.in_flight.values())
        self._start(outbox, now, min(retries, room - len(self.in_flight)), retries=True)
        self._start(outbox, now, room - len(self.in_flight), retries=False)

    def record(self, attempt: DeliveryAttempt) -> OutboxEntry | None:
        """Counts the attempt. Returns the entry as the outbox must keep it, or None if it is delivered."""
        entry, failure, now = attempt
        name = self.endpoint.name
        if failure is None:
            self._backoff.note_success()
            self._metrics.delivered.labels(name).inc()
            self._metrics.last_delivery.labels(name).set(now)
            self._metrics.delay.labels(name).observe(max(now - entry.read_time, 0.0))
            return None
        was_paused = now < self._backoff.paused_until
        self._backoff.note_failure(entry, failure, now)
        if now < self._backoff.paused_until and not was_paused:
            _log.warning(
                "The webhook %s has asked for a pause, and gets one of %.0f s", name, self._backoff.paused_until - now
            )
        self._metrics.failures.labels(name).inc()
        entry = after_failure(entry, failure, now, self.endpoint.retry_days)
        self._log_failure(entry)
        return entry

    def close(self) -> None:
        self._sender.close()

    def _start(self, outbox: Outbox, now: float, limit: int, *, retries: bool) -> None:
        for entry in outbox.due(self.endpoint.name, now, limit, self.in_flight, retries=retries):
            body = entry.body
            if self.endpoint.metrics:
                body = with_metrics(body, outbox.summaries_of(entry.job), entry.run_start_time)
            self.in_flight[entry.number] = retries
            self._queue.put(entry._replace(body=body))
            if self._threads < min(len(self.in_flight), self.endpoint.max_concurrency):
                self._threads += 1
                # Daemons: an endpoint that hangs must not keep us from stopping.
                threading.Thread(target=self._deliver_forever, daemon=True).start()

    def _deliver_forever(self) -> None:
        while True:
            entry = self._queue.get()
            try:
                failure = self._sender.deliver(webhook_id(entry.key), entry.type, entry.body)
            except Exception as error:  # an odd response must cost one attempt, not a thread
                failure = DeliveryFailure(f"the attempt ended in {type(error).__name__}")
            self._report(DeliveryAttempt(entry, failure, time.time()))

    def _log_failure(self, entry: OutboxEntry) -> None:
        is_given_up = entry.due is None
        if time.monotonic() >= self._next_log_time[is_given_up]:
            self._next_log_time[is_given_up] = time.monotonic() + _LOG_EVERY_SECONDS
            fate = "It is given up; see `jobledger webhooks list`." if is_given_up else "It will be tried again."
            what = f"{entry.type} of {entry.job}"
            _log.warning("The webhook %s did not take %s: %s. %s", entry.endpoint, what, entry.problem, fate)
