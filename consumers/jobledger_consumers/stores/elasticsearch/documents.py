"""Documents by the batch: getting, writing and listing them, and telling the server's refusals apart."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from msgspec import Raw, Struct, field

from jobledger_consumers.stores.elasticsearch.client import (
    JSON,
    NDJSON,
    SHARD_NOT_READY,
    TOO_LARGE,
    AnswerLimitError,
    SearchClient,
    TooLargeError,
    compressed,
    in_parts,
    retried,
)
from jobledger_consumers.stores.elasticsearch.indices import Indices
from jobledger_runtime.http_client import Response

_BULK_BYTES = 5 * 1024 * 1024
_PAGE = 500
# An index lacks its shards for a moment while it is being made or deleted.
_SHARD_SECONDS = 5
_NOT_FOUND, _CONFLICT = 404, 409
# Other 400s, such as a closed index or the shard limit, are for the operator to mend.
_BAD_DOCUMENT = ("document_parsing_exception", "mapper_parsing_exception")


class Document(Struct):
    index: str = field(name="_index")
    id: str = field(name="_id", default="")
    seq_no: int = field(name="_seq_no", default=0)
    term: int = field(name="_primary_term", default=0)
    version: int = field(name="_version", default=0)
    found: bool | None = None
    source: Raw = field(name="_source", default=Raw())
    error: dict[str, Any] | None = None
    sort: list[Any] | None = None


class Written(Struct):
    status: int
    error: dict[str, Any] | None = None
    seq_no: int = field(name="_seq_no", default=0)
    term: int = field(name="_primary_term", default=0)

    @property
    def is_conflict(self) -> bool:
        return self.status == _CONFLICT

    @property
    def is_not_found(self) -> bool:
        return self.status == _NOT_FOUND

    @property
    def is_bad_document(self) -> bool:
        return self.error is not None and self.error.get("type") in _BAD_DOCUMENT

    @property
    def is_too_large(self) -> bool:
        return self.status == TOO_LARGE


class _GetAnswer(Struct):
    docs: list[Document]


class _BulkAnswer(Struct):
    items: list[dict[str, Written]]


class _Hits(Struct):
    hits: list[Document]


class _Shards(Struct):
    total: int
    failed: int


class SearchAnswer(Struct):
    hits: _Hits
    shards: _Shards = field(name="_shards")
    timed_out: bool
    aggregations: dict[str, Any] = field(default_factory=dict)


class Documents:
    def __init__(self, client: SearchClient, indices: Indices) -> None:
        self._client = client
        self._indices = indices
        self._bulk_bytes = _BULK_BYTES

    def get(self, places: Iterable[tuple[str, str]]) -> Iterator[Document]:
        """Those that exist, of these indices and ids. It also notes which indices do not."""
        return (document for document in self.get_all(places) if document.source)

    def get_all(self, places: Iterable[tuple[str, str]]) -> Iterator[Document]:
        """Likewise, with an empty one in the place of each that does not exist."""
        for document in in_parts(list(places), self._got_once_ready):
            if document.error and document.error.get("type") == "index_not_found_exception":
                self._indices.note_missing(document.index)
            elif document.error:
                # The document may well exist; taking it for new would overwrite it.
                forbidden = document.error.get("type") == "security_exception"
                raise self._client.refusal(403 if forbidden else 503, document.error)
            yield document

    def write(self, actions: list[bytes], *, may_compress: bool = True) -> list[Written]:
        """What became of each action. One that is too large to be sent even alone has the status 413."""
        items: list[Written] = []
        while len(items) < len(actions):
            batch = _batch(actions, len(items), self._bulk_bytes)
            try:
                items += self._write_batch(batch, may_compress=may_compress and len(batch) == 1)
            except AnswerLimitError:
                raise
            except TooLargeError:
                if len(batch) > 1:
                    self._bulk_bytes = min(self._bulk_bytes, sum(map(len, batch)) // 2)
                else:
                    action = batch[0].partition(b"\n")[0].decode()
                    items.append(Written(TOO_LARGE, {"reason": f"{len(batch[0]):,} bytes are too many for {action}"}))
        return items

    def write_unless_there(self, actions: list[bytes]) -> None:
        """For actions whose conflict means that the same document, or a later version, is there already."""
        for item in self.write(actions):
            self.succeeded(item)

    def succeeded(self, item: Written) -> bool:
        """False for a conflict. Any other failure raises."""
        if item.error and not item.is_conflict:
            raise self._client.refusal(item.status, item.error)
        return item.error is None

    def search(self, kind: str, request: dict[str, Any]) -> list[Document]:
        return self.searched(self._indices.searched(kind), request).hits.hits

    def aggregated(self, kind: str, request: dict[str, Any]) -> dict[str, Any]:
        """Empty if there is no index of that kind."""
        return self.searched(self._indices.whole(kind), request | {"size": 0}).aggregations

    def having(self, kind: str, key: str) -> Iterator[Document]:
        """Every document of the kind that has that unique field, in its order."""
        return self.all_found(kind, {"size": _PAGE, "query": {"exists": {"field": key}}, "sort": key})

    def all_found(self, kind: str, request: dict[str, Any]) -> Iterator[Document]:
        """Every page of a search that is sorted by a unique field."""
        for page in self.pages(self._indices.whole(kind), request):
            yield from page

    def pages(self, target: str, request: dict[str, Any]) -> Iterator[list[Document]]:
        """Likewise, of those indices. The pages get shorter if an answer is too long."""
        while True:
            try:
                hits = self.searched(target, request).hits.hits
            except AnswerLimitError:
                if request["size"] == 1:
                    raise
                request = request | {"size": max(request["size"] // 4, 1)}
                continue
            if hits:
                yield hits
            if len(hits) < request["size"]:
                return
            request = request | {"search_after": hits[-1].sort}

    def searched(self, target: str, request: dict[str, Any]) -> SearchAnswer:
        """The whole answer to a search of those indices."""
        return retried(partial(self._search_once, target, request | {"track_total_hits": False}))

    def _search_once(self, target: str, request: dict[str, Any]) -> SearchAnswer:
        self._indices.require_readable()
        answer = self._post(f"/{target}/_search?allow_partial_search_results=false", request, JSON, may_compress=True)
        found: SearchAnswer = self._client.read(answer, SearchAnswer)
        if found.timed_out or found.shards.failed:
            raise self._client.wrong_answer("a search gave only a part of its results")
        if found.shards.total and request.get("aggs", {}).keys() - found.aggregations.keys():
            raise self._client.wrong_answer("a search gave no totals")
        wants_source = request.get("_source", True) and "stored_fields" not in request
        if any((wants_source and not hit.source) or ("sort" in request and not hit.sort) for hit in found.hits.hits):
            raise self._client.wrong_answer("a search gave a document without its content")
        return found

    def _got_once_ready(self, places: Sequence[tuple[str, str]]) -> list[Document]:
        deadline = time.monotonic() + _SHARD_SECONDS
        while True:
            documents = retried(partial(self._got, places))
            is_ready = not any(each.error and each.error.get("type") in SHARD_NOT_READY for each in documents)
            if is_ready or time.monotonic() > deadline:
                return documents
            time.sleep(0.1)

    def _got(self, places: Sequence[tuple[str, str]]) -> list[Document]:
        self._indices.require_readable()
        wanted = [{"_index": index, "_id": document_id} for index, document_id in places]
        documents: list[Document] = self._client.read(
            self._client.ask("POST", "/_mget", {"docs": wanted}), _GetAnswer
        ).docs
        # Only the server's own word may mean that there is no such document.
        told = [each.id for each in documents if each.source or each.error or each.found is False]
        if told != [document_id for _, document_id in places]:
            raise self._client.wrong_answer(f"its {len(told)} documents are not the {len(places)} that were asked for")
        return documents

    def _write_batch(self, actions: list[bytes], *, may_compress: bool) -> list[Written]:
        """Sending a batch again is safe: what was written the first time conflicts, or is written the same."""

        def write() -> list[Written]:
            self._indices.require_writable()
            target = "/_bulk?filter_path=items.*.status,items.*.error,items.*._seq_no,items.*._primary_term"
            answer = self._post(target, b"".join(actions), NDJSON, may_compress=may_compress)
            items = [item for entry in self._client.read(answer, _BulkAnswer).items for item in entry.values()]
            if len(items) != len(actions):
                raise self._client.wrong_answer(f"it told of {len(items)} writes, and {len(actions)} were sent")
            for item, action in zip(items, actions, strict=True):
                was_gone = item.is_not_found and action.startswith(b'{"delete"')
                if not (item.error or 200 <= item.status < 300 or was_gone):
                    raise self._client.wrong_answer(f"a write has the status {item.status}, and no reason")
            return items

        return retried(write)

    def _post(self, target: str, body: Any, media_type: str, *, may_compress: bool) -> Response:
        try:
            return self._client.ask("POST", target, body, media_type)
        except TooLargeError as error:
            if not may_compress or isinstance(error, AnswerLimitError):
                raise
        return self._client.ask("POST", target, compressed(body), media_type)


def _batch(actions: list[bytes], start: int, most_bytes: int) -> list[bytes]:
    """The actions from there on that fit in that size, and at least one."""
    end, size = start + 1, len(actions[start])
    while end < len(actions) and (size := size + len(actions[end])) <= most_bytes:
        end += 1
    return actions[start:end]
