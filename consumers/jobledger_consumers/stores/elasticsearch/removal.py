"""Deleting empty indices while consumers may be writing.

An index is shut to writes before it is counted, so that none can land between the count and the deletion. Then it is
shut to reads for a moment: a consumer that had seen it would otherwise make it again by writing, with no mapping.
"""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from jobledger_consumers.stores.elasticsearch.client import SearchClient, error_in
from jobledger_consumers.stores.elasticsearch.indices import Indices

# Longer than a consumer takes from reading a batch's jobs to writing them.
GRACE_SECONDS = 5
# In an index's `_meta` while the blocks on it are ours, with whether it had a block on writes before.
_MARK = "jobledger_removal"


class Removal:
    def __init__(self, client: SearchClient, indices: Indices) -> None:
        self._client = client
        self._indices = indices

    def lift_leftover_blocks(self) -> None:
        """Those of a prune that was killed."""
        for kind in ("jobs", "runs", "samples"):
            answer = self._client.ask("GET", f"/{self._indices.searched(kind)}/_mapping?filter_path=*.*._meta.{_MARK}")
            # Who may not see mappings cannot have left a block.
            for index in () if answer.status == 403 else self._client.read(answer):
                self._lift(index)

    def remove(self, indices: Sequence[str]) -> list[str] | None:
        """Delete those that are empty, and return them. None if this user may not."""
        if indices and not self._may_manage(indices[0]):
            return None
        with ExitStack() as cleanup:
            empty = []
            for index in indices:
                cleanup.callback(self._lift, index)
                if self._shut_if_empty(index):
                    empty.append(index)
                else:
                    self._lift(index)
            if empty:
                time.sleep(GRACE_SECONDS)
            # If the mark is gone, another prune has lifted the blocks.
            removed = [index for index in empty if _MARK in self._meta(index)]
            for index in removed:
                self._ask("DELETE", f"/{index}")
        return removed

    def _may_manage(self, index: str) -> bool:
        # This changes nothing: every index of ours has that setting.
        answer = self._client.ask("PUT", f"/{index}/_settings?preserve_existing=true", {"refresh_interval": "1s"})
        return error_in(answer).get("type") != "security_exception"

    def _shut_if_empty(self, index: str) -> bool:
        settings = self._ask("GET", f"/{index}/_settings?flat_settings=true")[index]["settings"]
        mark = {"was_blocked": settings.get("index.blocks.write") == "true"}
        self._ask("PUT", f"/{index}/_mapping", {"_meta": self._meta(index) | {_MARK: mark}})
        # Unlike the setting, this returns only once the writes that are under way are done.
        blocked = self._ask("PUT", f"/{index}/_block/write")
        is_shut = mark["was_blocked"] or (blocked["acknowledged"] and blocked["shards_acknowledged"])
        refreshed = self._ask("POST", f"/{index}/_refresh")
        counted = self._ask("GET", f"/{index}/_count")
        if not is_shut or counted["count"] or refreshed["_shards"]["failed"] or counted["_shards"]["failed"]:
            return False
        if counted["_shards"]["successful"] != counted["_shards"]["total"]:
            return False
        self._ask("PUT", f"/{index}/_settings", {"index.blocks.read": True})
        return True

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
