"""Runs a report's queries as aggregations. All of one group's figures come from one search, so they agree."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise

from jobledger_consumers.stores import queries
from jobledger_consumers.stores.elasticsearch.documents import Documents
from jobledger_consumers.stores.elasticsearch.dsl import Json, all_of, any_of, clause_of, exists, none_of, time_range
from jobledger_consumers.stores.queries import (
    IS_IN_QUEUE,
    AggregateQuery,
    Bucket,
    Condition,
    Figures,
    In,
    Key,
    LessThan,
    Present,
    Split,
    rate_of,
)
from jobledger_schemas.records import RunRecord

# Under the servers' limit of 65,535 in one response.
_MAX_BUCKETS = 50_000
_MAX_GROUPS = 10_000
_RUNS_PER_PAGE = 1000
_ENDED = exists("ended")
_RUNNING = none_of(_ENDED)


def totals(documents: Documents, query: AggregateQuery) -> list[Bucket]:
    """Implements `Store.totals`."""
    period = time_range(query.time_field, gte=query.edges[0], lt=query.edges[-1])
    groups = _groups(documents, query, period, {"steps": _by_step(query)})
    return [step for key, group in groups for step in _steps_in(key, group["steps"], query)]


def split_totals(documents: Documents, query: AggregateQuery, present: Present) -> Split:
    """Implements `Store.split_totals`."""
    edges = query.edges
    now = present.time
    live_runs = all_of(_RUNNING, {"terms": {"scheduler": list(present.schedulers)}})
    moments = [_in_progress_at(edge, live_runs if edge <= now else None) for edge in edges]
    moments.append(all_of(live_runs, time_range("start_time", lt=now)))
    aggregations = {
        "ended": {"filter": _ENDED, "aggs": {"steps": _by_step(query)}},
        # The outer filter spares most runs the test against each edge.
        "crossing": {
            "filter": any_of(*moments),
            "aggs": {"moments": {"filters": {"filters": moments}, "aggs": _rate_aggregations(query.sums)}},
        },
    }
    overlaps_period = all_of(
        any_of(time_range("@timestamp", gte=edges[0]), _RUNNING), none_of(time_range("start_time", gte=edges[-1]))
    )
    split = Split([], [])
    parts = [all_of(overlaps_period, each) for each in _halves(query, present)]
    with ThreadPoolExecutor(len(parts)) as threads:
        groups = list(threads.map(lambda part: list(_groups(documents, query, part, aggregations)), parts))
    for key, group in chain.from_iterable(groups):
        split.steps.extend(_steps_in(key, group["ended"]["steps"], query))
        for number, bucket in enumerate(group["crossing"]["moments"]["buckets"]):
            if bucket["doc_count"]:
                edge = number if number < len(edges) else None
                sums = _sums_before(now if edge is None else edges[edge], bucket, query.sums)
                split.under_way.append(queries.UnderWay(key, edge, sums))
    return split


def runs_where(documents: Documents, where: Sequence[Condition], since: int) -> Iterator[RunRecord]:
    """Implements `Store.runs_where`."""
    query = all_of(any_of(time_range("@timestamp", gte=since), _RUNNING), *(clause_of("runs", each) for each in where))
    return (documents.source_of(hit, RunRecord) for hit in documents.all_hits("runs", query, _RUNS_PER_PAGE))


def first_time(documents: Documents, where: Sequence[Condition]) -> int | None:
    """Implements `Store.first_time`."""

    def first(kind: str, field: str) -> float | None:
        # Without a query, a server reads the answer from its index alone.
        query = {"query": all_of(*(clause_of(kind, each) for each in where))} if where else {}
        found = documents.aggregate(kind, query | {"aggs": {"first": {"min": {"field": field}}}})
        milliseconds: float | None = found.get("first", {}).get("value")
        return milliseconds

    times = first("runs", "start_time"), first("runs", "@timestamp"), first("jobs", "@timestamp")
    return min((int(time // 1000) for time in times if time is not None), default=None)


def last_time(documents: Documents, scheduler: str, until: int) -> int | None:
    """Implements `Store.last_time`."""

    def last(kind: str, field: str, *where: Condition) -> float | None:
        conditions = In("scheduler", (scheduler,)), LessThan(field, until + 1), *where
        query = all_of(*(clause_of(kind, each) for each in conditions))
        found = documents.aggregate(kind, {"query": query, "aggs": {"last": {"max": {"field": field}}}})
        milliseconds: float | None = found.get("last", {}).get("value")
        return milliseconds

    times = last("runs", "@timestamp"), last("runs", "last_seen_time"), last("jobs", "@timestamp", IS_IN_QUEUE)
    return max((int(time // 1000) for time in times if time is not None), default=None)


def _halves(query: AggregateQuery, present: Present) -> list[Json]:
    """Divides the groups of a statement between two searches, since a server gives one search one core for a shard."""
    if "scheduler" not in query.by or len(present.schedulers) < 2:
        return [all_of()]
    half = {"terms": {"scheduler": sorted(present.schedulers)[::2]}}
    return [half, none_of(half)]


def _groups(
    documents: Documents, query: AggregateQuery, period: Json, aggregations: Json
) -> Iterator[tuple[Key, Json]]:
    matching = all_of(period, *(clause_of(query.kind, condition) for condition in query.where))
    if not query.by:
        if ungrouped := documents.aggregate(query.kind, {"query": matching, "aggs": aggregations}):
            yield (), ungrouped
        return
    page_size = min(_MAX_BUCKETS // (len(aggregations) * (len(query.edges) + 2)), _MAX_GROUPS)
    target = documents.indices.complete_target(query.kind)
    yield from documents.groups(target, matching, query.by, page_size, aggregations)


def _by_step(query: AggregateQuery) -> Json:
    ranges = [{"from": 1000 * start, "to": 1000 * end} for start, end in pairwise(query.edges)]
    # Not `sum`, which says 0 where there is no value.
    figures = {name: {"stats": {"field": name}} for name in (*query.sums, *query.peaks)}
    return {"range": {"field": query.time_field, "ranges": ranges}, "aggs": figures}


def _steps_in(key: Key, steps: Json, query: AggregateQuery) -> Iterator[Bucket]:
    for number, bucket in enumerate(steps["buckets"]):
        if bucket["doc_count"]:
            sums = _figures(bucket, query.sums, "sum")
            peaks = _figures(bucket, query.peaks, "max")
            yield Bucket(key, number, bucket["doc_count"], sums, peaks)


def _figures(bucket: Json, names: Sequence[str], statistic: str) -> Figures:
    return {name: bucket[name][statistic] for name in names if bucket[name]["count"]}


def _rate_aggregations(names: Sequence[str]) -> Json:
    """Returns the aggregations that `_sums_before` reads."""
    aggregations: Json = {}
    for name in names:
        aggregations[name] = {"stats": {"field": rate_of(name) or name}}
        if rate := rate_of(name):
            mean_start = {"value": {"field": "start_time"}, "weight": {"field": rate}}
            aggregations[f"{name}_since"] = {"weighted_avg": mean_start}
    return aggregations


def _sums_before(moment: int, bucket: Json, names: Sequence[str]) -> Figures:
    """The sum of each rate times its run's age is the total rate times the age of their weighted mean start."""
    sums = _figures(bucket, names, "sum")
    for name, total in sums.items():
        if total and rate_of(name):
            sums[name] = total * (moment - bucket[f"{name}_since"]["value"] / 1000)
    return sums


def _in_progress_at(edge: int, live_runs: Json | None) -> Json:
    reaches = time_range("@timestamp", gte=edge)
    return all_of(time_range("start_time", lt=edge), any_of(reaches, live_runs) if live_runs else reaches)
