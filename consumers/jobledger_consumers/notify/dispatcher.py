"""Delivers the notifications in the outbox. One leaves the outbox only when its endpoint has accepted it."""

import fcntl
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from prometheus_client import CollectorRegistry

from jobledger_consumers.ledger.erasure.records import Erasures
from jobledger_consumers.ledger.policy import Policy
from jobledger_consumers.notify.endpoint_worker import DeliveryAttempt, EndpointWorker
from jobledger_consumers.notify.intake import Intake
from jobledger_consumers.notify.metrics import NotifyMetrics
from jobledger_consumers.notify.outbox import Backlog, Outbox, OutboxEntry
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.service.health import HEALTH
from jobledger_runtime.service.logs import OutageLog
from jobledger_runtime.service.shutdown import StopRequest
from jobledger_runtime.storage.state_files import SavedState, StateFile

_log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.2
_STOP_SECONDS = 5


class Dispatcher:
    """Owns an outbox and a worker for each endpoint. Intakes fill the outbox, and `run` empties it."""

    def __init__(
        self,
        path: Path,
        endpoints: Sequence[WebhookSettings],
        policy_in_force: Callable[[], Policy],
        erasures_in_force: Callable[[], Erasures],
        registry: CollectorRegistry,
    ) -> None:
        self._erasures_in_force = erasures_in_force
        self._policy_in_force = policy_in_force
        self._path = path
        self._endpoints = endpoints
        self._metrics = NotifyMetrics(registry, (endpoint.name for endpoint in endpoints))
        self._woken = threading.Event()
        self._attempts: deque[DeliveryAttempt] = deque()
        self._workers = {
            endpoint.name: EndpointWorker(endpoint, self._metrics, self._note_attempt) for endpoint in endpoints
        }
        # Attempts whose result the outbox has yet to learn.
        self._delivered: list[OutboxEntry] = []
        self._failed: list[OutboxEntry] = []
        self._locked: set[str] = set()
        self._count_due = 0.0
        self._checkpoints: dict[str, StateFile] = {}
        with closing(Outbox(path, create=True)) as outbox:
            self.identity = outbox.identity()
            self._numbers = outbox.register(self._workers, time.time())
            for name in outbox.backlogs().keys() - self._workers.keys():
                _log.warning("%s has notices for %s, which is not in the settings. They are kept.", path, name)

    def open_intake(self, cleanup: ExitStack) -> Intake:
        """An intake into this outbox, which only the calling thread may use."""
        outbox = cleanup.enter_context(closing(Outbox(self._path, create=True)))
        return Intake(
            outbox, self._endpoints, self._metrics, self._woken.set, self._policy_in_force, self._erasures_in_force
        )

    def checkpoint_of(self, source: str) -> SavedState:
        """A checkpoint that is kept beside the outbox. A new outbox in the same place starts without it."""
        if source not in self._checkpoints:
            self._checkpoints[source] = StateFile(Path(f"{self._path}.checkpoints", self.identity, f"{source}.json"))
        return self._checkpoints[source]

    def run(self, stop: StopRequest) -> None:
        """Delivers until it is asked to stop."""
        outage = OutageLog("the outbox")
        loop_health = HEALTH.watch("delivering notices")
        with ExitStack() as cleanup:
            outbox = cleanup.enter_context(closing(Outbox(self._path, create=True)))
            locks = os.open(f"{self._path}.lock", os.O_CREAT | os.O_RDWR, 0o600)
            cleanup.callback(os.close, locks)
            for worker in self._workers.values():
                cleanup.callback(worker.close)
            while not stop:
                self._woken.clear()
                try:
                    self._store_results(outbox)
                    for worker in self._workers.values():
                        if self._holds_lock(worker.endpoint.name, locks):
                            worker.start_what_is_due(outbox, time.time())
                    self._count_backlogs(outbox)
                    outage.clear()
                    loop_health.beat()
                except UnavailableError as error:
                    outage.report(error)
                    loop_health.beat(error)
                    stop.sleep(1)
                self._woken.wait(_IDLE_SECONDS)
            self._finish(outbox)

    def _note_attempt(self, attempt: DeliveryAttempt) -> None:
        self._attempts.append(attempt)
        self._woken.set()

    def _holds_lock(self, name: str, locks: int) -> bool:
        """Several processes may fill one outbox. One delivers for each endpoint; another takes over when it ends."""
        if name not in self._locked:
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self._numbers[name])
                self._locked.add(name)
        return name in self._locked

    def _store_results(self, outbox: Outbox) -> None:
        while self._attempts:
            attempt = self._attempts.popleft()
            if kept := self._workers[attempt.entry.endpoint].record(attempt):
                self._failed.append(kept)
            else:
                self._delivered.append(attempt.entry)
        if self._delivered or self._failed:
            outbox.settle(self._delivered, self._failed)
            for entry in (*self._delivered, *self._failed):
                del self._workers[entry.endpoint].in_flight[entry.number]
            self._delivered.clear()
            self._failed.clear()

    def _count_backlogs(self, outbox: Outbox) -> None:
        if (began := time.monotonic()) >= self._count_due:
            backlogs = outbox.backlogs()
            for name in self._workers:
                waiting, given_up = backlogs.get(name, Backlog())
                self._metrics.waiting.labels(name).set(waiting)
                self._metrics.given_up.labels(name).set(given_up)
            # A large outbox is counted less often.
            self._count_due = began + max(1.0, 200 * (time.monotonic() - began))

    def _finish(self, outbox: Outbox) -> None:
        """Waits a little for the attempts in flight. Those that take longer are made again at the next start."""
        deadline = time.monotonic() + _STOP_SECONDS
        with suppress(UnavailableError):
            while any(worker.in_flight for worker in self._workers.values()) and time.monotonic() < deadline:
                self._woken.wait(_IDLE_SECONDS)
                self._woken.clear()
                self._store_results(outbox)
