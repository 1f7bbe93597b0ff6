"""Builds the clauses of queries, and the actions of bulk requests."""

from typing import Any

import msgspec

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
