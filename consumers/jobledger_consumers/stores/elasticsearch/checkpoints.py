"""A consumer's checkpoints, kept beside the records that they describe."""

import msgspec
from msgspec import Struct

from jobledger_consumers.stores.elasticsearch.client import SearchClient
from jobledger_consumers.stores.elasticsearch.documents import Documents
from jobledger_consumers.stores.elasticsearch.indices import CHECKPOINTS, Indices


class _Saved(Struct):
    checkpoint: str


class Checkpoint:
    """A SavedState, for text, in one document."""

    def __init__(self, client: SearchClient, indices: Indices, documents: Documents, source: str) -> None:
        self._client = client
        self._indices = indices
        self._documents = documents
        self._index, self._source = indices.only(CHECKPOINTS), source

    def __str__(self) -> str:
        return f"the index {self._index}"

    def load(self) -> bytes | None:
        with self._client.checking_shape():
            for document in self._documents.get([(self._index, self._source)]):
                return msgspec.json.decode(document.source, type=_Saved).checkpoint.encode()
        return None

    def save(self, value: bytes) -> None:
        self._indices.ensure(CHECKPOINTS, self._index)
        lines = {"index": {"_index": self._index, "_id": self._source}}, _Saved(value.decode())
        self._documents.write_unless_there([msgspec.json.Encoder().encode_lines(lines)])
