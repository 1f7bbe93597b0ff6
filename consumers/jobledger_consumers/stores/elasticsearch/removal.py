"""Deleting empty indices while consumers may be writing. `markers` has the writers' half.

No index is blocked: a consumer has no right to lift the block that a killed prune would leave.
"""

import logging
import time
import uuid
from collections.abc import Sequence
from typing import Any

from jobledger_consumers.stores.elasticsearch.client import SearchClient, describe, error_in
from jobledger_consumers.stores.elasticsearch.documents import Document
from jobledger_consumers.stores.elasticsearch.indices import Indices
from jobledger_consumers.stores.elasticsearch.markers import EXPIRY_SECONDS, NOT_A_MARKER, Markers

_log = logging.getLogger(__name__)

# Longer than a write takes to arrive after its writer has looked for a marker.
GRACE_SECONDS = 5
# From the marking to the request to delete. The rest of the marker's life is for the server to carry that out.
LATEST_SECONDS = EXPIRY_SECONDS / 2
# The server drops the request if it has to queue for longer.
_QUEUE_SECONDS = 3
# Few enough to be counted in time, and for their names to fit in one URL.
_AT_ONCE = 15
# In an index's `_meta` while it has an earlier release's blocks, with whether it had a block on writes before.
_MARK = "jobledger_removal"


class Removal:
    def __init__(self, client: SearchClient, indices: Indices, markers: Markers) -> None:
        self._client = client
        self._indices = indices
        self._markers = markers

    def lift_leftover_blocks(self) -> None:
        """Those of an earlier release's prune that was killed."""
        for kind in ("jobs", "runs", "samples"):
            answer = self._client.ask("GET", f"/{self._indices.searched(kind)}/_mapping?filter_path=*.*._meta.{_MARK}")
            # Who may not see mappings cannot have left a block.
            for index in () if answer.status == 403 else self._client.read(answer):
                with self._client.checking_shape():
                    self._lift(index)

    def remove(self, indices: Sequence[str]) -> list[str] | None:
        """Delete those that are empty, and return them. None if this user may not."""
        if indices and not self._may_manage(indices[0]):
            return None
        groups = (indices[start : start + _AT_ONCE] for start in range(0, len(indices), _AT_ONCE))
        with self._client.checking_shape():
            return [index for group in groups for index in self._remove_together(group)]

    def _may_manage(self, index: str) -> bool:
        # This changes nothing: every index of ours has that setting.
        answer = self._client.ask("PUT", f"/{index}/_settings?preserve_existing=true", {"refresh_interval": "1s"})
        return error_in(answer).get("type") != "security_exception"

    def _remove_together(self, indices: Sequence[str]) -> list[str]:
        self._markers.wait_until_gone(indices)
        # Another prune may have deleted some, and a marker would make them again.
        indices = [index for index in indices if not self._indices.is_missing(index)]
        deadline, doomed = time.monotonic() + LATEST_SECONDS, []
        markers = self._mark(indices)
        try:
            time.sleep(GRACE_SECONDS if markers else 0)
            empty = [marker.index for marker in markers if self._is_empty(marker.index)]
            if empty and time.monotonic() >= deadline:
                _log.warning("The server is too slow to delete %s safely now", ", ".join(empty))
            elif doomed := empty:
                self._ask("DELETE", f"/{','.join(doomed)}?master_timeout={_QUEUE_SECONDS}s")
        finally:
            # A request to delete that seems to have failed may yet be carried out, so those markers must expire.
            self._markers.remove(marker for marker in markers if marker.index not in doomed)
        return doomed

    def _mark(self, indices: Sequence[str]) -> list[Document]:
        """The markers that it could place."""
        markers = []
        for index, item in zip(indices, self._markers.place(indices, uuid.uuid4().hex), strict=True):
            if item.error:
                _log.warning("The index %s is not deleted, as it cannot be marked: %s", index, describe(item.error))
            else:
                markers.append(Document(index, seq_no=item.seq_no, term=item.term))
        return markers

    def _is_empty(self, index: str) -> bool:
        refreshed = self._ask("POST", f"/{index}/_refresh")
        counted = self._ask("POST", f"/{index}/_count", {"query": NOT_A_MARKER})
        is_whole = counted["_shards"]["successful"] == counted["_shards"]["total"]
        return is_whole and not (counted["count"] or refreshed["_shards"]["failed"] or counted["_shards"]["failed"])

    def _lift(self, index: str) -> None:
        meta = self._meta(index)
        if mark := meta.pop(_MARK, None):
            blocks = {"index.blocks.read": None} | ({} if mark["was_blocked"] else {"index.blocks.write": None})
            self._ask("PUT", f"/{index}/_settings", blocks)
            self._ask("PUT", f"/{index}/_mapping", {"_meta": meta})

    def _meta(self, index: str) -> dict[str, Any]:
        found = self._ask("GET", f"/{index}/_mapping?ignore_unavailable=true&filter_path=*.mappings._meta")
        return dict(found[index]["mappings"]["_meta"]) if index in found else {}

    def _ask(self, method: str, target: str, body: Any = None) -> Any:
        return self._client.read(self._client.ask(method, target, body))
