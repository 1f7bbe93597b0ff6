"""Lists jobs newest first, or with their usage."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.elasticsearch import dsl
from jobledger_consumers.stores.elasticsearch.client import in_accepted_parts
from jobledger_consumers.stores.elasticsearch.documents import Document, Documents
from jobledger_consumers.stores.elasticsearch.dsl import Json, all_of, any_of, exists, none_of, time_range
from jobledger_consumers.stores.queries import FinishedJob, JobQuery, JobTraits, RunUsage
from jobledger_schemas.records import JobRecord, RunRecord

_NEWEST_FIRST: list[Any] = [{"submit_time": {"order": "desc", "missing": 0}}, {"id": "desc"}]
# Most callers stop early, so pages begin small and grow.
_RECORDS_PER_PAGE = (64, 500)
_TRAITS_PER_PAGE = (500, 10_000)
_IDS_AT_ONCE = 5000
_USAGE_PER_PAGE = 10_000
# Most jobs have one run, so that theirs fit one page.
_JOBS_AT_ONCE = 5000
_JOB_SORT = dsl.sort_to_read(("id", "scheduler", "owner", "vo", "@timestamp"))
_RUN_SORT = dsl.sort_to_read(("job", "number", "start_time", "@timestamp", *RunUsage._fields[3:-1], "id"), RunRecord)
_number = attrgetter("number")


def newest_jobs(documents: Documents, query: JobQuery) -> Iterator[JobRecord]:
    """Implements `Store.newest_jobs`."""
    request = {"sort": _NEWEST_FIRST, "_source": {"excludes": ["fold", "ad_terms", "ad_typed"]}}
    return (documents.source_of(hit, JobRecord) for hit in _hits(documents, query, request, *_RECORDS_PER_PAGE))


def newest_traits(documents: Documents, query: JobQuery) -> Iterator[JobTraits]:
    """Implements `Store.newest_traits`."""
    sort = [*_NEWEST_FIRST, *dsl.sort_to_read(JobTraits._fields[2:-1])]
    request = {"sort": sort, "docvalue_fields": ["flags"], "stored_fields": "_none_"}
    with documents.client.checking_shape():
        for hit in _hits(documents, query, request, *_TRAITS_PER_PAGE):
            milliseconds, *values = dsl.values_read(hit.sort)
            yield JobTraits._make((milliseconds // 1000, *values, tuple(hit.fields["flags"] if hit.fields else ())))


def finished_jobs(documents: Documents, start: int, end: int) -> Iterator[FinishedJob]:
    """Implements `Store.finished_jobs`."""
    query = all_of(exists("outcome"), {"term": {"chargeable": True}}, time_range("@timestamp", gte=start, lt=end))
    request = {"size": _USAGE_PER_PAGE, "query": query, "sort": _JOB_SORT, "stored_fields": "_none_"}
    runs_target = documents.indices.complete_target("runs")

    def runs_of(ids: Sequence[str]) -> list[Document]:
        search = request | {"query": {"terms": {"job": ids}}, "sort": _RUN_SORT, "docvalue_fields": ["hosts"]}
        return list(chain.from_iterable(documents.pages(runs_target, search)))

    with documents.client.checking_shape():
        for page in documents.pages(documents.indices.complete_target("jobs"), request):
            jobs = [dsl.values_read(hit.sort) for hit in page]
            runs = defaultdict(list)
            for hit in in_accepted_parts([job[0] for job in jobs], runs_of, _JOBS_AT_ONCE):
                job_id, number, started, latest, *usage, _ = dsl.values_read(hit.sort)
                nodes = len(hit.fields["hosts"]) if hit.fields else 0
                runs[job_id].append(
                    RunUsage._make((number, started and started // 1000, latest // 1000, *usage, nodes))
                )
            for *job, ended in jobs:
                yield FinishedJob._make((*job, ended // 1000, sorted(runs[job[0]], key=_number)))


def _hits(documents: Documents, query: JobQuery, request: Json, first_size: int, max_size: int) -> Iterator[Document]:
    clauses = [exists("id"), *(dsl.clause_of("jobs", each) for each in query.conditions()), *_after(query)]
    target = documents.indices.complete_target("jobs")

    def hits(*more: Json) -> Iterator[Document]:
        search = request | {"size": first_size, "query": all_of(*clauses, *more)}
        return chain.from_iterable(documents.pages(target, search, max_size))

    if not query.hosts:
        return hits()
    # Only runs know their hosts, and a server cannot join.
    runs = documents.indices.complete_target("runs")
    ids = (job for (job,), _ in documents.groups(runs, {"terms": {"hosts": query.hosts}}, ["job"], _IDS_AT_ONCE))
    parts = [hits({"terms": {"id": batch}}) for batch in batched(ids, _IDS_AT_ONCE)]
    return heapq.merge(*parts, key=lambda hit: (hit.sort or [])[:2], reverse=True)


def _after(query: JobQuery) -> list[Json]:
    if query.after is None:
        return []
    time, job_id = query.after
    has_lower_id = {"range": {"id": {"lt": job_id}}}
    if not time:
        return [none_of(exists("submit_time")), has_lower_id]
    is_older = none_of(time_range("submit_time", gte=time))
    return [any_of(is_older, all_of(time_range("submit_time", gte=time, lte=time), has_lower_id))]
