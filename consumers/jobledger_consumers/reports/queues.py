"""A job that the store has as waiting or held is known to be so only up to the last news of its scheduler."""

from datetime import datetime

from jobledger_consumers.stores.protocols import Store
from jobledger_schemas.records import SchedulerRecord

SILENT_SECONDS = 600


def last_heartbeats(store: Store) -> dict[str, int]:
    """Returns the time of each scheduler's last heartbeat, from whichever of its sources."""
    oldest_first = sorted(store.records(SchedulerRecord), key=lambda each: each.timestamp)
    return {each.scheduler: int(each.timestamp.timestamp()) for each in oldest_first}


def wait_so_far(
    submit_time: datetime | None, hold_count: int, held_seconds: float | None, until: float
) -> float | None:
    """Returns the wait of an idle job that has never run, less its holds. It is None if those have unknown times."""
    if submit_time is None or (hold_count and held_seconds is None):
        return None
    return max(until - submit_time.timestamp() - (held_seconds or 0), 0)


class Queues:
    """Knows when each scheduler's queue was last seen."""

    def __init__(self, store: Store, now: int) -> None:
        self._store, self._now = store, now
        self._seen = last_heartbeats(store)

    def seen_until(self, scheduler: str) -> int:
        """Returns now, unless the scheduler is silent."""
        if scheduler not in self._seen:
            # With no heartbeat, its records show a time that its log had reached.
            self._seen[scheduler] = self._store.last_time(scheduler, self._now) or 0
        time = self._seen[scheduler]
        return time if time < self._now - SILENT_SECONDS else self._now
