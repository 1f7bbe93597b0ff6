"""The sink that `run` and `ingest` write to when there is no Kafka between a source and the store."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from math import inf

from jobledger_consumers.indexer.duplicate_sources import DuplicateSourceGuard
from jobledger_consumers.indexer.fold import Indexer
from jobledger_consumers.stores.protocols import Store
from jobledger_runtime.errors import UnavailableError
from jobledger_schemas.events import Event, JobEvent, key_of

_RETRY_SECONDS = 1
_MAX_UNACKNOWLEDGED = 2000
# Each write of a job costs as much as the job has runs. So while the source has more, a batch grows to one of these.
_BATCH_JOBS = 400
_BATCH_EVENTS = 10_000
_BATCH_SECONDS = 5


@dataclass
class _Batch:
    """Events that are written together, and acknowledged together."""

    events: list[Event] = field(default_factory=list)
    keys: set[str] = field(default_factory=set)
    due: float = inf
    # None until the write is started, and again after it has failed.
    write: Future[None] | None = None

    @property
    def is_complete(self) -> bool:
        return len(self.keys) >= _BATCH_JOBS or len(self.events) >= _BATCH_EVENTS or time.monotonic() >= self.due

    def add(self, events: Sequence[Event]) -> None:
        if events and not self.events:
            self.due = time.monotonic() + _BATCH_SECONDS
        self.events += events
        self.keys.update(map(key_of, events))


@dataclass
class StoreSink:
    """A producer's `Sink` that folds events straight into a store, and acknowledges them in order once durable.

    With a search server several batches are in progress at once, and the source is read meanwhile.
    """

    store: Store
    # If it raises UnavailableError, the events are not acknowledged, and it is given them again.
    on_stored: Callable[[Sequence[Event]], None] = lambda _events: None
    on_retry: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        self._indexer = Indexer(self.store)
        self._guard = DuplicateSourceGuard(self.store)
        self._waiting = _Batch()
        self._batches: deque[_Batch] = deque()
        self._retry_at = 0.0
        self.sent = 0
        self.acknowledged = 0
        self.problem: UnavailableError | None = None

    def __str__(self) -> str:
        return str(self.store)

    def close(self) -> None:
        """Ends its threads. Call it before the store is closed."""
        self._indexer.close()

    @property
    def is_full(self) -> bool:
        # However large the batches in progress are, the next one may be read.
        return self._waiting.is_complete and self.sent - self.acknowledged >= _MAX_UNACKNOWLEDGED

    def send(self, events: Sequence[Event]) -> None:
        self._waiting.add(events)
        self.sent += len(events)

    def poll(self, seconds: float) -> None:
        """A caller that has no time to wait has more to send, so an incomplete batch is left to grow."""
        if self.acknowledged == self.sent or time.monotonic() < self._retry_at:
            time.sleep(seconds)
            return
        try:
            if self._waiting.is_complete or (seconds and self._waiting.events):
                self._close_batch()
            self._start_writes()
            self._acknowledge_writes(seconds)
        except UnavailableError as error:
            self.problem = error
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self.on_retry()

    def _close_batch(self) -> None:
        if len(self._batches) < self.store.max_writers:
            self._batches.append(self._waiting)
            self._waiting = _Batch()

    def _start_writes(self) -> None:
        for batch in self._batches:
            if batch.write is None:
                self._guard.require_one_source(event.job for event in batch.events if isinstance(event, JobEvent))
                batch.write = self._indexer.submit(batch.events)

    def _acknowledge_writes(self, seconds: float) -> None:
        """Acknowledges the finished batches at the front, waiting at most that long for the first."""
        while self._batches:
            batch = self._batches[0]
            write = batch.write
            if write is None or not wait([write], seconds).done:
                return
            batch.write = None
            write.result()
            self.on_stored(batch.events)
            self._batches.popleft()
            self.acknowledged += len(batch.events)
            self.problem = None
            seconds = 0
