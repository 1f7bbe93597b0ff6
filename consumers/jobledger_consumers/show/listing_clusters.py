"""This module gathers a list's jobs by cluster, and sorts each cluster's jobs into those that are alike.

A cluster stands where its newest matching job does, and has all its matching jobs. Those may lie far apart in the list:
a factory's are submitted over hours, as far as an event log shows.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, groupby, takewhile
from operator import attrgetter
from typing import NamedTuple

import msgspec

from jobledger_consumers.show.reasons import reason_of
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import AnyOf, JobQuery, JobTraits, Place, StartsWith
from jobledger_schemas.records import JobRecord

# The id of an HTCondor job such as 12.3, or of an OpenPBS subjob such as 12[3].pbs1.
_MEMBER = re.compile(r"(?P<prefix>.*#(?P<cluster>[0-9]+[.\[]))(?P<proc>[0-9]{1,18})(?P<suffix>\][^#]*|)#[0-9]+", re.S)
_NUMBER = re.compile(r"#([0-9]{1,20})[^#]*#[0-9]+\Z")
_CLUSTERS_AT_ONCE = 100
_MAX_REASONS = 5
_MAX_RANGES = 3


class LikeJobs(NamedTuple):
    """Jobs of one cluster that have one state and outcome. They nearly always have one reason too."""

    jobs: list[JobTraits]
    reason: str


def next_clusters(
    store: Store, query: JobQuery, count: int, newest_time: int | None
) -> tuple[list[list[JobTraits]], Place | None]:
    """Returns that many clusters from `query.after` on, and the place to go on from, or None at the end.

    Jobs that were submitted after `newest_time` are left out, because they would move a cluster to an earlier page.
    """
    clusters: list[list[JobTraits]] = []
    while True:
        met, last = _meet_clusters(store, query, count - len(clusters))
        whole = _completed(store, query, met, last, newest_time)
        # The others belong to an earlier page, or to a later one.
        clusters += (each for each in whole if _is_between(each[0].place, query.after, last))
        if last is None or len(clusters) >= count:
            return sorted(clusters, key=_order_of_submission, reverse=True), last
        query = query._replace(after=last)


def like_jobs(cluster: Sequence[JobTraits]) -> list[LikeJobs]:
    """Returns a cluster's jobs by status and reason, in order of number. The rarest of many reasons share one entry."""
    by_status: dict[tuple[str, str | None], dict[str, list[JobTraits]]] = defaultdict(lambda: defaultdict(list))
    reasons: dict[tuple[object, ...], str] = {}
    for job in cluster:
        if (cause := job.cause) not in reasons:
            reasons[cause] = _reason(job)
        by_status[job.state, job.outcome][reasons[cause]].append(job)
    alike: list[LikeJobs] = []
    for by_reason in by_status.values():
        ranked = sorted(
            (LikeJobs(jobs, reason) for reason, jobs in by_reason.items()), key=lambda each: -len(each.jobs)
        )
        if len(ranked) > _MAX_REASONS:
            rare = ranked[_MAX_REASONS - 1 :]
            ranked[-len(rare) :] = [
                LikeJobs([job for each in rare for job in each.jobs], f"{len(rare):,} other reasons")
            ]
        alike += ranked
    for each in alike:
        each.jobs.sort(key=_proc)
    return sorted(alike, key=lambda each: _proc(each.jobs[0]))


def numbers_of(jobs: Sequence[JobTraits]) -> str:
    """Names several jobs of one cluster, which are in order of number, as `3.0-2,5` or `8[1-4].pbs1`."""
    # Along a run of numbers, each is as far from its position as the one before.
    runs = groupby(enumerate(map(_proc, jobs)), key=lambda pair: pair[1] - pair[0])
    spans = [[proc for _, proc in run] for _, run in runs]
    ranges = [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans[: _MAX_RANGES + 1]]
    ranges[_MAX_RANGES:] = ["..."] if len(spans) > _MAX_RANGES else []
    member = _MEMBER.fullmatch(jobs[0].id)
    return f"{member['cluster']}{','.join(ranges)}{member['suffix']}" if member else ""


def _meet_clusters(store: Store, query: JobQuery, count: int) -> tuple[dict[str, list[JobTraits]], Place | None]:
    """Reads jobs until one is of a further cluster. Returns them by prefix, and then the place of the last one."""
    met: dict[str, list[JobTraits]] = defaultdict(list)
    last = None
    for job in store.newest_traits(query):
        prefix = _prefix(job)
        if last and prefix not in met and len(met) >= count:
            return met, last.place
        met[prefix].append(job)
        last = job
    return met, None


def _completed(
    store: Store, query: JobQuery, met: dict[str, list[JobTraits]], last: Place | None, newest_time: int | None
) -> Iterator[list[JobTraits]]:
    """Adds each cluster's jobs from before and after the part of the list that was read, and yields it."""
    for prefixes in batched([each for each, jobs in met.items() if each != jobs[0].id], _CLUSTERS_AT_ONCE):
        members = query._replace(where=(AnyOf([StartsWith("id", each) for each in prefixes]), *query.where), after=None)
        newer = _down_to(query.after, store.newest_traits(members)) if query.after else ()
        older = store.newest_traits(members._replace(after=last)) if last else ()
        for job in chain(newer, older):
            if (prefix := _prefix(job)) in met and (newest_time is None or job.submit_time <= newest_time):
                met[prefix].append(job)
    for jobs in met.values():
        yield from _apart(jobs)


def _down_to(place: Place, jobs: Iterator[JobTraits]) -> Iterator[JobTraits]:
    return takewhile(lambda job: job.place >= place, jobs)


def _apart(jobs: Collection[JobTraits]) -> Iterator[list[JobTraits]]:
    """A scheduler that has lost its queue uses a number again, which shows in another owner or a repeated proc."""
    cluster: list[JobTraits] = []
    procs: set[int] = set()
    for (_, owner), group in groupby(sorted(jobs, reverse=True), key=attrgetter("submit_time", "owner")):
        submitted = list(group)
        numbers = set(map(_proc, submitted))
        if cluster and (owner != cluster[0].owner or numbers & procs):
            yield cluster
            cluster, procs = [], set()
        cluster += submitted
        procs |= numbers
    yield cluster


def _order_of_submission(cluster: Sequence[JobTraits]) -> tuple[int, int, str]:
    """Within one second a store sorts ids as text, and so has 9 above 10."""
    number = _NUMBER.search(cluster[0].id)
    return cluster[0].submit_time, int(number[1]) if number else 0, cluster[0].id


def _is_between(place: Place, after: Place | None, last: Place | None) -> bool:
    return (after is None or place < after) and (last is None or place >= last)


def _prefix(job: JobTraits) -> str:
    """Returns what the ids in the job's cluster begin with, or its own id if it has no cluster."""
    return member["prefix"] if (member := _MEMBER.fullmatch(job.id)) else job.id


def _proc(job: JobTraits) -> int:
    return int(member["proc"]) if (member := _MEMBER.fullmatch(job.id)) else 0


def _reason(job: JobTraits) -> str:
    fields = job._asdict() | {"submit_time": None, "system": "", "scheduler": "", "job_id": ""}
    return reason_of(msgspec.convert(fields, JobRecord))
