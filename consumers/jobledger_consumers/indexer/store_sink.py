"""A Sink that folds events straight into a store, where there is no Kafka between."""

import time
from collections.abc import Callable, Sequence

from jobledger_consumers.indexer.duplicate_sources import DuplicateSourceGuard
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.stores.protocols import WritableStore
from jobledger_runtime.errors import UnavailableError
from jobledger_schemas.events import Event, JobEvent

_RETRY_SECONDS = 1
_MAX_WAITING = 2000


class StoreSink:
    def __init__(
        self,
        store: WritableStore,
        on_stored: Callable[[Sequence[Event]], None] = lambda _events: None,
        on_refusal: Callable[[], None] = lambda: None,
    ) -> None:
        """If `on_stored` raises UnavailableError, the events are not acknowledged, and it is given them again."""
        self._store = store
        self._guard = DuplicateSourceGuard(store)
        self._on_stored = on_stored
        self._on_refusal = on_refusal
        self._waiting: list[Event] = []
        self._retry_at = 0.0
        self.acknowledged = 0
        self.problem: UnavailableError | None = None

    def __str__(self) -> str:
        return str(self._store)

    @property
    def sent(self) -> int:
        return self.acknowledged + len(self._waiting)

    @property
    def is_full(self) -> bool:
        return len(self._waiting) >= _MAX_WAITING

    def send(self, events: Sequence[Event]) -> None:
        self._waiting += events

    def poll(self, seconds: float) -> None:
        if not self._waiting or time.monotonic() < self._retry_at:
            time.sleep(seconds)
            return
        try:
            self._guard.require_one_source(event.job for event in self._waiting if isinstance(event, JobEvent))
            index_events(self._store, self._waiting)
            self._on_stored(self._waiting)
        except UnavailableError as error:
            self.problem, self._retry_at = error, time.monotonic() + _RETRY_SECONDS
            self._on_refusal()
        else:
            self.acknowledged, self._waiting, self.problem = self.sent, [], None
