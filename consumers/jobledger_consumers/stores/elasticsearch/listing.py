"""Lists jobs newest first."""

import heapq
from collections.abc import Iterator
from itertools import chain
from typing import Any

from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.elasticsearch import dsl
from jobledger_consumers.stores.elasticsearch.documents import Document, Documents
from jobledger_consumers.stores.elasticsearch.dsl import Json, all_of, any_of, exists, none_of, time_range
from jobledger_consumers.stores.queries import JobQuery, JobTraits
from jobledger_schemas.records import JobRecord

_NEWEST_FIRST: list[Any] = [{"submit_time": {"order": "desc", "missing": 0}}, {"id": "desc"}]
# Most callers stop early, so pages begin small and grow.
_RECORDS_PER_PAGE = (64, 500)
_TRAITS_PER_PAGE = (500, 10_000)
_IDS_AT_ONCE = 5000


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
