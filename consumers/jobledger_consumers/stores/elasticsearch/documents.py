"""Gets, writes and searches documents in batches, and checks that each response is complete."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct, field

from jobledger_consumers.stores.elasticsearch import client
from jobledger_consumers.stores.elasticsearch.client import (
    SHARD_SECONDS,
    ResponseLimitError,
    TooLargeError,
    with_retries,
)
from jobledger_consumers.stores.elasticsearch.dsl import Json
from jobledger_consumers.stores.elasticsearch.indices import Indices
from jobledger_runtime.http_client import Response

_BULK_BYTES = 5 * 1024 * 1024


class Document(Struct, kw_only=True):
    """A document as a get or a search gives it. Its `source` is empty if it does not exist."""

    index: str = field(name="_index")
    id: str = field(name="_id", default="")
    seq_no: int = field(name="_seq_no", default=0)
    term: int = field(name="_primary_term", default=0)
    version: int = field(name="_version", default=0)
    found: bool | None = None
    source: Raw = field(name="_source", default=Raw())
    error: dict[str, Any] | None = None
    sort: list[Any] | None = None
    fields: dict[str, list[Any]] | None = None


class JobRevision(NamedTuple):
    """What a `Revision` holds in this store."""

    seq_no: int
    term: int
    # The job's runs were written with this as their external version.
    version: int
    was_finished: int


class WriteResult(Struct):
    """What became of one action in a bulk request."""

    status: int
    error: dict[str, Any] | None = None
    seq_no: int = field(name="_seq_no", default=0)
    term: int = field(name="_primary_term", default=0)


class _Hits(Struct):
    """The documents that a search found."""

    hits: list[Document]


class _Shards(Struct):
    """How many shards a search reached."""

    total: int
    failed: int


class SearchResponse(Struct, kw_only=True):
    """The response to `_search`."""

    hits: _Hits
    shards: _Shards = field(name="_shards")
    timed_out: bool
    aggregations: dict[str, Any] = field(default_factory=dict)


class Documents:
    """Reads and writes the documents of one prefix. A batch that is too large for a proxy is sent in parts."""

    def __init__(self, indices: Indices, *, refreshes: bool = False) -> None:
        # Whether a search finds each write at once. That is slow, but takes only the right to write.
        self._refreshes = refreshes
        self.indices = indices
        self.client = indices.client
        self._bulk_bytes = _BULK_BYTES

    def get(self, addresses: Iterable[tuple[str, str]]) -> Iterator[Document]:
        """Yields the documents that exist, of these pairs of index and id. It notes which indices do not exist."""
        return (document for document in self.get_all(addresses) if document.source)

    def get_all(self, addresses: Iterable[tuple[str, str]]) -> Iterator[Document]:
        """Like `get`, but yields an empty document for each that does not exist."""
        for document in client.in_accepted_parts(list(addresses), self._mget_when_shards_ready):
            if document.error and document.error.get("type") == "index_not_found_exception":
                self.indices.missing.add(document.index)
            elif document.error:
                # The document may well exist; taking it for new would overwrite it.
                forbidden = document.error.get("type") == "security_exception"
                raise self.client.refusal(403 if forbidden else 503, document.error)
            yield document

    def write(self, actions: list[bytes], *, may_compress: bool = True) -> list[WriteResult]:
        """Returns what became of each action. One that is too large to be sent even alone has the status 413."""
        items: list[WriteResult] = []
        while len(items) < len(actions):
            batch = _batch(actions, len(items), self._bulk_bytes)
            try:
                items += self._write_batch(batch, may_compress=may_compress and len(batch) == 1)
            except ResponseLimitError:
                raise
            except TooLargeError:
                if len(batch) > 1:
                    self._bulk_bytes = min(self._bulk_bytes, sum(map(len, batch)) // 2)
                else:
                    action = batch[0].partition(b"\n")[0].decode()
                    reason = f"{len(batch[0]):,} bytes are too many for {action}"
                    items.append(WriteResult(client.TOO_LARGE, {"reason": reason}))
        return items

    def write_ignoring_conflicts(self, actions: list[bytes]) -> None:
        """Writes actions whose conflict means that the same document, or a later version, is there already."""
        for item in self.write(actions):
            self.succeeded(item)

    def succeeded(self, item: WriteResult) -> bool:
        """Returns False for a conflict. Any other failure raises."""
        if item.error and item.status != HTTPStatus.CONFLICT:
            raise self.client.refusal(item.status, item.error)
        return item.error is None

    def aggregate(self, kind: str, request: Json) -> dict[str, Any]:
        """Returns the results of a request's aggregations, or none if there is no index of that kind."""
        return self.search(self.indices.complete_target(kind), request | {"size": 0}).aggregations

    def groups(
        self, target: str, query: Json, fields: Sequence[str], page_size: int, aggregations: Json | None = None
    ) -> Iterator[tuple[tuple[Any, ...], Json]]:
        """Yields each combination of those fields' values among the matching documents, with its bucket."""
        names = [f"key{number}" for number in range(len(fields))]
        sources = [
            {name: {"terms": {"field": field, "missing_bucket": True}}}
            for name, field in zip(names, fields, strict=True)
        ]
        page: Json = {"sources": sources, "size": page_size}
        with self.client.checking_shape():
            while True:
                grouping = {"composite": page, "aggs": aggregations or {}}
                response = self.search(target, {"size": 0, "query": query, "aggs": {"groups": grouping}})
                found = response.aggregations.get("groups", {"buckets": []})
                for bucket in found["buckets"]:
                    yield tuple(bucket["key"][name] for name in names), bucket
                if len(found["buckets"]) < page_size:
                    return
                page = page | {"after": found["after_key"]}

    def source_of(self, document: Document, shape: Any = Json) -> Any:
        with self.client.checking_shape():
            return msgspec.json.decode(document.source, type=shape)

    def all_hits(self, kind: str, query: Json, page_size: int, key: str = "id") -> Iterator[Document]:
        """Yields every matching document of the kind, in the order of that unique field."""
        for page in self.pages(self.indices.complete_target(kind), {"size": page_size, "query": query, "sort": key}):
            yield from page

    def pages(self, target: str, request: Json, max_size: int = 0) -> Iterator[list[Document]]:
        """Yields the hits of a search that is sorted by a unique field.

        Pages grow from the request's size up to `max_size`, and get shorter if a response is too long.
        """
        while True:
            try:
                hits = self.search(target, request).hits.hits
            except ResponseLimitError:
                if request["size"] == 1:
                    raise
                request = request | {"size": max(request["size"] // 4, 1)}
                max_size = 0
                continue
            if hits:
                yield hits
            if len(hits) < request["size"]:
                return
            request = request | {"search_after": hits[-1].sort, "size": max(len(hits), min(4 * len(hits), max_size))}

    def search(self, target: str, request: Json) -> SearchResponse:
        """Searches those indices, and raises unless the response is complete."""
        return with_retries(partial(self._search_once, target, request | {"track_total_hits": False}))

    def _search_once(self, target: str, request: Json) -> SearchResponse:
        self.indices.require_readable()
        response = self._post(f"/{target}/_search?allow_partial_search_results=false", request)
        found: SearchResponse = self.client.read(response, SearchResponse)
        if found.timed_out or found.shards.failed:
            raise self.client.bad_response("a search gave only a part of its results")
        if found.shards.total and request.get("aggs", {}).keys() - found.aggregations.keys():
            raise self.client.bad_response("a search gave no totals")
        wants_source = request.get("_source", True) and "stored_fields" not in request
        if any((wants_source and not hit.source) or ("sort" in request and not hit.sort) for hit in found.hits.hits):
            raise self.client.bad_response("a search gave a document without its content")
        return found

    def _mget_when_shards_ready(self, addresses: Sequence[tuple[str, str]]) -> list[Document]:
        request = partial(with_retries, partial(self._mget, addresses))
        return client.when_shards_ready(request, lambda found: (each.error or {} for each in found), SHARD_SECONDS)

    def _mget(self, addresses: Sequence[tuple[str, str]]) -> list[Document]:
        self.indices.require_readable()
        wanted = [{"_index": index, "_id": document_id} for index, document_id in addresses]
        response = self.client.request("POST", "/_mget", {"docs": wanted})
        documents: list[Document] = self.client.read(response, list[Document], "docs")
        # A document is missing only if the server says so, and never because the response leaves it out.
        answered = [each.id for each in documents if each.source or each.error or each.found is False]
        if answered != [document_id for _, document_id in addresses]:
            cause = f"its {len(answered)} documents are not the {len(addresses)} that were asked for"
            raise self.client.bad_response(cause)
        return documents

    def _write_batch(self, actions: list[bytes], *, may_compress: bool) -> list[WriteResult]:
        """Sending a batch again is safe: what was written the first time conflicts, or is written the same."""
        return with_retries(partial(self._bulk, actions, may_compress=may_compress))

    def _bulk(self, actions: list[bytes], *, may_compress: bool) -> list[WriteResult]:
        self.indices.require_writable()
        target = "/_bulk?filter_path=items.*.status,items.*.error,items.*._seq_no,items.*._primary_term"
        target += "&refresh=true" if self._refreshes else ""
        response = self._post(target, b"".join(actions), client.NDJSON, may_compress=may_compress)
        entries = self.client.read(response, list[dict[str, WriteResult]], "items")
        items = [item for entry in entries for item in entry.values()]
        if len(items) != len(actions):
            raise self.client.bad_response(f"it told of {len(items)} writes, and {len(actions)} were sent")
        for item, action in zip(items, actions, strict=True):
            was_gone = item.status == HTTPStatus.NOT_FOUND and action.startswith(b'{"delete"')
            if not (item.error or 200 <= item.status < 300 or was_gone):
                raise self.client.bad_response(f"a write has the status {item.status}, and no reason")
        return items

    def _post(self, target: str, body: Any, media_type: str = client.JSON, *, may_compress: bool = True) -> Response:
        try:
            return self.client.request("POST", target, body, media_type)
        except TooLargeError as error:
            if not may_compress or isinstance(error, ResponseLimitError):
                raise
        return self.client.request("POST", target, client.compressed(body), media_type)


def _batch(actions: list[bytes], start: int, max_bytes: int) -> list[bytes]:
    """Returns the actions from `start` on that fit in that size, and at least one."""
    end = start + 1
    size = len(actions[start])
    while end < len(actions) and size + len(actions[end]) <= max_bytes:
        size += len(actions[end])
        end += 1
    return actions[start:end]
