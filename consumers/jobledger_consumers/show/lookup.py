"""This module finds a job by the name that a person gives it, and waits for it to finish."""

import re
import time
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
_MAX_MATCHES = 50
_SHORT_NAME = re.compile(r"(?:(?P<scheduler>[^#]+)#)?(?P<number>[0-9][^#\s]{0,200})")


class AmbiguousNameError(SettingsError):
    """The name fits more than one job. `jobs` holds the first of them."""

    def __init__(self, name: str, jobs: list[JobOutline]) -> None:
        count = f"more than {_MAX_MATCHES}" if len(jobs) > _MAX_MATCHES else len(jobs)
        super().__init__(f"{name} fits {count} jobs", "To pick one, give its id.")
        self.jobs = jobs[:_MAX_MATCHES]


def require_job_name(name: str) -> None:
    if not (name.isprintable() and (_is_id(name) or _SHORT_NAME.fullmatch(name))):
        raise SettingsError(
            f"{name!r} names no job", "Give its id, or its number, such as 12.0 or ap1.example.org#12.0."
        )


def find_job(store: Store, name: str) -> JobState | None:
    """Finds a job by its id, or as `12.0`, `12` or `<scheduler>#12.0`. Raises AmbiguousNameError."""
    short = _SHORT_NAME.fullmatch(name)
    if short is None or _is_id(name):
        return _by_id(store, name)
    scheduler = short["scheduler"] and short["scheduler"].removeprefix(EVENT_LOG_PREFIX)
    found = list(islice(store.jobs_numbered(short["number"].rstrip("."), scheduler), _MAX_MATCHES + 1))
    if len(found) > 1:
        raise AmbiguousNameError(name, found)
    return _by_id(store, found[0].id) if found else None


def wait_for_job(store: Store, name: str, seconds: float) -> JobRecord | None:
    """Polls until the job has finished or the time is up, and returns the last record that it saw, if any."""
    began = time.monotonic()
    outage = OutageLog("the store")
    job: JobRecord | None = None
    while True:
        try:
            # Once it is found, ask by id: another job may take the same number meanwhile.
            state = find_job(store, job.id if job else name)
            if state and (records := derive(state, policy_for_reading(store))):
                job = records.job
            outage.clear()
        except UnavailableError as error:
            outage.report(error)
        waited = time.monotonic() - began
        if (job and job.state is State.FINISHED) or waited >= seconds:
            return job
        time.sleep(min(POLL_SECONDS + waited / 100, _MAX_POLL_SECONDS, seconds - waited))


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
