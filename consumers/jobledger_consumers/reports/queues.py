"""A job that the store has as waiting or held is known to be so only up to the last news of its scheduler."""

from jobledger_consumers.stores.protocols import Store
from jobledger_schemas.records import JobRecord, SchedulerRecord

SILENT_SECONDS = 600


def last_heartbeats(store: Store) -> dict[str, int]:
    """Returns the time of each scheduler's last heartbeat, from whichever of its sources."""
    oldest_first = sorted(store.records(SchedulerRecord), key=lambda each: each.timestamp)
    return {each.scheduler: int(each.timestamp.timestamp()) for each in oldest_first}


def wait_so_far(job: JobRecord, until: float) -> float | None:
    """Returns the wait of an idle job that has never run, less its holds. It is None if those have unknown times."""
    if job.submit_time is None or (job.hold_count and job.held_seconds is None):
        return None
    return max(until - job.submit_time.timestamp() - (job.held_seconds or 0), 0)


class Queues:
    """Knows when each scheduler's queue was last seen."""

    def __init__(self, store: Store, now: int) -> None:
        self._store, self._now = store, now
        self._heard = last_heartbeats(store)

    def seen_until(self, scheduler: str) -> int:
        """Returns now, unless the scheduler is silent."""
        time = self._heard.get(scheduler, self._now)
        return time if time < self._now - SILENT_SECONDS else self._now
