"""A report's questions, as aggregations. All of one group's figures come from one search, so they agree."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from jobledger_consumers.stores.elasticsearch.documents import Document, Documents
from jobledger_consumers.stores.fields import Kind, kinds_in
from jobledger_consumers.stores.protocols import CLASSES
from jobledger_consumers.stores.queries import (
    AggregateQuery,
    Bucket,
    Condition,
    Figures,
    In,
    Key,
    LessThan,
    Present,
    Split,
    UnderWay,
    rate_of,
)

Json = dict[str, Any]

# Under the servers' limit of 65,535 in one answer.
_MAX_BUCKETS = 50_000
_MAX_GROUPS = 10_000
_RUNS_IN_A_PAGE = 1000
_ENDED: Json = {"exists": {"field": "ended"}}
_RUNNING: Json = {"bool": {"must_not": _ENDED}}


def totals(documents: Documents, question: AggregateQuery) -> list[Bucket]:
    period = _span(question.time_field, gte=question.edges[0], lt=question.edges[-1])
    groups = _groups(documents, question, period, {"steps": _by_step(question)})
    return [step for key, group in groups for step in _steps_in(key, group["steps"], question)]


def split_totals(documents: Documents, question: AggregateQuery, present: Present) -> Split:
    edges, now = question.edges, present.time
    going = _all(_RUNNING, {"terms": {"scheduler": list(present.schedulers)}})
    moments = [_under_way_at(edge, going if edge <= now else None) for edge in edges]
    moments.append(_all(going, _span("start_time", lt=now)))
    parts = {
        "ended": {"filter": _ENDED, "aggs": {"steps": _by_step(question)}},
        # The outer filter spares most runs the look at each edge.
        "crossing": {
            "filter": _any(*moments),
            "aggs": {"moments": {"filters": {"filters": moments}, "aggs": _so_far(question.sums)}},
        },
    }
    in_time = _none(_span("start_time", gte=edges[-1]))
    split = Split([], [])
    for key, group in _groups(
        documents, question, _all(_any(_span("@timestamp", gte=edges[0]), _RUNNING), in_time), parts
    ):
        split.steps.extend(_steps_in(key, group["ended"]["steps"], question))
        for number, bucket in enumerate(group["crossing"]["moments"]["buckets"]):
            if bucket["doc_count"]:
                edge = number if number < len(edges) else None
                sums = _parts_before(now if edge is None else edges[edge], bucket, question.sums)
                split.under_way.append(UnderWay(key, edge, sums))
    return split


def runs_where(documents: Documents, where: Sequence[Condition], since: int) -> Iterator[Document]:
    query = _all(_any(_span("@timestamp", gte=since), _RUNNING), *(_condition("runs", each) for each in where))
    return documents.all_found("runs", {"size": _RUNS_IN_A_PAGE, "query": query, "sort": "id"})


def first_time(documents: Documents) -> int | None:
    times = (
        documents.aggregated(kind, {"aggs": {"first": {"min": {"field": field}}}}).get("first", {}).get("value")
        for kind, field in (("runs", "start_time"), ("runs", "@timestamp"), ("jobs", "@timestamp"))
    )
    return min((int(time // 1000) for time in times if time is not None), default=None)


def _groups(documents: Documents, question: AggregateQuery, period: Json, parts: Json) -> Iterator[tuple[Key, Json]]:
    query = _all(period, *(_condition(question.kind, condition) for condition in question.where))
    if not question.by:
        if whole := documents.aggregated(question.kind, {"query": query, "aggs": parts}):
            yield (), whole
        return
    sources = [
        {f"key{index}": {"terms": {"field": name, "missing_bucket": True}}} for index, name in enumerate(question.by)
    ]
    size = min(_MAX_BUCKETS // (len(parts) * (len(question.edges) + 2)), _MAX_GROUPS)
    page: Json = {"sources": sources, "size": size}
    while True:
        request = {"query": query, "aggs": {"groups": {"composite": page, "aggs": parts}}}
        found = documents.aggregated(question.kind, request).get("groups", {"buckets": []})
        for group in found["buckets"]:
            yield tuple(group["key"][f"key{index}"] for index in range(len(sources))), group
        if len(found["buckets"]) < size:
            return
        page = page | {"after": found["after_key"]}


def _by_step(question: AggregateQuery) -> Json:
    ranges = [{"from": 1000 * start, "to": 1000 * end} for start, end in pairwise(question.edges)]
    # Not `sum`, which says 0 where there is no value.
    figures = {name: {"stats": {"field": name}} for name in (*question.sums, *question.peaks)}
    return {"range": {"field": question.time_field, "ranges": ranges}, "aggs": figures}


def _steps_in(key: Key, steps: Json, question: AggregateQuery) -> Iterator[Bucket]:
    for number, bucket in enumerate(steps["buckets"]):
        if bucket["doc_count"]:
            sums, peaks = (
                {name: bucket[name][statistic] for name in names if bucket[name]["count"]}
                for names, statistic in ((question.sums, "sum"), (question.peaks, "max"))
            )
            yield Bucket(key, number, bucket["doc_count"], sums, peaks)


def _so_far(names: Sequence[str]) -> Json:
    parts: Json = {}
    for name in names:
        parts[name] = {"stats": {"field": rate_of(name) or name}}
        if rate := rate_of(name):
            parts[f"{name}_since"] = {"weighted_avg": {"value": {"field": "start_time"}, "weight": {"field": rate}}}
    return parts


def _parts_before(moment: int, bucket: Json, names: Sequence[str]) -> Figures:
    """The sum of each rate times its run's age is the total rate times the age of their weighted mean start."""
    sums = {name: bucket[name]["sum"] for name in names if bucket[name]["count"]}
    for name, total in sums.items():
        if total and rate_of(name):
            sums[name] = total * (moment - bucket[f"{name}_since"]["value"] / 1000)
    return sums


def _under_way_at(edge: int, going: Json | None) -> Json:
    reaches = _span("@timestamp", gte=edge)
    return _all(_span("start_time", lt=edge), _any(reaches, going) if going else reaches)


def _condition(kind: str, condition: Condition) -> Json:
    match condition:
        case In(name, values):
            return {"terms": {name: values}}
        case LessThan(name, limit):
            is_time = kinds_in(CLASSES[kind])[name] is Kind.TIME
            return _none(_span(name, gte=int(limit)) if is_time else {"range": {name: {"gte": limit}}})
        case _:
            exists = {"exists": {"field": condition.field}}
            return exists if condition.is_present else _none(exists)


def _span(field: str, **limits: int) -> Json:
    return {"range": {field: {**limits, "format": "epoch_second"}}}


def _all(*queries: Json) -> Json:
    return {"bool": {"filter": queries}}


def _any(*queries: Json) -> Json:
    return {"bool": {"should": queries, "minimum_should_match": 1}}


def _none(query: Json) -> Json:
    return {"bool": {"must_not": query}}
