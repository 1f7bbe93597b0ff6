"""The loop that takes notices from the outbox to their endpoints. One leaves it only once it has been taken."""

import fcntl
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from prometheus_client import CollectorRegistry

from jobledger_consumers.ledger.policy import Policy
from jobledger_consumers.notify.endpoint_worker import Attempt, EndpointWorker
from jobledger_consumers.notify.intake import Intake
from jobledger_consumers.notify.metrics import NotifyMetrics
from jobledger_consumers.notify.outbox import Backlog, Entry, Outbox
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
    def __init__(
        self, path: Path, endpoints: Sequence[WebhookSettings], policy: Policy, registry: CollectorRegistry
    ) -> None:
        self._policy = policy
        self._path = path
        self._endpoints = endpoints
        self._metrics = NotifyMetrics(registry, (endpoint.name for endpoint in endpoints))
        self._woken = threading.Event()
        self._attempts: deque[Attempt] = deque()
        self._lanes = {
            endpoint.name: EndpointWorker(endpoint, self._metrics, self._note_attempt) for endpoint in endpoints
        }
        # Attempts whose result the outbox has yet to learn.
        self._delivered: list[Entry] = []
        self._failed: list[Entry] = []
        self._locked: set[str] = set()
        self._count_due = 0.0
        self._checkpoints: dict[str, StateFile] = {}
        with closing(Outbox(path, create=True)) as outbox:
            self.identity = outbox.identity()
            self._numbers = outbox.register(self._lanes, time.time())
            for name in outbox.backlogs().keys() - self._lanes.keys():
                _log.warning("%s has notices for %s, which is not in the settings. They are kept.", path, name)

    def open_intake(self, cleanup: ExitStack) -> Intake:
        """For use in the calling thread."""
        outbox = cleanup.enter_context(closing(Outbox(self._path, create=True)))
        return Intake(outbox, self._endpoints, self._metrics, self._woken.set, self._policy)

    def checkpoint_of(self, source: str) -> SavedState:
        """A checkpoint beside the outbox. One that replaces this outbox starts without it."""
        if source not in self._checkpoints:
            self._checkpoints[source] = StateFile(Path(f"{self._path}.checkpoints", self.identity, f"{source}.json"))
        return self._checkpoints[source]

    def run(self, stop: StopRequest) -> None:
        outage, loop_health = OutageLog("the outbox"), HEALTH.watch("delivering notices")
        with ExitStack() as cleanup:
            outbox = cleanup.enter_context(closing(Outbox(self._path, create=True)))
            locks = os.open(f"{self._path}.lock", os.O_CREAT | os.O_RDWR, 0o600)
            cleanup.callback(os.close, locks)
            for lane in self._lanes.values():
                cleanup.callback(lane.close)
            while not stop:
                self._woken.clear()
                try:
                    self._settle(outbox)
                    for lane in self._lanes.values():
                        if self._is_ours(lane.endpoint.name, locks):
                            lane.start_what_is_due(outbox, time.time())
                    self._count_backlogs(outbox)
                    outage.clear()
                    loop_health.beat()
                except UnavailableError as error:
                    outage.report(error)
                    loop_health.beat(error)
                    stop.sleep(1)
                self._woken.wait(_IDLE_SECONDS)
            self._finish(outbox)

    def _note_attempt(self, attempt: Attempt) -> None:
        self._attempts.append(attempt)
        self._woken.set()

    def _is_ours(self, name: str, locks: int) -> bool:
        """Several processes may fill one outbox. One delivers for each endpoint; another takes over when it ends."""
        if name not in self._locked:
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self._numbers[name])
                self._locked.add(name)
        return name in self._locked

    def _settle(self, outbox: Outbox) -> None:
        while self._attempts:
            attempt = self._attempts.popleft()
            if kept := self._lanes[attempt.entry.endpoint].judge(attempt):
                self._failed.append(kept)
            else:
                self._delivered.append(attempt.entry)
        if self._delivered or self._failed:
            outbox.settle(self._delivered, self._failed)
            for entry in (*self._delivered, *self._failed):
                del self._lanes[entry.endpoint].under_way[entry.number]
            self._delivered, self._failed = [], []

    def _count_backlogs(self, outbox: Outbox) -> None:
        if (began := time.monotonic()) >= self._count_due:
            backlogs = outbox.backlogs()
            for name in self._lanes:
                waiting, given_up = backlogs.get(name, Backlog())
                self._metrics.waiting.labels(name).set(waiting)
                self._metrics.given_up.labels(name).set(given_up)
            # A large outbox is counted less often.
            self._count_due = began + max(1.0, 200 * (time.monotonic() - began))

    def _finish(self, outbox: Outbox) -> None:
        """What is still under way after that is sent again at the next start."""
        deadline = time.monotonic() + _STOP_SECONDS
        with suppress(UnavailableError):
            while any(lane.under_way for lane in self._lanes.values()) and time.monotonic() < deadline:
                self._woken.wait(_IDLE_SECONDS)
                self._woken.clear()
                self._settle(outbox)
