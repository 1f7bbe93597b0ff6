"""Reads and writes the documents of closings and prunes.

A long list is stored first, in parts that are named by their content. The numbered document that names the parts comes
last, so a command that is killed, or that loses a race, leaves only parts that nothing reads.
"""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from jobledger_consumers.stores.protocols import Store
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.versions import require_known_format, version_of_json

BILLING_VERSION = 1
_PART_BYTES = 300_000

_Shape = TypeVar("_Shape")


class _Part(Struct):
    """Some of the items of a list."""

    version: int
    items: Raw


class DamagedDocumentError(JobledgerError):
    """A billing document cannot be read. To go on without it would make a wrong bill."""

    def __init__(self, store: Store, document_id: str, fault: str) -> None:
        super().__init__(f"The billing document {document_id} in {store} is {fault}", "Restore a backup.")


def numbered(store: Store, kind: str, shape: type[_Shape]) -> list[_Shape]:
    """Returns the documents `kind/1`, `kind/2` and so on."""
    documents: list[_Shape] = []
    while (body := store.document(document_id := f"{kind}/{len(documents) + 1}")) is not None:
        documents.append(_decoded(store, document_id, body, shape))
    return documents


def add_numbered(store: Store, kind: str, number: int, document: Struct) -> bool:
    """Stores the document, unless another process has taken that number. Returns whether it did."""
    return store.add_document(f"{kind}/{number}", msgspec.json.encode(document))


def write_parts(store: Store, items: Iterable[object]) -> list[str]:
    """Stores the items, and returns the ids of their parts."""
    ids = []
    for chunk in _chunks(items):
        body = msgspec.json.encode(_Part(BILLING_VERSION, Raw(msgspec.json.encode(chunk))))
        ids.append(id_of_part(body))
        store.add_document(ids[-1], body)
    return ids


def read_parts(store: Store, ids: Iterable[str], shape: type[_Shape]) -> Iterator[_Shape]:
    """Yields the items of these parts. Raises DamagedDocumentError unless each part is as it was written."""
    list_of: Any = list
    for part_id in ids:
        part = _decoded(store, part_id, stored_part(store, part_id), _Part)
        yield from msgspec.json.decode(part.items, type=list_of[shape])


def stored_part(store: Store, part_id: str) -> bytes:
    body = store.document(part_id)
    if body is None or id_of_part(body) != part_id:
        raise DamagedDocumentError(store, part_id, "missing" if body is None else "damaged")
    return body


def _decoded(store: Store, document_id: str, body: bytes, shape: type[_Shape]) -> _Shape:
    try:
        require_known_format(f"The billing document {document_id}", version_of_json(body), BILLING_VERSION)
        return msgspec.json.decode(body, type=shape)
    except msgspec.DecodeError as error:
        raise DamagedDocumentError(store, document_id, f"damaged ({error})") from None


def _chunks(items: Iterable[object]) -> Iterator[list[Raw]]:
    chunk: list[Raw] = []
    size = 0
    for item in items:
        chunk.append(Raw(msgspec.json.encode(item)))
        size += len(chunk[-1])
        if size >= _PART_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def id_of_part(body: bytes) -> str:
    return f"part/{sha256(body).hexdigest()[:32]}"
