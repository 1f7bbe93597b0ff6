"""This module finds a job by the name that a person gives it, and waits for it to finish."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from jobledger_consumers.ledger.aliases import id_with_the_record, true_identity
from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.state import JobState
from jobledger_consumers.stores.policies import policy_for_reading
from jobledger_consumers.stores.protocols import JobOutline, Store
from jobledger_runtime.errors import SettingsError, UnavailableError
from jobledger_runtime.service.logs import OutageLog
from jobledger_schemas.ids import EVENT_LOG_PREFIX, parse_job_id
from jobledger_schemas.records import JobRecord
from jobledger_schemas.terms import State

POLL_SECONDS = 0.25
_MAX_POLL_SECONDS = 2
_REST_FACTOR, _MAX_REST_SECONDS = 5, 30
_MAX_MATCHES = 50
_RANGE = re.compile(r"(?:[^#]+#)?(?P<cluster>[0-9]{1,20})[.\[][0-9]+[-,][-,.0-9]+(?:\][^#]*)?")
_SHORT_NAME = re.compile(r"(?:(?P<scheduler>[^#]+)#)?(?P<number>[0-9][^#\s]{0,200})")


class AmbiguousNameError(SettingsError):
    """The name fits more than one job. `jobs` holds the first of them."""

    def __init__(self, name: str, jobs: list[JobOutline], remedy: str = "To pick one, give its id.") -> None:
        count = f"more than {_MAX_MATCHES}" if len(jobs) > _MAX_MATCHES else len(jobs)
        super().__init__(f"{name} fits {count} jobs", remedy)
        self.jobs = jobs[:_MAX_MATCHES]


def cluster_of_range(name: str) -> str | None:
    """Returns 3 for `3.0-2` or `3[1,4].pbs1`, which is how a list names like jobs."""
    found = _RANGE.fullmatch(name)
    return found["cluster"] if found else None


def require_job_name(name: str) -> None:
    # No job will ever have such a name, so it must not be waited for.
    if cluster := cluster_of_range(name):
        raise SettingsError(f"{name!r} names several jobs", f"Give one of them, or their cluster {cluster}.")
    if not (name.isprintable() and (_is_id(name) or _SHORT_NAME.fullmatch(name))):
        raise SettingsError(
            f"{name!r} names no job", "Give its id, or its number, such as 12.0 or ap1.example.org#12.0."
        )


def split_name(name: str) -> tuple[str, str | None] | None:
    """Returns the number in a short name, and its scheduler if it has one. A job's id gives None."""
    short = _SHORT_NAME.fullmatch(name)
    if short is None or _is_id(name):
        return None
    return short["number"].rstrip("."), short["scheduler"] and short["scheduler"].removeprefix(EVENT_LOG_PREFIX)


def find_job(store: Store, name: str) -> JobState | None:
    """Finds a job by its id, or as `12.0`, `12` or `<scheduler>#12.0`. Raises AmbiguousNameError."""
    if (parts := split_name(name)) is None:
        return _by_id(store, name)
    found = list(islice(store.jobs_numbered(*parts), _MAX_MATCHES + 1))
    if len(found) > 1:
        raise AmbiguousNameError(name, found)
    return _by_id(store, found[0].id) if found else None


def wait_for_job(store: Store, name: str, seconds: float, on_news: Callable[[JobRecord], None]) -> JobRecord | None:
    """Polls until the job has finished or the time is up, and returns the last record that it saw, if any."""
    job: JobRecord | None = None

    def has_finished() -> bool:
        nonlocal job
        # Once it is found, ask by id: another job may take the same number meanwhile.
        state = find_job(store, job.id if job else name)
        if state and (records := derive(state, policy_for_reading(store))):
            job = records.job
            on_news(job)
        return job is not None and job.state is State.FINISHED

    poll_until(has_finished, seconds)
    return job


def poll_until(is_done: Callable[[], bool], seconds: float) -> None:
    """Asks ever less often, and through outages of the store, until the answer is yes or the time is up."""
    began = time.monotonic()
    outage = OutageLog("the store")
    while True:
        asked, rest = time.monotonic(), 0.0
        try:
            if is_done():
                return
            outage.clear()
            # Listing a very large cluster must not keep the store busy.
            rest = min(_REST_FACTOR * (time.monotonic() - asked), _MAX_REST_SECONDS)
        except UnavailableError as error:
            outage.report(error)
        if (waited := time.monotonic() - began) >= seconds:
            return
        time.sleep(min(max(min(POLL_SECONDS + waited / 100, _MAX_POLL_SECONDS), rest), seconds - waited))


def _by_id(store: Store, job_id: str) -> JobState | None:
    """Follows an alias to the state that has the job's record."""
    stored = store.fetch([job_id]).get(job_id)
    if stored and (true_id := id_with_the_record(stored.state)) != job_id:
        stored = store.fetch([true_id]).get(true_id)
    return stored.state if stored and stored.state.description and not true_identity(stored.state) else None


def _is_id(name: str) -> bool:
    with suppress(ValueError):
        return bool(parse_job_id(name))
    return False
