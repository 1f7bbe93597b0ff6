"""Compares another tool's figures with the store's, job by job, and adds both up by month."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Protocol

from jobledger_consumers.amounts import counted
from jobledger_consumers.ledger.forwarding import is_charged_elsewhere
from jobledger_consumers.ledger.state import JobState
from jobledger_consumers.maintenance.audit import HARMLESS_FLAGS, states_behind
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.prune_marks import pruned_before
from jobledger_schemas.records import GapRecord, JobRecord
from jobledger_schemas.terms import Flag, Outcome

BATCH_JOBS = 500
# Each run's time is rounded, and adstash drops fractions.
_ROUNDING_SECONDS = 2
_EXAMPLES = 5
_YEAR_9999 = 253_370_764_800
_HEADINGS = ("month", "jobs there", "here", "wall hours there", "here", "CPU hours there", "here", "")
_NOT_CHARGED = "not charged here, as DAGMan jobs and the sources of routed or forwarded jobs are not"
_FLAGGED = "corrected or doubted here, for the reason in `flags`"
_KNOWN_BETTER = "known better here, because of a later run, a routed copy, or a restart of the schedd during a run"
_UNCREDITED = "longer here, because the schedd did not credit the last run of a removed job"
_PRUNED = "pruned here"
_LATE = "not read yet, from days that adstash wrote to meanwhile; run this again"


class Usage(Protocol):
    """A finished job's figures in the other tool."""

    @property
    def job_id(self) -> str: ...
    @property
    def time(self) -> int: ...
    @property
    def attempt(self) -> int: ...
    @property
    def wall_seconds(self) -> float: ...
    @property
    def cpu_seconds(self) -> float: ...


@dataclass
class _Totals:
    """One side of one month."""

    jobs: int = 0
    wall_seconds: float = 0
    cpu_seconds: float = 0

    def add(self, job: Usage | JobRecord) -> None:
        self.jobs += 1
        self.wall_seconds += job.wall_seconds or 0
        self.cpu_seconds += job.cpu_seconds or 0

    def cells(self) -> tuple[str, str, str]:
        return f"{self.jobs:,}", f"{self.wall_seconds / 3600:,.2f}", f"{self.cpu_seconds / 3600:,.2f}"


class Comparison:
    """Looks up the other tool's jobs in the store. A job that is missing or differs without a reason is a fault."""

    def __init__(self, store: Store | None, zone: tzinfo, patience_seconds: float) -> None:
        """Without a store it only adds up. It waits for a consumer as long as one delivers within the patience."""
        self._store = store
        self._zone = zone
        self._patience_seconds = patience_seconds
        self._pruned_before = max(pruned_before(store.records(GapRecord)).values(), default=0) if store else 0
        self._there: dict[str, _Totals] = defaultdict(_Totals)
        self._here: dict[str, _Totals] = defaultdict(_Totals)
        self._reasons: dict[str, int] = defaultdict(int)
        self._faults: dict[str, int] = defaultdict(int)
        self._examples: list[str] = []

    @property
    def has_passed(self) -> bool:
        return not self._faults

    def add(self, jobs: Sequence[Usage], *, may_be_unread: bool) -> None:
        """Takes up to `BATCH_JOBS` different jobs."""
        stored = self._stored_in_time(jobs, 0 if may_be_unread else self._patience_seconds)
        for job in jobs:
            month = f"{datetime.fromtimestamp(min(job.time, _YEAR_9999), self._zone):%Y-%m}"
            self._there[month].add(job)
            if job.job_id in stored:
                self._here[month].add(stored[job.job_id][1])
            if self._store is None or not (problem := _problem(job, stored.get(job.job_id))):
                continue
            reason = _PRUNED if job.time < self._pruned_before else None
            reason = reason or (_reason(job, *stored[job.job_id]) if job.job_id in stored else None)
            if reason := reason or (_LATE if may_be_unread else None):
                self._reasons[reason] += 1
            else:
                self._faults[month] += 1
                self._examples = [*self._examples, f"{job.job_id}: {problem}"][:_EXAMPLES]

    def lines(self) -> Iterator[str]:
        """Yields the table, and what explains it."""
        yield "The finished jobs in adstash (there), each once, and the same jobs in jobledger (here):"
        yield ""
        rows = [_HEADINGS, *map(self._row, sorted(self._there))]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for month, *figures, verdict in rows:
            yield "  ".join([month.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), verdict]).rstrip()
        yield ""
        if self._store is None:
            yield "Nothing was compared, because the settings have no [elasticsearch] to look in."
            return
        for reason, count in self._reasons.items():
            yield f"{counted(count, 'job')} {'differs' if count == 1 else 'differ'} for a reason: {reason}."
        yield "Reports can differ from this: they split a run among its months, and count jobs that adstash lacks."
        yield from self._examples
        faults = counted(sum(self._faults.values()), "job")
        yield "Every job is accounted for." if self.has_passed else f"Missing, or different without a reason: {faults}."

    def _row(self, month: str) -> tuple[str, ...]:
        here = self._here[month].cells() if self._store else ("-",) * 3
        pairs = zip(self._there[month].cells(), here, strict=True)
        verdict = f"{counted(self._faults[month], 'job')} wrong" if month in self._faults else "ok"
        return month, *(cell for pair in pairs for cell in pair), verdict if self._store else ""

    def _stored_in_time(self, jobs: Sequence[Usage], seconds: float) -> dict[str, tuple[JobState, JobRecord]]:
        stored: dict[str, tuple[JobState, JobRecord]] = {}
        deadline = time.monotonic() + seconds
        while self._store:
            stored |= _stored(self._store, [job.job_id for job in jobs])
            waiting = [job for job in jobs if job.time >= self._pruned_before and _is_due(job, stored.get(job.job_id))]
            if not (waiting and seconds):
                break
            if len(waiting) < len(jobs):
                deadline = time.monotonic() + seconds
            elif time.monotonic() > deadline:
                # No consumer is at work, so later jobs are not waited for either.
                self._patience_seconds = 0
                break
            jobs = waiting
            time.sleep(0.5)
        return stored


def _stored(store: Store, job_ids: Sequence[str]) -> dict[str, tuple[JobState, JobRecord]]:
    """Returns the jobs by the given ids, each of which may be an alias of the job that has the record."""
    states = states_behind(store, list(job_ids))
    records = store.look_up(JobRecord, {state.id: state.id for state in states.values()})
    return {job_id: (state, records[state.id]) for job_id, state in states.items() if state.id in records}


def _is_due(job: Usage, stored: tuple[JobState, JobRecord] | None) -> bool:
    return bool(_problem(job, stored)) and not (stored and _reason(job, *stored))


def _problem(job: Usage, stored: tuple[JobState, JobRecord] | None) -> str | None:
    if stored is None:
        return "it is missing"
    record = stored[1]
    if record.outcome is None:
        return "it has not finished"
    for name in ("wall_seconds", "cpu_seconds"):
        here, there = getattr(record, name) or 0, getattr(job, name)
        if abs(here - there) > _ROUNDING_SECONDS * max(record.run_count, 1):
            return f"{name} is {here:.0f}, not {there:.0f}"
    return None


def _reason(job: Usage, state: JobState, record: JobRecord) -> str | None:
    """Says why the store's figures are right to differ, if they are."""
    if state.description is None:
        return None
    if state.description.status.attempt > job.attempt and job.attempt:
        return _KNOWN_BETTER
    # What is stored of an end that nobody saw is no better than the document.
    if record.outcome is None or Flag.END_NOT_SEEN in record.flags:
        return None
    if not state.description.job.chargeable or is_charged_elsewhere(state):
        return _NOT_CHARGED
    if not HARMLESS_FLAGS.issuperset(record.flags):
        return _FLAGGED
    # After a restart, the schedd counts a new attempt for a run that goes on, and credits only a part of it.
    if job.attempt > record.run_count > 0 or any(run.reconnects for run in state.run_observations):
        return _KNOWN_BETTER
    is_longer = (record.wall_seconds or 0) > job.wall_seconds
    return _UNCREDITED if record.outcome is Outcome.REMOVED and is_longer else None
