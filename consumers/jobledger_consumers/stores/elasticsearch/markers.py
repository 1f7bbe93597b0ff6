"""Lets `prune` delete empty indices while consumers write, without losing a write.

`prune` writes a marker document into an index, waits, and deletes the index if it holds nothing else.
A writer (GuardedDocuments) therefore checks for a marker twice:

- Before a write, so as not to create the index again by writing, with no mapping.
- After it. If there is none, and the write is still there, then any later `prune` will count the write.

A marker expires, because `prune` may be killed. Each writer times that from when it first saw the marker, so that no
two hosts' clocks need agree. No index is blocked: a consumer has no right to lift the block of a killed `prune`.
"""

import logging
import time
import uuid
from collections.abc import Collection, Iterable, Sequence
from http import HTTPStatus

import msgspec

from jobledger_consumers.stores.elasticsearch.client import describe
from jobledger_consumers.stores.elasticsearch.documents import Document, Documents, WriteResult
from jobledger_consumers.stores.elasticsearch.dsl import bulk_action, if_unchanged
from jobledger_consumers.stores.elasticsearch.indices import Indices, is_of_past_month
from jobledger_runtime.errors import UnavailableError

_log = logging.getLogger(__name__)

MARKER_ID = "jobledger-prune"
NOT_A_MARKER = {"bool": {"must_not": {"ids": {"values": [MARKER_ID]}}}}
# Less than the 30 s after which `ingest` gives up.
EXPIRY_SECONDS = 20
_POLL_SECONDS = 0.2
_ATTEMPTS = 3
# Longer than a write takes to arrive after its writer has checked for a marker.
GRACE_SECONDS = 5
# From the marking to the request to delete. The rest of the marker's life is for the server to carry that out.
DELETE_WITHIN_SECONDS = EXPIRY_SECONDS / 2
# The server drops the request if it has to queue for longer.
_QUEUE_SECONDS = 3


class Markers:
    """Deletes empty indices behind markers, and waits for the markers of others."""

    def __init__(self, indices: Indices) -> None:
        self._documents = Documents(indices)
        self._client = indices.client
        # By a marker's content, which is the same in all the indices that one `prune` marks together.
        self._first_seen: dict[bytes, float] = {}

    def delete_if_empty(self, indices: Sequence[str]) -> list[str]:
        """Returns the indices that it deleted."""
        self.wait_until_gone(indices)
        # Another prune may have deleted some, and a marker would make them again.
        indices = [index for index in indices if index not in self._documents.indices.missing]
        deadline = time.monotonic() + DELETE_WITHIN_SECONDS
        deleted = []
        markers = self.place(indices)
        try:
            time.sleep(GRACE_SECONDS if markers else 0)
            empty = [marker.index for marker in markers if self._is_empty(marker.index)]
            if empty and time.monotonic() >= deadline:
                _log.warning("The server is too slow to delete %s safely now", ", ".join(empty))
            elif empty:
                deleted = empty
                self._client.request_json("DELETE", f"/{','.join(deleted)}?master_timeout={_QUEUE_SECONDS}s")
        finally:
            # A request to delete that seems to have failed may yet be carried out, so those markers must expire.
            self.remove(marker for marker in markers if marker.index not in deleted)
        return deleted

    def place(self, indices: Sequence[str]) -> list[Document]:
        """Returns the markers that it could place. It never replaces that of another `prune`."""
        content = {"prune": uuid.uuid4().hex}
        actions = [bulk_action("create", {"_index": index, "_id": MARKER_ID}, content) for index in indices]
        markers = []
        for index, item in zip(indices, self._documents.write(actions), strict=True):
            if item.error:
                _log.warning("The index %s is not deleted, as it cannot be marked: %s", index, describe(item.error))
            else:
                markers.append(Document(index=index, seq_no=item.seq_no, term=item.term))
        return markers

    def remove(self, markers: Iterable[Document]) -> None:
        """Removes each, unless it is gone or has been replaced."""
        targets = (if_unchanged(each.index, MARKER_ID, each.seq_no, each.term) for each in markers)
        for item in self._documents.write([bulk_action("delete", target) for target in targets]):
            if item.status != HTTPStatus.NOT_FOUND:
                self._documents.succeeded(item)

    def wait_until_gone(self, indices: Collection[str]) -> None:
        """Returns once none of those indices has a marker. It removes those that expire."""
        while markers := list(self._documents.get((index, MARKER_ID) for index in indices)):
            self.remove(filter(self._has_expired, markers))
            time.sleep(_POLL_SECONDS)

    def _is_empty(self, index: str) -> bool:
        refreshed = self._client.request_json("POST", f"/{index}/_refresh")
        counted = self._client.request_json("POST", f"/{index}/_count", {"query": NOT_A_MARKER})
        is_complete = counted["_shards"]["successful"] == counted["_shards"]["total"]
        return is_complete and not (counted["count"] or refreshed["_shards"]["failed"] or counted["_shards"]["failed"])

    def _has_expired(self, marker: Document) -> bool:
        content = bytes(marker.source)
        now = time.monotonic()
        if content not in self._first_seen:
            _log.warning("Waiting up to %d s for a `jobledger prune` that has marked %s", EXPIRY_SECONDS, marker.index)
        return now - self._first_seen.setdefault(content, now) >= EXPIRY_SECONDS


class GuardedDocuments(Documents):
    """Makes each write wait for a `prune` that is deleting its index, so that it is never deleted with the index."""

    def __init__(self, indices: Indices) -> None:
        super().__init__(indices)
        self.markers = Markers(indices)

    def _write_batch(self, actions: list[bytes], *, may_compress: bool) -> list[WriteResult]:
        # The verb and the target of each action.
        heads = [msgspec.json.decode(each[: each.index(b"\n")], type=dict[str, Document]).popitem() for each in actions]
        prunable = set(filter(is_of_past_month, {target.index for _, target in heads}))
        for _ in range(_ATTEMPTS):
            self.markers.wait_until_gone(prunable)
            for index in prunable:
                self.indices.ensure(index)
            items = super()._write_batch(actions, may_compress=may_compress)
            # One for each index. A `create` that conflicts may have met its own earlier attempt.
            written = {
                target.index: Document(index=target.index, id=target.id, seq_no=item.seq_no)
                for (verb, target), item in zip(heads, items, strict=True)
                if target.index in prunable and verb != "delete"
                if not item.error or (verb == "create" and item.status == HTTPStatus.CONFLICT)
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
