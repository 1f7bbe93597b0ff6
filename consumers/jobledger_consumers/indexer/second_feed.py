"""Event logs have ids of their own, so a scheduler fed from them and from elsewhere would be charged twice."""

import time

from jobledger_consumers.stores.protocols import WritableStore
from jobledger_runtime.errors import JobledgerError
from jobledger_schemas.events import Event, JobEvent
from jobledger_schemas.ids import EVENT_LOG_PREFIX

_REMEMBER_SECONDS = 60


class SecondFeedGuard:
    def __init__(self, store: WritableStore) -> None:
        self._store = store
        self._answers: dict[str, bool] = {}
        self._forget_at = 0.0

    def objection(self, event: Event) -> JobledgerError | None:
        """Why the event must not be stored, if so. It may ask the store, and raise UnavailableError."""
        if not (isinstance(event, JobEvent) and event.job.id.startswith(EVENT_LOG_PREFIX)):
            return None
        if time.monotonic() >= self._forget_at:
            self._answers, self._forget_at = {}, time.monotonic() + _REMEMBER_SECONDS
        scheduler = event.job.scheduler
        if scheduler not in self._answers:
            self._answers[scheduler] = self._store.has_true_ids_of(scheduler)
        if not self._answers[scheduler]:
            return None
        return JobledgerError(
            f"{self._store} has jobs of {scheduler} from a queue log or history, which an event log would double",
            "Use another database; or, if this is another schedd, set [schedd] name.",
        )
