"""Builds the clauses of queries, and the actions of bulk requests."""

from collections.abc import Iterable
from typing import Any

import msgspec

from jobledger_consumers.stores.fields import Kind, kinds_in
from jobledger_consumers.stores.protocols import CLASSES
from jobledger_consumers.stores.queries import AllOf, AnyOf, AtLeast, Condition, In, LessThan, StartsWith
from jobledger_schemas.records import JobRecord, RunRecord

Json = dict[str, Any]
# The sort value that stands for a missing number.
_NO_NUMBER = -(2**62)


def all_of(*queries: Json) -> Json:
    return {"bool": {"filter": queries}}


def any_of(*queries: Json) -> Json:
    # A server takes a `bool` with no clause to match everything.
    return {"bool": {"should": queries, "minimum_should_match": 1}} if queries else {"match_none": {}}


def none_of(*queries: Json) -> Json:
    return {"bool": {"must_not": queries}}


def exists(field: str) -> Json:
    return {"exists": {"field": field}}


def time_range(field: str, **limits: int) -> Json:
    """The limits are `gte`, `lte` or `lt`, in seconds since 1970."""
    return {"range": {field: {**limits, "format": "epoch_second"}}}


def clause_of(kind: str, condition: Condition) -> Json:
    """Translates a condition on that kind of record."""
    match condition:
        case AllOf(conditions):
            return all_of(*(clause_of(kind, each) for each in conditions))
        case AnyOf(conditions):
            return any_of(*(clause_of(kind, each) for each in conditions))
        case In(name, values):
            return {"terms": {name: values}}
        case StartsWith(name, prefix):
            return {"prefix": {name: prefix}}
        case AtLeast(name, limit):
            is_time = kinds_in(CLASSES[kind])[name] is Kind.TIME
            return time_range(name, gte=int(limit)) if is_time else {"range": {name: {"gte": limit}}}
        case LessThan(name, limit):
            return none_of(clause_of(kind, AtLeast(name, limit)))
        case _:
            return exists(condition.field) if condition.is_present else none_of(exists(condition.field))


def sort_to_read(names: Iterable[str], of: type[JobRecord | RunRecord] = JobRecord) -> list[Any]:
    """Sorts by those fields, since sort values come several times faster than a field in any other way."""
    return [name if kinds_in(of)[name] is Kind.TEXT else {name: {"missing": _NO_NUMBER}} for name in names]


def values_read(sort_values: list[Any] | None) -> list[Any]:
    """Returns the fields that `sort_to_read` asked for."""
    return [None if value == _NO_NUMBER else value for value in sort_values or ()]


def bulk_action(verb: str, target: Json, document: Any = None) -> bytes:
    """Encodes one action of a bulk request. A `delete` has no document."""
    lines = [{verb: target}] if document is None else [{verb: target}, document]
    return msgspec.json.Encoder().encode_lines(lines)


def at_version(index: str, document_id: str, version: int) -> Json:
    """Returns the target of an action that conflicts if the document has a later version."""
    return {"_index": index, "_id": document_id, "version": version, "version_type": "external_gte"}


def if_unchanged(index: str, document_id: str, seq_no: int, term: int) -> Json:
    """Returns the target of an action that conflicts if the document has been written since it was read."""
    return {"_index": index, "_id": document_id, "if_seq_no": seq_no, "if_primary_term": term}
