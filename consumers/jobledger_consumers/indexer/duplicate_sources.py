"""Keeps a scheduler's jobs from entering one store both from event logs and from another source.

Jobs from event logs have ids of their own, so such a scheduler would be charged twice.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from jobledger_consumers.ledger.limits import possible_time
from jobledger_consumers.stores.protocols import Store
from jobledger_runtime.errors import JobledgerError
from jobledger_schemas.events import Event, Job, JobEvent
from jobledger_schemas.ids import EVENT_LOG_PREFIX, parse_job_id

_REMEMBER_SECONDS = 60
# Any two time zones are a whole number of quarter hours apart, and at most 26 hours.
_ZONE_SHIFTS = range(-26 * 3600, 26 * 3600 + 1, 900)
# By whether the jobs come from event logs.
_SOURCE_NAMES = {True: "an event log", False: "a queue log or history"}


class _Origin(Struct, frozen=True, order=True, kw_only=True):
    """A scheduler, and the kind of source that its jobs come from."""

    scheduler: str
    from_event_logs: bool


class DuplicateSourceGuard:
    """Refuses jobs that the store has from the other kind of source. Its methods may raise UnavailableError."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._refused: set[_Origin] = set()
        self._name_trusted_until: dict[_Origin, float] = {}
        self._store_has_event_logs = False

    def objections(self, events: Sequence[Event]) -> list[JobledgerError | None]:
        """Returns for each event why it is refused, or None. This is for a site's consumer.

        Only event logs are refused, so that no user's log can shut a schedd out.
        """
        jobs = [
            event.job if isinstance(event, JobEvent) and event.job.id.startswith(EVENT_LOG_PREFIX) else None
            for event in events
        ]
        self._find_duplicates(filter(None, jobs))
        return [self._refusal(_origin_of(job)) if job and _origin_of(job) in self._refused else None for job in jobs]

    def require_one_source(self, jobs: Iterable[Job]) -> None:
        """Raises for whichever source comes second. This is for a command, which can be given another store."""
        jobs = list(jobs)
        self._find_duplicates(jobs)
        if self._refused:
            raise self._refusal(min(self._refused))
        # A zone shifts all of a log's ids, so one job of each submit host in a batch shows it.
        first_of_host = {job.scheduler: job for job in reversed(jobs) if job.id.startswith(EVENT_LOG_PREFIX)}
        for job in first_of_host.values():
            self._require_one_zone(job)

    def _require_one_zone(self, job: Job) -> None:
        """An event log has local times, and so the ids of its jobs depend on the zone in which it is read."""
        own = parse_job_id(job.id)
        shifted = (own._replace(epoch=own.epoch + shift) for shift in _ZONE_SHIFTS)
        stored = self._store.fetch([str(each) for each in shifted if each.epoch >= 0])
        if stored and job.id not in stored:
            hours = (parse_job_id(min(stored)).epoch - own.epoch) / 3600
            raise JobledgerError(
                f"{self._store} has job {job.job_id} of {job.scheduler} from an event log that was read in another "
                f"time zone, {abs(hours):g} hours {'west' if hours > 0 else 'east'} of this, so it would count twice",
                "Set TZ as it was then, or use a new store.",
            )

    def _find_duplicates(self, jobs: Iterable[Job]) -> None:
        by_origin: dict[_Origin, list[Job]] = defaultdict(list)
        for job in jobs:
            by_origin[_origin_of(job)].append(job)
        for origin, its_jobs in by_origin.items():
            if origin not in self._refused and self._is_duplicate(origin, its_jobs):
                self._refused.add(origin)

    def _is_duplicate(self, origin: _Origin, jobs: list[Job]) -> bool:
        if time.monotonic() >= self._name_trusted_until.get(origin, 0):
            if self._store.has_jobs_of(origin.scheduler, from_event_logs=not origin.from_event_logs):
                return True
            self._store_has_event_logs = self._store.has_event_logs()
            self._name_trusted_until[origin] = time.monotonic() + _REMEMBER_SECONDS
        self._store_has_event_logs |= origin.from_event_logs
        if not self._store_has_event_logs:
            return False
        # An event log names its host, which need not be the schedd's name. Any of its jobs may be the first in common.
        submissions = {(job.job_id, (possible_time(job.submit_time) and job.submit_time) or 0) for job in jobs}
        return self._store.has_any_submission(list(submissions), from_event_logs=not origin.from_event_logs)

    def _refusal(self, origin: _Origin) -> JobledgerError:
        offered = _SOURCE_NAMES[origin.from_event_logs]
        stored = _SOURCE_NAMES[not origin.from_event_logs]
        return JobledgerError(
            f"{self._store} has jobs of {origin.scheduler} from {stored}, which {offered} would count twice",
            "Keep event logs in a store of their own; or, if this is another schedd, set [schedd] name.",
        )


def _origin_of(job: Job) -> _Origin:
    return _Origin(scheduler=job.scheduler, from_event_logs=job.id.startswith(EVENT_LOG_PREFIX))
