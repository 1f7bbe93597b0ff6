"""This module waits for all jobs of an HTCondor cluster or an OpenPBS array, some of which may not exist yet."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import NamedTuple

from jobledger_consumers.amounts import counted
from jobledger_consumers.reports.queues import SILENT_SECONDS
from jobledger_consumers.show.command import attribute_of
from jobledger_consumers.show.dag_tree import status_of
from jobledger_consumers.show.details import is_dag
from jobledger_consumers.show.lookup import AmbiguousNameError, poll_until, split_name
from jobledger_consumers.show.reasons import reason_of
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.protocols import JobOutline, Store
from jobledger_schemas.ids import parse_job_id
from jobledger_schemas.records import JobRecord
from jobledger_schemas.terms import Outcome, State

_CLUSTER_NUMBER = re.compile(r"[0-9]+(\[\].*)?")
_INDICES = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([1-9][0-9]{0,9}))?)?")
_BATCH_SIZE = 500
_MAX_LINES = 20
# How long after the last end another job may still appear: where the size is unknown, in an event log or an array;
# and where a factory may have been removed with its jobs.
_EVENT_LOG_SECONDS, _ARRAY_SECONDS, _REMOVED_SECONDS = 5, 60, 30


class Cluster(NamedTuple):
    """The jobs that the store has of one submission, in the order of their numbers."""

    jobs: Sequence[JobOutline] = ()
    # How many were submitted. It is known only once some have finished, and not from every source.
    size: int | None = None
    is_over: bool = False

    @property
    def finished(self) -> int:
        return sum(job.state == State.FINISHED for job in self.jobs)

    @property
    def missing(self) -> int:
        return max((self.size or 0) - len(self.jobs), 0)

    @property
    def has_succeeded(self) -> bool:
        return not self.missing and all(status_of(job) == Outcome.SUCCEEDED for job in self.jobs)


def names_cluster(name: str) -> bool:
    """Returns whether it is such as `12`, `ap1#12` or `8[].pbs1`."""
    parts = split_name(name)
    return parts is not None and bool(_CLUSTER_NUMBER.fullmatch(parts[0]))


def wait_for_cluster(store: Store, name: str, seconds: float, on_news: Callable[[Cluster], None]) -> Cluster:
    """Polls until the cluster is over or the time is up. Raises AmbiguousNameError if several have that number."""
    cluster = Cluster()

    def is_over() -> bool:
        nonlocal cluster
        cluster = _judged(store, _members(store, name, cluster.jobs), cluster.size, time.time())
        on_news(cluster)
        return cluster.is_over

    poll_until(is_over, seconds)
    return cluster


def records_of(store: Store, jobs: Sequence[JobOutline]) -> Iterator[JobRecord]:
    for batch in batched(jobs, _BATCH_SIZE):
        found = store.look_up(JobRecord, {job.id: job.id for job in batch})
        yield from (found[job.id] for job in batch if job.id in found)


def cluster_headline(cluster: Cluster) -> str:
    first = cluster.jobs[0]
    number, bracket, _ = first.job_id.partition(".")[0].partition("[")
    counts = [f"{count:,} {status}" for status, count in Counter(map(status_of, cluster.jobs)).most_common()]
    counts += [f"{cluster.missing:,} not seen"] if cluster.missing else []
    title = f"Array {number}[]" if bracket else f"Cluster {number}"
    return f"{title} of {first.owner or 'an unknown owner'}: {', '.join(counts)}"


def failure_lines(store: Store, cluster: Cluster) -> Iterator[str]:
    """Yields a line for each way in which jobs did not succeed, with the first such job."""
    alike: dict[str, list[str]] = {}
    for job in records_of(store, [job for job in cluster.jobs if status_of(job) != Outcome.SUCCEEDED]):
        alike.setdefault(f"{job.outcome or job.state}  {reason_of(job)}".rstrip(), []).append(job.job_id)
    for how, (first, *others) in list(alike.items())[:_MAX_LINES]:
        yield f"  {first}{f' and {len(others):,} more' if others else ''}  {how}"
    if len(alike) > _MAX_LINES:
        yield f"  and {counted(len(alike) - _MAX_LINES, 'other reason')}"


def _members(store: Store, name: str, known: Sequence[JobOutline]) -> list[JobOutline]:
    parts = split_name(name)
    assert parts is not None
    number, scheduler = parts
    numbers = [number, f"{number}[]"] if number.isdigit() else [number]
    found = [job for each in numbers for job in store.jobs_numbered(each, scheduler)]
    if known:
        # Another scheduler, or a later cluster, may take the same number meanwhile.
        own = parse_job_id(known[0].id).scheduler
        ids = {job.job_id: job.id for job in known}
        found = [
            job for job in found if parse_job_id(job.id).scheduler == own and ids.get(job.job_id, job.id) == job.id
        ]
    elif len({parse_job_id(job.id).scheduler for job in found}) > 1 or len({job.job_id for job in found}) < len(found):
        raise AmbiguousNameError(name, found, "Put the scheduler first, as in ap1#12, or give one job's id.")
    return sorted(found, key=lambda job: (len(job.job_id), job.job_id))


def _judged(store: Store, jobs: list[JobOutline], size: int | None, now: float) -> Cluster:
    finished = [job for job in jobs if job.state == State.FINISHED]
    if not jobs or len(finished) < len(jobs):
        return Cluster(jobs, size or _size(list(records_of(store, finished[-1:]))))
    last = list(records_of(store, jobs[-_BATCH_SIZE:]))
    # A listing can be a moment behind, and show as finished a job that runs again.
    if not last or any(job.state is not State.FINISHED for job in last):
        return Cluster(jobs, size)
    size = _size(last) or size
    if size is not None and len(jobs) >= size:
        return Cluster(jobs, size, is_over=True)
    latest = max(last, key=lambda job: job.timestamp.timestamp() if job.timestamp else 0)
    quiet = now - (latest.timestamp.timestamp() if latest.timestamp else 0)
    return Cluster(jobs, size, is_over=quiet >= _patience(latest, size, last[-1]))


def _size(jobs: Sequence[JobRecord]) -> int | None:
    """Reads it from the ads of the last jobs."""
    for job in reversed(jobs):
        if is_dag(job) or (job.system == "openpbs" and job.array_id is None):
            return 1
        if isinstance(indices := attribute_of(job, "array_indices"), str):
            ranges = _INDICES.findall(indices.partition("%")[0])
            return sum(len(range(int(first), int(last or first) + 1, int(step or 1))) for first, last, step in ranges)
        # A factory that has used its last row has made all its jobs.
        is_spent = attribute_of(job, "JobMaterializeNextRow") == -1
        if isinstance(count := attribute_of(job, "JobMaterializeNextProcId" if is_spent else "TotalSubmitProcs"), int):
            return count
    return None


def _patience(latest: JobRecord, size: int | None, highest: JobRecord) -> float:
    """Returns how long after the last end a job that the store lacks can still come. `highest` is by number."""
    if size is None:
        return _ARRAY_SECONDS if latest.array_id else _EVENT_LOG_SECONDS
    if latest.array_id:
        # A subjob has no record until it starts or is deleted, which may take days.
        return inf
    if attribute_of(latest, "JobMaterializeDigestFile") and not highest.job_id.endswith(f".{size - 1}"):
        # A factory makes its jobs in order. Until the last, it may be paused or throttled, and go on at any time.
        return _REMOVED_SECONDS if latest.outcome is Outcome.REMOVED else inf
    # The others were submitted with these, and are on their way through Kafka, or else pruned or lost.
    return SILENT_SECONDS
