"""Documents by the batch: getting, writing and listing them, and telling the server's refusals apart."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Raw, Struct, field

from jobledger_consumers.stores.elasticsearch.client import NDJSON, SearchClient
from jobledger_consumers.stores.elasticsearch.indices import Indices
from jobledger_runtime.errors import JobledgerError

_BULK_BYTES = 5 * 1024 * 1024
_PAGE = 500
_CONFLICT = 409
# Other 400s, such as a closed index or the shard limit, are for the operator to mend.
_BAD_DOCUMENT = ("document_parsing_exception", "mapper_parsing_exception")


class Document(Struct):
    index: str = field(name="_index")
    id: str = field(name="_id", default="")
    seq_no: int = field(name="_seq_no", default=0)
    term: int = field(name="_primary_term", default=0)
    version: int = field(name="_version", default=0)
    source: Raw = field(name="_source", default=Raw())
    error: dict[str, Any] | None = None
    sort: list[Any] | None = None


class Written(Struct):
    status: int
    error: dict[str, Any] | None = None

    @property
    def is_bad_document(self) -> bool:
        return self.error is not None and self.error.get("type") in _BAD_DOCUMENT


class _GetAnswer(Struct):
    docs: list[Document]


class _BulkAnswer(Struct):
    items: list[dict[str, Written]]


class _Hits(Struct):
    hits: list[Document]


class SearchAnswer(Struct):
    hits: _Hits
    aggregations: dict[str, Any] = field(default_factory=dict)


class Documents:
    def __init__(self, client: SearchClient, indices: Indices) -> None:
        self._client = client
        self._indices = indices

    def get(self, places: Iterable[tuple[str, str]]) -> Iterator[Document]:
        """Those that exist, of these indices and ids. It also notes which indices do not."""
        wanted = [{"_index": index, "_id": document_id} for index, document_id in places]
        if not wanted:
            return
        self._indices.format.require_known()
        for document in self._client.read(self._client.ask("POST", "/_mget", {"docs": wanted}), _GetAnswer).docs:
            if document.source:
                yield document
            elif document.error and document.error.get("type") == "index_not_found_exception":
                self._indices.note_missing(document.index)
            elif document.error:
                # The document may well exist; taking it for new would overwrite it.
                forbidden = document.error.get("type") == "security_exception"
                raise self._client.refusal(403 if forbidden else 503, document.error)

    def write(self, actions: list[bytes]) -> list[Written]:
        items: list[Written] = []
        for body in _bodies(actions):
            self._indices.format.require_known(to_write=True)
            answer = self._client.ask("POST", "/_bulk?filter_path=items.*.status,items.*.error", body, NDJSON)
            items += (item for entry in self._client.read(answer, _BulkAnswer).items for item in entry.values())
        return items

    def write_unless_there(self, actions: list[bytes]) -> None:
        """For actions whose conflict means that the same document, or a later version, is there already."""
        for item in self.write(actions):
            self.succeeded(item)

    def succeeded(self, item: Written) -> bool:
        """False for a conflict. Any other failure raises."""
        if item.error and item.status != _CONFLICT:
            raise self._client.refusal(item.status, item.error)
        return item.error is None

    def search(self, kind: str, request: dict[str, Any]) -> list[Document]:
        return self._searched(kind, request).hits.hits

    def aggregated(self, kind: str, request: dict[str, Any]) -> dict[str, Any]:
        """Empty if there is no index of that kind."""
        self.require_open(kind)
        return self._searched(kind, request | {"size": 0}).aggregations

    def having(self, kind: str, key: str) -> Iterator[Document]:
        """Every document of the kind that has that unique field, in its order."""
        return self.all_found(kind, {"size": _PAGE, "query": {"exists": {"field": key}}, "sort": key})

    def all_found(self, kind: str, request: dict[str, Any]) -> Iterator[Document]:
        """Every page of a search that is sorted by a unique field."""
        self.require_open(kind)
        hits = self.search(kind, request)
        yield from hits
        while len(hits) == request["size"]:
            hits = self.search(kind, request | {"search_after": hits[-1].sort})
            yield from hits

    def require_open(self, kind: str) -> None:
        """A search passes over a closed index without a word."""
        if closed := [index for index, is_open in self._indices.existing(kind).items() if not is_open]:
            raise JobledgerError(f"The index {closed[0]} is closed, so records would be missing", "Open it.")

    def _searched(self, kind: str, request: dict[str, Any]) -> SearchAnswer:
        self._indices.format.require_known()
        target = f"/{self._indices.searched(kind)}/_search?allow_partial_search_results=false"
        answer = self._client.ask("POST", target, request | {"track_total_hits": False})
        found: SearchAnswer = self._client.read(answer, SearchAnswer)
        return found


def _bodies(actions: list[bytes]) -> Iterator[bytes]:
    start = size = 0
    for end, action in enumerate(actions, 1):
        size += len(action)
        if size >= _BULK_BYTES or end == len(actions):
            yield b"".join(actions[start:end])
            start, size = end, 0
