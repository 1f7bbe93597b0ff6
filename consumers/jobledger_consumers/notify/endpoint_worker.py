"""One endpoint's deliveries. Each endpoint has threads of its own, so none waits for another."""

import logging
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import NamedTuple

from jobledger_consumers.notify.backoff import Backoff, after_failure
from jobledger_consumers.notify.by_command import CommandSender
from jobledger_consumers.notify.by_http import HttpSender
from jobledger_consumers.notify.metrics import NotifyMetrics
from jobledger_consumers.notify.notices import webhook_id, with_metrics
from jobledger_consumers.notify.outbox import Entry, Outbox
from jobledger_consumers.notify.sender import Failure, Sender
from jobledger_consumers.notify.settings import WebhookSettings

_log = logging.getLogger(__name__)

_REPORT_EVERY_SECONDS = 60


class Attempt(NamedTuple):
    entry: Entry
    failure: Failure | None
    end_time: float


def courier_of(endpoint: WebhookSettings) -> Sender:
    return CommandSender(endpoint) if endpoint.url is None else HttpSender(endpoint, endpoint.url)


class EndpointWorker:
    """Only `report` is called from other threads."""

    def __init__(self, endpoint: WebhookSettings, metrics: NotifyMetrics, report: Callable[[Attempt], None]) -> None:
        self.endpoint = endpoint
        self._courier = courier_of(endpoint)
        self._metrics = metrics
        self._report = report
        self._pace = Backoff(endpoint.most_at_once)
        # By number, until the outbox knows how each went; true for a retry.
        self.under_way: dict[int, bool] = {}
        self._turns: SimpleQueue[Entry] = SimpleQueue()
        self._threads = 0
        self._quiet_until = {False: 0.0, True: 0.0}

    def start_what_is_due(self, outbox: Outbox, now: float) -> None:
        room = self._pace.room(now)
        # Retries first, or a stream of new notices would crowd them out.
        retries = self._pace.room_for_retries(now) - sum(self.under_way.values())
        self._start(outbox, now, min(retries, room - len(self.under_way)), retries=True)
        self._start(outbox, now, room - len(self.under_way), retries=False)

    def judge(self, attempt: Attempt) -> Entry | None:
        """The entry as it must be kept, or None if it is delivered."""
        entry, failure, now = attempt
        name = self.endpoint.name
        if failure is None:
            self._pace.note_success()
            self._metrics.delivered.labels(name).inc()
            self._metrics.last_delivery.labels(name).set(now)
            self._metrics.delay.labels(name).observe(max(now - entry.read_time, 0.0))
            return None
        was_paused = now < self._pace.paused_until
        self._pace.note_failure(entry, failure, now)
        if now < self._pace.paused_until and not was_paused:
            _log.warning(
                "The webhook %s has asked for a pause, and gets one of %.0f s", name, self._pace.paused_until - now
            )
        self._metrics.failures.labels(name).inc()
        entry = after_failure(entry, failure, now, self.endpoint.retry_days)
        self._say_now_and_then(entry)
        return entry

    def close(self) -> None:
        self._courier.close()

    def _start(self, outbox: Outbox, now: float, most: int, *, retries: bool) -> None:
        for entry in outbox.due(self.endpoint.name, now, most, self.under_way, retries=retries):
            body = entry.body
            if self.endpoint.metrics:
                body = with_metrics(body, outbox.watches_of(entry.job), entry.run_start_time)
            self.under_way[entry.number] = retries
            self._turns.put(entry._replace(body=body))
            if self._threads < min(len(self.under_way), self.endpoint.most_at_once):
                self._threads += 1
                # Daemons: an endpoint that hangs must not keep us from stopping.
                threading.Thread(target=self._deliver_forever, daemon=True).start()

    def _deliver_forever(self) -> None:
        while True:
            entry = self._turns.get()
            try:
                failure = self._courier.deliver(webhook_id(entry.key), entry.type, entry.body)
            except Exception as error:  # an odd answer must cost one attempt, not a thread
                failure = Failure(f"the attempt ended in {type(error).__name__}")
            self._report(Attempt(entry, failure, time.time()))

    def _say_now_and_then(self, entry: Entry) -> None:
        is_given_up = entry.due is None
        if time.monotonic() >= self._quiet_until[is_given_up]:
            self._quiet_until[is_given_up] = time.monotonic() + _REPORT_EVERY_SECONDS
            _log.warning(
                "The webhook %s did not take %s of %s: %s. %s",
                *(self.endpoint.name, entry.type, entry.job, entry.problem),
                "It is given up; see `jobledger webhooks list`." if is_given_up else "It will be tried again.",
            )
