"""A job that the store has as waiting or held is known to be so only up to the last news of its scheduler."""

from jobledger_consumers.stores.protocols import Store
from jobledger_schemas.records import SchedulerRecord

SILENT_SECONDS = 600


class Queues:
    """Knows when each scheduler's queue was last seen."""

    def __init__(self, store: Store, now: int) -> None:
        self._store, self._now = store, now
        self._heard: dict[str, int] = {}
        for each in store.records(SchedulerRecord):
            self._heard[each.scheduler] = max(self._heard.get(each.scheduler, 0), int(each.timestamp.timestamp()))

    def seen_until(self, scheduler: str) -> int:
        """Returns now, unless the scheduler is silent."""
        time = self._heard.get(scheduler, self._now)
        return time if time < self._now - SILENT_SECONDS else self._now
