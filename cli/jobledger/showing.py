"""`jobledger show` and `jobledger wait`."""

import gc
import sys
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.state import JobState
from jobledger_consumers.maintenance.export import write_jsonl
from jobledger_consumers.show.dag_tree import standing_of
from jobledger_consumers.show.job_text import headline, story_lines
from jobledger_consumers.show.lookup import MAX_LISTED, AmbiguousError, find_job, is_job_name
from jobledger_consumers.show.story import as_document, has_succeeded, story_of
from jobledger_consumers.stores.protocols import Store
from jobledger_runtime.errors import JobledgerError, SettingsError, UnavailableError
from jobledger_runtime.service.logs import OutageLog, printable
from jobledger_schemas.records import JobRecord
from jobledger_schemas.terms import State

_SUCCEEDED, _DID_NOT_SUCCEED = 0, 3
_POLL_SECONDS = 0.25
_LONGEST_POLL_SECONDS = 2
_STARTING_SECONDS = 10

Opened = TypeVar("Opened")


class _TimedOutError(JobledgerError):
    exit_status = 4


def require_job_name(name: str) -> None:
    if not is_job_name(name):
        raise SettingsError(
            f"{name!r} names no job", "Give its id, or its number, such as 12.0 or ap1.example.org#12.0."
        )


def show_job(store: Store, name: str, *, as_json: bool) -> None:
    state = _find(store, name, as_json=as_json)
    if state is None:
        raise JobledgerError(f"{store} has no job {name}", "A new job takes some seconds to arrive; check --db too.")
    # A large DAG is a million objects and no cycle, which Python would search again and again.
    gc.disable()
    story = story_of(store, state)
    if as_json:
        write_jsonl([as_document(story)], sys.stdout.buffer)
    else:
        _print(story_lines(story, blocks=sys.stdout.encoding.lower().startswith("utf")))


def store_once_made(open_it: Callable[[], Opened], seconds: float) -> tuple[Opened, float]:
    """A `run` that was started a moment ago has no database yet. Also returns the seconds that this took."""
    waited = 0.0
    while True:
        try:
            return open_it(), waited
        except JobledgerError as error:
            if isinstance(error, SettingsError) or waited + _POLL_SECONDS > min(seconds, _STARTING_SECONDS):
                raise
        time.sleep(_POLL_SECONDS)
        waited += _POLL_SECONDS


def wait_for_job(store: Store, name: str, seconds: float, *, as_json: bool) -> int:
    """The exit status. A job that is not in the store yet is waited for too."""
    began, outage = time.monotonic(), OutageLog("the store")
    job: JobRecord | None = None
    while True:
        try:
            # Once found, by its id: another job may take the same number meanwhile.
            state = _find(store, job.id if job else name, as_json=as_json)
            job = records.job if state and (records := derive(state, store.policy)) else job
            outage.clear()
        except UnavailableError as error:
            outage.report(error)
        waited = time.monotonic() - began
        if job and job.state is State.FINISHED:
            if as_json:
                write_jsonl([job], sys.stdout.buffer)
            else:
                _print([headline(job)])
            return _SUCCEEDED if has_succeeded(job) else _DID_NOT_SUCCEED
        if waited >= seconds:
            standing = f"In {store}: {headline(job)}" if job else f"No job {name} has been found in {store}"
            raise _TimedOutError(f"Timed out after {seconds:g} s", standing)
        time.sleep(min(_POLL_SECONDS + waited / 100, _LONGEST_POLL_SECONDS, seconds - waited))


def _find(store: Store, name: str, *, as_json: bool) -> JobState | None:
    try:
        return find_job(store, name)
    except AmbiguousError as error:
        listed = error.jobs[:MAX_LISTED]
        if as_json:
            write_jsonl([{"matches": [job._asdict() for job in listed]}], sys.stdout.buffer)
        else:
            _print(f"{job.id}  {job.owner or '(unknown)'}  {standing_of(job)}" for job in listed)
        count = f"more than {MAX_LISTED}" if len(error.jobs) > MAX_LISTED else len(listed)
        raise SettingsError(f"{name} fits {count} jobs", "To pick one, give its id.") from None


def _print(lines: Iterable[str]) -> None:
    sys.stdout.write("".join(f"{printable(line)}\n" for line in lines))
    sys.stdout.flush()
