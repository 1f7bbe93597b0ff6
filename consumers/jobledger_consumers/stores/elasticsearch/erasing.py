"""Does for an erasure what a search server's indices otherwise never do.

A replaced document stays in its segment until that is merged. A merge keeps it too, for as long as a copy of the shard
holds a lease on the history that it is part of. The server moves those leases on every 30 seconds.
"""

import time
from collections.abc import Callable, Collection, Iterator

from jobledger_consumers.stores.elasticsearch import dsl
from jobledger_consumers.stores.elasticsearch.documents import Documents
from jobledger_consumers.stores.elasticsearch.indices import BILLING, FORMAT_VERSION, formats_among
from jobledger_consumers.stores.protocols import JOB_KINDS
from jobledger_runtime.errors import UnavailableError

_PAGE_SIZE = 2000
_LEASE_SECONDS = 180
# By default a segment is left alone unless a tenth of it is deleted.
_DELETES_ALLOWED = "index.merge.policy.expunge_deletes_allowed"


class ElasticsearchEraser:
    """The `Eraser` of a search server."""

    def __init__(self, documents: Documents) -> None:
        self._documents = documents
        self._indices = documents.indices
        self._client = documents.client
        self._billing = self._indices.single(BILLING)
        self._refreshing = Documents(self._indices, refreshes=True)

    def keep_out_older_releases(self) -> None:
        list(self._documents.get([(self._billing, "-")]))
        self._indices.ensure(self._billing)
        if FORMAT_VERSION not in formats_among(self._indices.field_capabilities(self._billing, "id")):
            self._client.request_json(
                "PUT", f"/{self._billing}/_mapping", self._indices.definition(BILLING)["mappings"]
            )

    def sample_owners(self) -> Iterator[tuple[str, str]]:
        target = self._indices.complete_target("samples")
        groups = self._documents.groups(target, dsl.exists("id"), ("job", "owner"), _PAGE_SIZE)
        return ((job_id, owner) for (job_id, owner), _ in groups)

    def drop_samples(self, job_of: dict[str, str]) -> None:
        targets = ({"_index": self._indices.name("samples", job_id), "_id": each} for each, job_id in job_of.items())
        self._documents.write_ignoring_conflicts([dsl.bulk_action("delete", target) for target in targets])

    def replace_document(self, document_id: str, old: bytes, new: bytes) -> bool:
        found = next(self._documents.get([(self._billing, document_id)]), None)
        if found is None or self._documents.source_of(found)["body"] != old.decode():
            return False
        target = dsl.if_unchanged(self._billing, document_id, found.seq_no, found.term)
        (item,) = self._refreshing.write(
            [dsl.bulk_action("index", target, {"name": document_id, "body": new.decode()})]
        )
        return self._documents.succeeded(item)

    def drop_documents(self, document_ids: Collection[str]) -> None:
        actions = [dsl.bulk_action("delete", {"_index": self._billing, "_id": each}) for each in document_ids]
        self._refreshing.write_ignoring_conflicts(actions)

    def checkpoints(self) -> dict[str, bytes]:
        """Those in a search server are positions in Kafka."""
        return {}

    def purge(self, job_ids: Collection[str], on_progress: Callable[[str], None]) -> None:
        wanted = {self._indices.name(kind, job_id) for kind in JOB_KINDS for job_id in job_ids} | {self._billing}
        indices = sorted(wanted & {index for kind in (*JOB_KINDS, BILLING) for index in self._indices.own(kind)})
        with self._client.checking_shape():
            last_writes = {index: self._shards(index) for index in indices}
            for index in indices:
                on_progress(f"waiting for {index} to let go of its history")
                self._await_leases(index, {shard: last for shard, (last, _) in last_writes[index].items()})
                on_progress(f"merging {index}")
                self._merge(index)

    def _shards(self, index: str) -> dict[str, tuple[int, int]]:
        """Returns for each shard the number of its last write, and of the first that a lease retains."""
        stats = self._client.request_json("GET", f"/{index}/_stats/docs?level=shards")
        shards = {}
        for shard, copies in stats["indices"][index]["shards"].items():
            last = max(copy["seq_no"]["max_seq_no"] for copy in copies)
            leases = [lease["retaining_seq_no"] for copy in copies for lease in copy["retention_leases"]["leases"]]
            shards[shard] = last, min(leases, default=last + 1)
        return shards

    def _await_leases(self, index: str, last_writes: dict[str, int]) -> None:
        deadline = time.monotonic() + _LEASE_SECONDS
        while any(retained <= last_writes.get(shard, -1) for shard, (_, retained) in self._shards(index).items()):
            if time.monotonic() > deadline:
                raise UnavailableError(
                    f"The index {index} keeps its replaced documents for a copy that is behind",
                    "No search finds them. Repeat the command when all nodes are up, to take them off the disks.",
                )
            time.sleep(0.5)

    def _merge(self, index: str) -> None:
        self._client.request_json("PUT", f"/{index}/_settings", {_DELETES_ALLOWED: 0})
        # The last flush lets go of the old segments, and the first of the log of writes.
        for step in ("_flush?force=true", "_refresh", "_forcemerge?only_expunge_deletes=true", "_refresh", "_flush"):
            if self._client.request_json("POST", f"/{index}/{step}")["_shards"]["failed"]:
                raise UnavailableError(f"A shard of {index} could not be merged", "Check it, and repeat the command.")
        self._client.request_json("PUT", f"/{index}/_settings", {_DELETES_ALLOWED: None})
