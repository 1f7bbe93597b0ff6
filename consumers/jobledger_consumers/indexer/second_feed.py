"""Event logs have ids of their own, so a scheduler fed from them and from elsewhere would be charged twice."""

import time
from collections import defaultdict
from collections.abc import Sequence

from jobledger_consumers.ledger.limits import possible_time
from jobledger_consumers.stores.protocols import WritableStore
from jobledger_runtime.errors import JobledgerError
from jobledger_schemas.events import Event, JobEvent
from jobledger_schemas.ids import EVENT_LOG_PREFIX

_REMEMBER_SECONDS = 60
_JOBS_COMPARED = 100


class SecondFeedGuard:
    def __init__(self, store: WritableStore) -> None:
        self._store = store
        self._refused: set[str] = set()
        self._allowed_until: dict[str, float] = {}

    def objections(self, events: Sequence[Event]) -> list[JobledgerError | None]:
        """For each event, why it must not be stored, if so. It may ask the store, and raise UnavailableError."""
        jobs = [
            event.job if isinstance(event, JobEvent) and event.job.id.startswith(EVENT_LOG_PREFIX) else None
            for event in events
        ]
        submissions: dict[str, dict[str, int]] = defaultdict(dict)
        for job in filter(None, jobs):
            submissions[job.scheduler][job.job_id] = (possible_time(job.submit_time) and job.submit_time) or 0
        for scheduler, times in submissions.items():
            if scheduler not in self._refused and time.monotonic() >= self._allowed_until.get(scheduler, 0):
                # An event log names its host, which need not be the schedd's name; so some jobs are compared too.
                spread = list(times.items())[:: len(times) // _JOBS_COMPARED + 1]
                if self._store.has_true_ids_of(scheduler, dict(spread)):
                    self._refused.add(scheduler)
                self._allowed_until[scheduler] = time.monotonic() + _REMEMBER_SECONDS
        return [self._refusal(job.scheduler) if job and job.scheduler in self._refused else None for job in jobs]

    def _refusal(self, scheduler: str) -> JobledgerError:
        return JobledgerError(
            f"{self._store} has jobs of {scheduler} from a queue log or history, which an event log would count twice",
            "Keep event logs in another store; or, if this is another schedd, set [schedd] name.",
        )
