"""Delivers to one endpoint. Each endpoint has threads of its own, so that none waits for another."""

import logging
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import NamedTuple

from jobledger_consumers.notify.backoff import Backoff, after_failure
from jobledger_consumers.notify.command_sender import CommandSender
from jobledger_consumers.notify.http_sender import HttpSender
from jobledger_consumers.notify.metrics import NotifyMetrics
from jobledger_consumers.notify.notices import webhook_id, with_metrics
from jobledger_consumers.notify.outbox import Outbox, OutboxEntry
from jobledger_consumers.notify.sender import DeliveryFailure, Sender
from jobledger_consumers.notify.settings import WebhookSettings

_log = logging.getLogger(__name__)

_LOG_EVERY_SECONDS = 60


class DeliveryAttempt(NamedTuple):
    """The result of one attempt to deliver a notification."""

    entry: OutboxEntry
    failure: DeliveryFailure | None
    end_time: float


def open_sender(endpoint: WebhookSettings) -> Sender:
    """Reads the endpoint's secrets and finds its program, or raises SettingsError. It does not connect yet."""
    return CommandSender(endpoint) if endpoint.url is None else HttpSender(endpoint, endpoint.url)


class EndpointWorker:
    """Starts the deliveries that are due. Its threads pass each result to `report`; all else runs in the caller's."""

    def __init__(
        self, endpoint: WebhookSettings, metrics: NotifyMetrics, report: Callable[[DeliveryAttempt], None]
    ) -> None:
        self.endpoint = endpoint
        self._sender = open_sender(endpoint)
        self._metrics = metrics
        self._report = report
        self._backoff = Backoff(endpoint.most_at_once)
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
            if self._threads < min(len(self.in_flight), self.endpoint.most_at_once):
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
            _log.warning(
                "The webhook %s did not take %s of %s: %s. %s",
                self.endpoint.name,
                entry.type,
                entry.job,
                entry.problem,
                "It is given up; see `jobledger webhooks list`." if is_given_up else "It will be tried again.",
            )
