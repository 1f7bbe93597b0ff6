"""Event logs have ids of their own, so a scheduler fed from them and from elsewhere would be charged twice."""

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


class _Feed(Struct, frozen=True, order=True):
    scheduler: str
    from_event_logs: bool


class DuplicateSourceGuard:
    """Its methods may ask the store, and raise UnavailableError."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._refused: set[_Feed] = set()
        self._name_trusted_until: dict[_Feed, float] = {}
        self._store_has_event_logs = False

    def objections(self, events: Sequence[Event]) -> list[JobledgerError | None]:
        """For a site's consumer. Only event logs are refused, so that no user's log can shut a schedd out."""
        jobs = [
            event.job if isinstance(event, JobEvent) and event.job.id.startswith(EVENT_LOG_PREFIX) else None
            for event in events
        ]
        self._look_into(filter(None, jobs))
        return [self._refusal(_feed(job)) if job and _feed(job) in self._refused else None for job in jobs]

    def require_one_source(self, jobs: Iterable[Job]) -> None:
        """For a command, which can simply be given another store. Whichever source comes second is refused."""
        jobs = list(jobs)
        self._look_into(jobs)
        if self._refused:
            raise self._refusal(min(self._refused))
        # A zone shifts all of a log's ids, so one job of each submit host in a batch shows it.
        for job in {job.scheduler: job for job in reversed(jobs) if job.id.startswith(EVENT_LOG_PREFIX)}.values():
            self._require_one_zone(job)

    def _require_one_zone(self, job: Job) -> None:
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

    def _look_into(self, jobs: Iterable[Job]) -> None:
        by_feed: dict[_Feed, list[Job]] = defaultdict(list)
        for job in jobs:
            by_feed[_feed(job)].append(job)
        for feed, of_feed in by_feed.items():
            if feed not in self._refused and self._is_second(feed, of_feed):
                self._refused.add(feed)

    def _is_second(self, feed: _Feed, jobs: list[Job]) -> bool:
        if time.monotonic() >= self._name_trusted_until.get(feed, 0):
            if self._store.has_jobs_of(feed.scheduler, from_event_logs=not feed.from_event_logs):
                return True
            self._store_has_event_logs = self._store.has_event_logs()
            self._name_trusted_until[feed] = time.monotonic() + _REMEMBER_SECONDS
        self._store_has_event_logs |= feed.from_event_logs
        if not self._store_has_event_logs:
            return False
        # An event log names its host, which need not be the schedd's name. Any of its jobs may be the first in common.
        submissions = {(job.job_id, (possible_time(job.submit_time) and job.submit_time) or 0) for job in jobs}
        return self._store.has_any_submission(list(submissions), from_event_logs=not feed.from_event_logs)

    def _refusal(self, feed: _Feed) -> JobledgerError:
        stored, offered = "a queue log or history", "an event log"
        if not feed.from_event_logs:
            stored, offered = offered, stored
        return JobledgerError(
            f"{self._store} has jobs of {feed.scheduler} from {stored}, which {offered} would count twice",
            "Keep event logs in a store of their own; or, if this is another schedd, set [schedd] name.",
        )


def _feed(job: Job) -> _Feed:
    return _Feed(job.scheduler, job.id.startswith(EVENT_LOG_PREFIX))
