"""Prunes a search server. An index holds the jobs submitted in a month, whenever they end, so documents go singly.

There are no transactions. A job's document goes only if it is unchanged. Its runs and samples go first, and are put
back if the job turns out to have been written meanwhile. In case a prune is killed before that, whoever writes a job
that was finished also writes all its runs again.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial

import msgspec

from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.elasticsearch import dsl
from jobledger_consumers.stores.elasticsearch.client import error_in, in_accepted_parts
from jobledger_consumers.stores.elasticsearch.documents import Document, JobRevision
from jobledger_consumers.stores.elasticsearch.dsl import Json, all_of, exists, none_of, time_range
from jobledger_consumers.stores.elasticsearch.job_documents import job_document
from jobledger_consumers.stores.elasticsearch.markers import NOT_A_MARKER, GuardedDocuments
from jobledger_consumers.stores.protocols import JOB_KINDS, Expired, ExpiredJob, JobWrite, SourceRecord

_PAGE_SIZE = 2000
_DELETED = 200
# Few enough to be counted in time, and for their names to fit in one URL.
_INDICES_PER_REQUEST = 15
# In an index's `_meta` while it has the first release's blocks, with whether it had a block on writes before.
_BLOCK_MARK = "jobledger_removal"
_IS_DAG = exists("dag.cluster_id")
_IS_IN_DAG = exists("dag.parent")
_IS_OVER: dict[str, list[Json]] = {"jobs": [{"term": {"state": "finished"}}], "runs": [exists("ended")], "samples": []}


class ElasticsearchPruner:
    """The `Pruner` of a search server."""

    def __init__(self, documents: GuardedDocuments) -> None:
        self._documents = documents
        self._indices = documents.indices
        self._client = documents.client

    def prepare(self, kinds: Collection[str], *, dry_run: bool) -> None:
        if not dry_run:
            with self._client.checking_shape():
                for kind in JOB_KINDS:
                    self._lift_leftover_blocks(kind)
        for kind in sorted(kinds):
            self._indices.refresh(self._indices.complete_target(kind))

    def dags_in_use(self, cutoff: int) -> Iterator[str | None]:
        for kind, which, fields in (
            ("jobs", _IS_IN_DAG, ("dag.parent", "dag.root")),
            ("runs", _IS_IN_DAG, ("dag.parent", "dag.root")),
            ("jobs", _IS_DAG, ("id",)),
        ):
            query = all_of(which, none_of(_is_old(kind, cutoff)))
            for dag_ids, _ in self._documents.groups(self._indices.complete_target(kind), query, fields, _PAGE_SIZE):
                yield from dag_ids

    def sub_dags(self) -> Iterator[tuple[str, str]]:
        target = self._indices.complete_target("jobs")
        groups = self._documents.groups(target, all_of(_IS_DAG, _IS_IN_DAG), ("id", "dag.parent"), _PAGE_SIZE)
        return ((dag, parent) for (dag, parent), _ in groups)

    def old_details(self, kind: str, cutoff: int) -> Iterator[tuple[str, int]]:
        with self._client.checking_shape():
            for index in self._indices.own(kind):
                groups = self._documents.groups(index, _is_old(kind, cutoff), ("job",), _PAGE_SIZE)
                yield from ((job_id, bucket["doc_count"]) for (job_id,), bucket in groups if job_id)

    def old_jobs(self, cutoff: int) -> Iterator[str]:
        return self._job_ids(_is_old("jobs", cutoff), "id")

    def states_without_record(self, cutoff: int) -> Iterator[str]:
        return self._job_ids(all_of(exists("alias"), none_of(time_range("end_time", gte=cutoff))), "alias")

    def drop_details(self, kind: str, jobs: Sequence[Expired], cutoff: int) -> int:
        dropped = 0
        for gone, concerned in self._delete_details(kind, jobs, cutoff):
            dropped += len(gone) - self._put_back(gone, self._changed(concerned))
        return dropped

    def drop_jobs(self, jobs: Sequence[ExpiredJob], runs_cutoff: int) -> Counter[str]:
        whole_jobs = [job.stored for job in jobs if job.drops_state]
        losing_runs = [Expired(state.id, state.id, revision) for state, revision in whole_jobs]
        # Before their jobs, so that a prune that is cut short leaves no run without the state that knows of it.
        runs = [run for gone, _ in self._delete_details("runs", losing_runs, runs_cutoff) for run in gone]
        items = self._documents.write([self._job_action(job) for job in jobs])
        failed = {job.stored.state.id for job, item in zip(jobs, items, strict=True) if item.error}
        # One that another prune has dropped needs no runs back.
        put_back = self._put_back(runs, self._revisions(failed))
        gone = [job for job, item in zip(jobs, items, strict=True) if self._documents.succeeded(item)]
        self._indices.refresh(*{run.index for run in runs})
        return Counter(jobs=sum(job.has_record for job in gone), runs=len(runs) - put_back)

    def drop_source_records(self, kind: str, records: Sequence[SourceRecord]) -> int:
        index = self._indices.single(kind)
        documents = [Document(index=index, id=each.id, version=int(each.timestamp.timestamp())) for each in records]
        return len(self._delete(documents))

    def delete_empty_indices(
        self, cutoffs: Mapping[str, int], planned: Mapping[str, Counter[str]], *, dry_run: bool
    ) -> dict[str, str]:
        empty = []
        for kind in JOB_KINDS:
            if kind in cutoffs:
                empty += self._empty_indices(kind, cutoffs[kind], planned[kind])
        if dry_run or not empty:
            return dict.fromkeys(empty, "would be deleted")
        # This changes nothing: every index of ours has that setting.
        probe = self._client.request("PUT", f"/{empty[0]}/_settings?preserve_existing=true", {"refresh_interval": "1s"})
        if error_in(probe).get("type") == "security_exception":
            return dict.fromkeys(empty, "empty, but this user may not delete it")
        with self._client.checking_shape():
            groups = batched(empty, _INDICES_PER_REQUEST)
            return {index: "deleted" for group in groups for index in self._documents.markers.delete_if_empty(group)}

    def _lift_leftover_blocks(self, kind: str) -> None:
        """Unblocks any index that the first release's `prune` had blocked when it was killed."""
        response = self._client.request("GET", f"/{self._indices.search_target(kind)}/_mapping?filter_path=*.*._meta")
        # Who may not see mappings cannot have left a block.
        if response.status == 403:
            return
        for index, definition in self._client.read(response).items():
            meta = definition["mappings"]["_meta"]
            if mark := meta.pop(_BLOCK_MARK, None):
                blocks = {"index.blocks.read": None} | ({} if mark["was_blocked"] else {"index.blocks.write": None})
                self._client.request_json("PUT", f"/{index}/_settings", blocks)
                self._client.request_json("PUT", f"/{index}/_mapping", {"_meta": meta})

    def _empty_indices(self, kind: str, cutoff: int, planned: Counter[str]) -> list[str]:
        # Not the month of the cutoff, nor a later one or `undated`: a consumer may have just made it.
        first_in_use = self._indices.pattern(kind).replace("*", f"{datetime.fromtimestamp(cutoff, UTC):%Y.%m}")
        past = [index for index in self._indices.own(kind) if index < first_in_use]
        self._indices.refresh(*past)
        planned_by_index: Counter[str] = Counter()
        for job_id, count in planned.items():
            planned_by_index[self._indices.name(kind, job_id)] += count
        return [index for index in past if self._count(index) <= planned_by_index[index]]

    def _count(self, index: str) -> int:
        request = {"size": 0, "aggs": {"all": {"filter": NOT_A_MARKER}}}
        return int(self._documents.search(index, request).aggregations["all"]["doc_count"])

    def _job_ids(self, query: Json, field: str) -> Iterator[str]:
        request = {"size": _PAGE_SIZE, "query": query, "sort": field, "_source": False}
        for index in self._indices.own("jobs"):
            for page in self._documents.pages(index, request):
                yield from (hit.id for hit in page)

    def _delete_details(
        self, kind: str, jobs: Sequence[Expired], cutoff: int
    ) -> Iterator[tuple[list[Document], list[Expired]]]:
        """Deletes old runs or samples page by page, and yields those that went with the jobs concerned."""
        by_id = {job.id: job for job in jobs}
        for page in in_accepted_parts(list(by_id), partial(self._old_detail_pages, kind, cutoff)):
            with self._client.checking_shape():
                concerned = [by_id[job_id] for job_id in set(map(_job_of, page))]
            # After the search, so that a run that was written again before it is not taken for an old one.
            changed = self._changed(concerned)
            yield self._delete([detail for detail in page if _job_of(detail) not in changed]), concerned

    def _old_detail_pages(self, kind: str, cutoff: int, job_ids: Sequence[str]) -> Iterator[list[Document]]:
        query = all_of({"terms": {"job": job_ids}}, _is_old(kind, cutoff))
        for index in {self._indices.name(kind, job_id) for job_id in job_ids} & self._indices.own(kind).keys():
            yield from self._documents.pages(index, {"size": _PAGE_SIZE, "query": query, "sort": "id", "version": True})

    def _changed(self, jobs: Sequence[Expired]) -> set[str]:
        """Returns the ids of those whose deciding job has been written since it was fetched."""
        revisions = self._revisions({job.deciding_id for job in jobs})
        return {job.id for job in jobs if revisions.get(job.deciding_id) != (job.revision and job.revision[:2])}

    def _revisions(self, job_ids: Iterable[str]) -> dict[str, tuple[int, int]]:
        addresses = ((self._indices.name("jobs", job_id), job_id) for job_id in job_ids)
        return {job.id: (job.seq_no, job.term) for job in self._documents.get(addresses)}

    def _delete(self, documents: list[Document]) -> list[Document]:
        """Returns those that went. One that was written since has a later version, and stays."""
        actions = [dsl.bulk_action("delete", dsl.at_version(each.index, each.id, each.version)) for each in documents]
        return [
            document
            for document, item in zip(documents, self._documents.write(actions), strict=True)
            if self._documents.succeeded(item) and item.status == _DELETED
        ]

    def _put_back(self, details: list[Document], job_ids: Collection[str]) -> int:
        """Restores those of these jobs at the version that they had, so that it undoes no later write."""
        actions = []
        for detail in details:
            if _job_of(detail) in job_ids:
                one_line = msgspec.Raw(msgspec.json.format(detail.source, indent=-1))
                actions.append(
                    dsl.bulk_action("index", dsl.at_version(detail.index, detail.id, detail.version), one_line)
                )
        self._documents.write_ignoring_conflicts(actions)
        return len(actions)

    def _job_action(self, job: ExpiredJob) -> bytes:
        state = job.stored.state
        revision = JobRevision._make(job.stored.revision)
        target = dsl.if_unchanged(self._indices.name("jobs", state.id), state.id, revision.seq_no, revision.term)
        if job.drops_state:
            return dsl.bulk_action("delete", target)
        # As an alias is stored, and with the time by which a later prune finds it.
        alias = job_document(JobWrite(state, revision, None, [], []), revision.version, {})
        return dsl.bulk_action("index", target, alias | {"end_time": datetime.fromtimestamp(job.last_time, UTC)})


def _is_old(kind: str, cutoff: int) -> Json:
    return all_of(*_IS_OVER[kind], none_of(time_range("@timestamp", gte=cutoff)))


def _job_of(detail: Document) -> str:
    return str(msgspec.json.decode(detail.source)["job"])
