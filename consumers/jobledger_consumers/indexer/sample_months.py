"""Limits the months that samples can bring into the store.

A sample's job id names a month, and a month takes indices. Made-up ids could use up a search server's shards.
"""

import time
from collections.abc import Sequence

from jobledger_consumers.stores.protocols import Store
from jobledger_runtime.errors import JobledgerError
from jobledger_schemas.events import Event, Sample
from jobledger_schemas.ids import parse_job_id

_DAY = 86_400
_RECENT_DAYS = 62
# An agent may be installed before its schedd's producer, and then samples old jobs that the store does not know.
_MAX_UNKNOWN_MONTHS = 6
_LATEST_EPOCH = 2**33


class SampleMonthGuard:
    """Admits samples of recent months, of months in which the store knows their job, and of a few more."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._admitted: set[tuple[int, ...]] = set()
        self._unknown_months_left = _MAX_UNKNOWN_MONTHS

    def objections(self, events: Sequence[Event]) -> list[JobledgerError | None]:
        """Returns for each event why it is refused, or None. It may raise UnavailableError."""
        now = time.time()
        # The month of each job that is neither recent nor of an admitted month.
        doubtful = {}
        for job_id in dict.fromkeys(event.id for event in events if isinstance(event, Sample)):
            epoch = parse_job_id(job_id).epoch
            month = time.gmtime(min(epoch, _LATEST_EPOCH))[:2]
            if month not in self._admitted and not now - _RECENT_DAYS * _DAY <= epoch <= now + _DAY:
                doubtful[job_id] = month
        if doubtful:
            known = self._store.fetch(doubtful)
            # Samples alone give a job a state, but no description.
            self._admitted.update(doubtful[job_id] for job_id, job in known.items() if job.state.description)
        for month in doubtful.values():
            if month not in self._admitted and self._unknown_months_left:
                self._admitted.add(month)
                self._unknown_months_left -= 1
        refusals = {job_id: _refusal(job_id) for job_id, month in doubtful.items() if month not in self._admitted}
        return [refusals.get(event.id) if isinstance(event, Sample) else None for event in events]


def _refusal(job_id: str) -> JobledgerError:
    return JobledgerError(
        f"The store has no job {job_id}, and samples have already named too many months that are not recent",
        "If the job is real, replay this once it has a record. If not, replace the worker nodes' credentials.",
    )
