"""A Sink that folds batches side by side, so that reading goes on while a search server works on the last one.

The fold does not mind the order, and two batches that meet in one job settle it as two consumers would.
"""

import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from jobledger_consumers.indexer.duplicate_sources import DuplicateSourceGuard
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.stores.protocols import WritableStore
from jobledger_runtime.errors import UnavailableError
from jobledger_schemas.events import Event, JobEvent

_RETRY_SECONDS = 1


class OverlappingSink:
    def __init__(self, store: WritableStore) -> None:
        self._store = store
        self._guard = DuplicateSourceGuard(store)
        self._workers = ThreadPoolExecutor(store.writers_at_once)
        self._waiting: list[Event] = []
        self._under_way: deque[tuple[list[Event], Future[None]]] = deque()
        self._retry_at = 0.0
        self.sent = self.acknowledged = 0
        self.problem: UnavailableError | None = None

    def __str__(self) -> str:
        return str(self._store)

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)

    @property
    def is_full(self) -> bool:
        return bool(self._waiting)

    def send(self, events: Sequence[Event]) -> None:
        self._waiting += events
        self.sent += len(events)

    def poll(self, seconds: float) -> None:
        if time.monotonic() < self._retry_at:
            time.sleep(seconds)
            return
        try:
            self._collect(seconds)
            if self._waiting and len(self._under_way) < self._store.writers_at_once:
                self._guard.require_one_source(event.job for event in self._waiting if isinstance(event, JobEvent))
                self._under_way.append(self._started(self._waiting))
                self._waiting = []
        except UnavailableError as error:
            self.problem, self._retry_at = error, time.monotonic() + _RETRY_SECONDS

    def _started(self, events: list[Event]) -> tuple[list[Event], Future[None]]:
        return events, self._workers.submit(index_events, self._store, events)

    def _collect(self, seconds: float) -> None:
        while self._under_way and wait([self._under_way[0][1]], seconds).done:
            events, work = self._under_way[0]
            if isinstance(work.exception(), UnavailableError):
                self._under_way[0] = self._started(events)
            work.result()
            self._under_way.popleft()
            self.acknowledged, self.problem, seconds = self.acknowledged + len(events), None, 0
