"""Builds clauses of the search server's query language."""

from typing import Any

Json = dict[str, Any]


def all_of(*queries: Json) -> Json:
    return {"bool": {"filter": queries}}


def any_of(*queries: Json) -> Json:
    return {"bool": {"should": queries, "minimum_should_match": 1}}


def none_of(*queries: Json) -> Json:
    return {"bool": {"must_not": queries}}


def exists(field: str) -> Json:
    return {"exists": {"field": field}}


def time_range(field: str, **limits: int) -> Json:
    """The limits are `gte`, `lte` or `lt`, in seconds since 1970."""
    return {"range": {field: {**limits, "format": "epoch_second"}}}
