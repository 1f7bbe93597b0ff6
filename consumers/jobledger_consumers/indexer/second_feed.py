"""Event logs have ids of their own, so a scheduler fed from them and from elsewhere would be charged twice."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from jobledger_consumers.ledger.limits import possible_time
from jobledger_consumers.stores.protocols import WritableStore
from jobledger_runtime.errors import JobledgerError
from jobledger_schemas.events import Event, Job, JobEvent
from jobledger_schemas.ids import EVENT_LOG_PREFIX

_REMEMBER_SECONDS = 60
_JOBS_COMPARED = 100


class _Feed(Struct, frozen=True, order=True):
    scheduler: str
    from_event_logs: bool


class SecondFeedGuard:
    """Its methods may ask the store, and raise UnavailableError."""

    def __init__(self, store: WritableStore) -> None:
        self._store = store
        self._refused: set[_Feed] = set()
        self._allowed_until: dict[_Feed, float] = {}

    def objections(self, events: Sequence[Event]) -> list[JobledgerError | None]:
        """For a site's consumer. Only event logs are refused, so that no user's log can shut a schedd out."""
        jobs = [
            event.job if isinstance(event, JobEvent) and event.job.id.startswith(EVENT_LOG_PREFIX) else None
            for event in events
        ]
        self._look_into(filter(None, jobs))
        return [self._refusal(_feed(job)) if job and _feed(job) in self._refused else None for job in jobs]

    def require_one_feed(self, jobs: Iterable[Job]) -> None:
        """For a command, which can simply be given another store. Whichever source comes second is refused."""
        self._look_into(jobs)
        if self._refused:
            raise self._refusal(min(self._refused))

    def _look_into(self, jobs: Iterable[Job]) -> None:
        by_feed: dict[_Feed, list[Job]] = defaultdict(list)
        for job in jobs:
            by_feed[_feed(job)].append(job)
        for feed, of_feed in by_feed.items():
            if feed not in self._refused and time.monotonic() >= self._allowed_until.get(feed, 0):
                times = {job.job_id: (possible_time(job.submit_time) and job.submit_time) or 0 for job in of_feed}
                # An event log names its host, which need not be the schedd's name; so some jobs are compared too.
                spread = dict(list(times.items())[:: len(times) // _JOBS_COMPARED + 1])
                if self._store.has_jobs_of(feed.scheduler, spread, from_event_logs=not feed.from_event_logs):
                    self._refused.add(feed)
                self._allowed_until[feed] = time.monotonic() + _REMEMBER_SECONDS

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
