"""This module gives a page of a list of jobs, newest first: as records, or as lines that fold like jobs together."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from itertools import islice
from typing import NamedTuple, Self

from msgspec import Struct, structs

from jobledger_consumers.amounts import local_time
from jobledger_consumers.show.activity import Activity, activities_of, activity_in_words
from jobledger_consumers.show.advice import advice_for
from jobledger_consumers.show.listing_clusters import LikeJobs, like_jobs, next_clusters, numbers_of
from jobledger_consumers.show.listing_filters import JobFilters
from jobledger_consumers.show.reasons import reason_of, result_of
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import In, JobQuery, JobTraits, Place
from jobledger_consumers.text_tables import aligned_table
from jobledger_runtime.service.logs import printable
from jobledger_runtime.timezones import END_OF_TIME
from jobledger_schemas.records import JobRecord

PAGE_SIZE = 20
_IDS_AT_ONCE = 500
_CURSOR = re.compile(r"([0-9]{1,12})-([0-9]{1,12})-([^\ud800-\udfff]{1,500})")


class Cursor(NamedTuple):
    """Where the next page begins. `str()` gives it as text for a link, and `parse` reads that."""

    # The submit time of the first job on the first page.
    newest_time: int
    after: Place

    def __str__(self) -> str:
        return f"{self.newest_time}-{self.after.submit_time}-{self.after.id}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError."""
        found = _CURSOR.fullmatch(text)
        if not found or int(found[2]) >= END_OF_TIME:
            raise ValueError("That is no place in a list of jobs. Begin again at the first page.")
        return cls(int(found[1]), Place(int(found[2]), found[3]))


class JobPage(NamedTuple):
    """Some jobs of a list. The last page has no `next`."""

    jobs: list[JobRecord]
    next: Cursor | None


class Line(Struct, frozen=True, kw_only=True):
    """The jobs of one cluster that pass the filters and are alike, on whichever page they would be by themselves."""

    # Such as `3.0-2,5`. After a few ranges it ends in `...`.
    numbers: str
    count: int
    # The value of the filter `cluster` that lists them one by one.
    cluster: str
    # Such as `3 failed` or `idle 14 h`.
    status: str
    reason: str
    # The one that used the most memory, so that a request which fits it fits all. The advice is for this job.
    job: JobRecord
    advice: list[str]


class LinePage(NamedTuple):
    """The lines of some clusters of a list. The last page has no `next`."""

    lines: list[Line]
    next: Cursor | None


def job_page(store: Store, filters: JobFilters, *, limit: int = PAGE_SIZE, cursor: Cursor | None = None) -> JobPage:
    """Returns up to `limit` records."""
    jobs = list(islice(store.newest_jobs(_query(filters, cursor)), limit + 1))
    if len(jobs) <= limit:
        return JobPage(jobs, None)
    return JobPage(jobs[:limit], _cursor(cursor, _place_of(jobs[0]), _place_of(jobs[limit - 1])))


def line_page(
    store: Store, filters: JobFilters, zone: tzinfo, now: int, *, limit: int = PAGE_SIZE, cursor: Cursor | None = None
) -> LinePage:
    """Returns the lines of `limit` clusters. With the filter `cluster`, each job counts as a cluster."""
    query = _query(filters, cursor)
    if "cluster" in filters.values:
        jobs = list(islice(store.newest_traits(query), limit + 1))
        clusters, last = [[job] for job in jobs[:limit]], jobs[limit - 1].place if len(jobs) > limit else None
    else:
        clusters, last = next_clusters(store, query, limit, cursor.newest_time if cursor else None)
    lines = _lines(store, [alike for cluster in clusters for alike in like_jobs(cluster)], zone, now)
    return LinePage(list(lines), _cursor(cursor, clusters[0][0].place, last) if last else None)


def table_of(lines: Sequence[Line], zone: tzinfo) -> Iterator[str]:
    """Yields a table and then its advice, safe for a terminal. It has only the columns that say something."""
    jobs = [line.job for line in lines]
    has_schedulers = len({job.scheduler for job in jobs}) > 1
    columns = {
        "job": [line.numbers for line in lines],
        "status": [line.status for line in lines],
        "reason": [line.reason for line in lines],
        "owner": [job.owner or "" for job in jobs],
        "submitted": [
            local_time(job.submit_time.timestamp() // 60 * 60, zone) if job.submit_time else "" for job in jobs
        ],
        "scheduler": [job.scheduler for job in jobs if has_schedulers],
        "name": [(job.dag and job.dag.node) or job.name or "" for job in jobs],
    }
    shown = {heading: cells for heading, cells in columns.items() if any(cells)}
    yield from map(str.rstrip, aligned_table(list(shown), zip(*shown.values(), strict=True), keys=len(shown)))
    yield from _advice(lines, names_schedulers=has_schedulers)


def _advice(lines: Sequence[Line], *, names_schedulers: bool) -> Iterator[str]:
    """Gives each piece of advice once, after the jobs that it is for, as `show` takes their names."""
    names = defaultdict(list)
    for line in lines:
        if line.advice:
            scheduler = f"{line.job.scheduler}#" if names_schedulers else ""
            names[" ".join(line.advice)].append(scheduler + line.job.job_id)
    yield from ("", "Advice") if names else ()
    yield from (printable(f"  {', '.join(jobs)}: {advice}") for advice, jobs in names.items())


def _lines(store: Store, folds: Sequence[LikeJobs], zone: tzinfo, now: int) -> Iterator[Line]:
    ids = [max(fold.jobs, key=_memory_peak).id for fold in folds]
    queries = (JobQuery([In("id", batch)]) for batch in batched(ids, _IDS_AT_ONCE))
    records = {job.id: job for query in queries for job in store.newest_jobs(query)}
    activities = activities_of(store, records.values(), now)
    for fold, job_id in zip(folds, ids, strict=True):
        # It may have been pruned since it was listed.
        if job := records.get(job_id):
            yield _line(fold, job, activities.get(job_id), zone)


def _line(fold: LikeJobs, job: JobRecord, activity: Activity | None, zone: tzinfo) -> Line:
    count, first = len(fold.jobs), fold.jobs[0]
    if count == 1:
        status = activity_in_words(activity, zone) if activity else str(result_of(job))
    elif activity and activity.state == first.state:
        # Each has been in that state for a time of its own.
        status = f"{count:,} {activity_in_words(structs.replace(activity, seconds=None), zone)}"
    else:
        status = f"{count:,} {first.outcome or first.state}"
    return Line(
        numbers=numbers_of(fold.jobs) if count > 1 else job.job_id,
        count=count,
        cluster=re.split(r"[.\[]", job.job_id)[0],
        status=status,
        reason=fold.reason if count > 1 else reason_of(job),
        job=job,
        advice=advice_for(job, activity),
    )


def _query(filters: JobFilters, cursor: Cursor | None) -> JobQuery:
    return filters.query()._replace(after=cursor.after if cursor else None)


def _cursor(before: Cursor | None, first: Place, last: Place) -> Cursor:
    return Cursor(before.newest_time if before else first.submit_time, last)


def _place_of(job: JobRecord) -> Place:
    return Place(int(job.submit_time.timestamp()) if job.submit_time else 0, job.id)


def _memory_peak(job: JobTraits) -> int:
    return job.memory_peak_bytes or 0
