"""Writing to an index that `prune` may be deleting, which it shows by a marker document in that index.

`prune` writes the marker, waits, and deletes the index if it holds nothing else. So a writer looks for a marker twice:

- Before a write, so as not to make the index again by writing, with no mapping.
- After it. If there is none, and the write is still there, then any later `prune` will count the write.

A marker expires, because `prune` may be killed. Each writer times that from when it first saw the marker, so that no
two hosts' clocks need agree.
"""

import logging
import time
from collections.abc import Collection, Iterable

import msgspec
from msgspec import Struct, field

from jobledger_consumers.stores.elasticsearch.client import SearchClient
from jobledger_consumers.stores.elasticsearch.documents import Document, Documents, Written
from jobledger_consumers.stores.elasticsearch.indices import Indices
from jobledger_runtime.errors import UnavailableError

_log = logging.getLogger(__name__)

MARKER_ID = "jobledger-prune"
NOT_A_MARKER = {"bool": {"must_not": {"ids": {"values": [MARKER_ID]}}}}
# Less than the 30 s after which `ingest` gives up.
EXPIRY_SECONDS = 20
_POLL_SECONDS = 0.2
_ATTEMPTS = 3


class _Target(Struct):
    index: str = field(name="_index")
    id: str = field(name="_id")


class Markers:
    def __init__(self, documents: Documents) -> None:
        self._documents = documents
        # By a marker's content, which is the same in all the indices that one `prune` marks together.
        self._first_seen: dict[bytes, float] = {}

    def place(self, indices: Iterable[str], token: str) -> list[Written]:
        """What became of each marker. None replaces another `prune`'s."""
        actions = (({"create": _Target(index, MARKER_ID)}, {"prune": token}) for index in indices)
        return self._documents.write(list(map(msgspec.json.Encoder().encode_lines, actions)))

    def remove(self, markers: Iterable[Document]) -> None:
        """Each, unless it is gone or has been replaced."""
        targets = (
            {"_index": each.index, "_id": MARKER_ID, "if_seq_no": each.seq_no, "if_primary_term": each.term}
            for each in markers
        )
        for item in self._documents.write([msgspec.json.encode({"delete": each}) + b"\n" for each in targets]):
            if not item.is_not_found:
                self._documents.succeeded(item)

    def wait_until_gone(self, indices: Collection[str]) -> None:
        """Returns once none of those indices has a marker. It removes those that expire."""
        while markers := list(self._documents.get((index, MARKER_ID) for index in indices)):
            self.remove(filter(self._has_expired, markers))
            time.sleep(_POLL_SECONDS)

    def _has_expired(self, marker: Document) -> bool:
        content, now = bytes(marker.source), time.monotonic()
        if content not in self._first_seen:
            _log.warning("Waiting up to %d s for a `jobledger prune` that has marked %s", EXPIRY_SECONDS, marker.index)
        return now - self._first_seen.setdefault(content, now) >= EXPIRY_SECONDS


class GuardedDocuments(Documents):
    """Documents whose writes wait for a `prune` that is deleting their index, and are never deleted with it."""

    def __init__(self, client: SearchClient, indices: Indices) -> None:
        super().__init__(client, indices)
        self.markers = Markers(Documents(client, indices))

    def _write_batch(self, actions: list[bytes], *, may_compress: bool) -> list[Written]:
        heads = [_head_of(action) for action in actions]
        kinds = self._indices.of_past_months({target.index for _, target in heads})
        for _ in range(_ATTEMPTS):
            self.markers.wait_until_gone(kinds)
            for index, kind in kinds.items():
                self._indices.ensure(kind, index)
            items = super()._write_batch(actions, may_compress=may_compress)
            # One for each index. A `create` that conflicts may have met its own earlier attempt.
            written = {
                target.index: Document(target.index, target.id, item.seq_no)
                for (verb, target), item in zip(heads, items, strict=True)
                if target.index in kinds and verb != "delete"
                if not item.error or (verb == "create" and item.is_conflict)
            }
            if self._are_kept(written.values()):
                return items
        raise UnavailableError(f"What is written to {', '.join(written)} keeps being pruned", "Try again after that.")

    def _are_kept(self, written: Collection[Document]) -> bool:
        found = list(self.get_all((each.index, name) for each in written for name in (MARKER_ID, each.id)))
        # A lower number is of a new index of the same name, in which another writer has put that document.
        return all(
            marker.found is False and stored.source and stored.seq_no >= each.seq_no
            for each, marker, stored in zip(written, found[::2], found[1::2], strict=True)
        )


def _head_of(action: bytes) -> tuple[str, _Target]:
    return msgspec.json.decode(action[: action.index(b"\n")], type=dict[str, _Target]).popitem()
