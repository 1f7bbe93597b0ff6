"""Dropping documents. An index holds the jobs submitted in a month, whenever they end, so it cannot go as a whole.

There are no transactions. A job's document goes only if it is unchanged. Its runs and samples go first, and are put
back if the job turns out to have been written meanwhile. In case a prune is killed before that, whoever writes a job
that was finished also writes all its runs again.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from typing import Any

import msgspec
from msgspec import Raw, Struct

from jobledger_consumers.ledger.notes import Note
from jobledger_consumers.ledger.state import encode_state
from jobledger_consumers.stores.elasticsearch.client import SearchClient, in_parts
from jobledger_consumers.stores.elasticsearch.documents import Document
from jobledger_consumers.stores.elasticsearch.indices import Indices
from jobledger_consumers.stores.elasticsearch.markers import NOT_A_MARKER, GuardedDocuments
from jobledger_consumers.stores.elasticsearch.removal import Removal
from jobledger_consumers.stores.protocols import Expired, ExpiredJob
from jobledger_runtime.errors import UnavailableError

_encode = msgspec.json.encode

_PAGE = 2000
_DELETED = 200
_IS_DAG = {"exists": {"field": "dag.cluster_id"}}
_IS_IN_DAG = {"exists": {"field": "dag.parent"}}
_IS_OVER: dict[str, list[Any]] = {
    "jobs": [{"term": {"state": "finished"}}],
    "runs": [{"exists": {"field": "ended"}}],
    "samples": [],
}


class _Part(Struct):
    job: str


class ElasticsearchPruner:
    def __init__(self, client: SearchClient, indices: Indices, documents: GuardedDocuments) -> None:
        self._client = client
        self._indices = indices
        self._documents = documents
        self._removal = Removal(client, indices, documents.markers)

    def require_visible(self, kinds: Collection[str]) -> None:
        for kind in sorted(kinds):
            self._refresh(self._indices.whole(kind))

    def dags_in_use(self, cutoff: int) -> Iterator[str | None]:
        for kind, which, fields in (
            ("jobs", _IS_IN_DAG, ("dag.parent", "dag.root")),
            ("runs", _IS_IN_DAG, ("dag.parent", "dag.root")),
            ("jobs", _IS_DAG, ("id",)),
        ):
            query = {"bool": {"filter": which, "must_not": _old(kind, cutoff)}}
            yield from chain.from_iterable(key for key, _ in self._groups(self._indices.whole(kind), query, fields))

    def sub_dags(self) -> Iterator[tuple[str, str]]:
        query = {"bool": {"filter": [_IS_DAG, _IS_IN_DAG]}}
        groups = self._groups(self._indices.whole("jobs"), query, ("id", "dag.parent"))
        return ((dag, parent) for (dag, parent), _ in groups)

    def old_details(self, kind: str, cutoff: int) -> Iterator[tuple[str, int]]:
        for index in self._indices.own(kind):
            yield from ((job, count) for (job,), count in self._groups(index, _old(kind, cutoff), ("job",)) if job)

    def old_jobs(self, cutoff: int) -> Iterator[str]:
        return self._job_ids(_old("jobs", cutoff), "id")

    def states_without_record(self, cutoff: int) -> Iterator[str]:
        query = {"bool": {"filter": {"exists": {"field": "alias"}}, "must_not": _since("end_time", cutoff)}}
        return self._job_ids(query, "alias")

    def drop_details(self, kind: str, jobs: Sequence[Expired], cutoff: int) -> int:
        dropped = 0
        for gone, concerned in self._delete_parts(kind, jobs, cutoff):
            dropped += len(gone) - self._put_back(gone, self._changed(concerned))
        return dropped

    def drop_jobs(self, jobs: Sequence[ExpiredJob], runs_cutoff: int) -> Counter[str]:
        whole = [
            Expired(job.stored.state.id, job.stored.state.id, job.stored.revision) for job in jobs if job.drops_state
        ]
        # Before their jobs, so that a prune that is cut short leaves no run without the state that knows of it.
        runs = [run for gone, _ in self._delete_parts("runs", whole, runs_cutoff) for run in gone]
        items = self._documents.write([self._job_action(job) for job in jobs])
        failed = {job.stored.state.id for job, item in zip(jobs, items, strict=True) if item.error}
        # One that another prune has dropped is not there to want its runs.
        put_back = self._put_back(runs, self._revisions(failed))
        gone = [job for job, item in zip(jobs, items, strict=True) if self._documents.succeeded(item)]
        self._refresh(*{run.index for run in runs})
        return Counter(jobs=sum(job.has_record for job in gone), runs=len(runs) - put_back)

    def drop_notes(self, kind: str, notes: Sequence[Note]) -> int:
        index = self._indices.only(kind)
        return len(self._delete([Document(index, note.id, version=int(note.timestamp.timestamp())) for note in notes]))

    def empty_indices(self, kind: str, cutoff: int, planned: Mapping[str, int]) -> list[str]:
        # Not the month of the cutoff, nor a later one or `undated`: a consumer may have just made it.
        first_in_use = self._indices.pattern(kind).replace("*", f"{datetime.fromtimestamp(cutoff, UTC):%Y.%m}")
        past = [index for index in self._indices.own(kind) if index < first_in_use]
        self._refresh(*past)
        planned_by_index: Counter[str] = Counter()
        for job_id, count in planned.items():
            planned_by_index[self._indices.name(kind, job_id)] += count
        return [index for index in past if self._count(index) <= planned_by_index[index]]

    def delete_indices(self, indices: Sequence[str]) -> list[str] | None:
        return self._removal.remove(indices)

    def lift_leftover_blocks(self) -> None:
        self._removal.lift_leftover_blocks()

    def _count(self, index: str) -> int:
        request = {"size": 0, "aggs": {"all": {"filter": NOT_A_MARKER}}}
        return int(self._documents.searched(index, request).aggregations["all"]["doc_count"])

    def _job_ids(self, query: dict[str, Any], field: str) -> Iterator[str]:
        for index in self._indices.own("jobs"):
            for page in self._documents.pages(index, {"size": _PAGE, "query": query, "sort": field, "_source": False}):
                yield from (hit.id for hit in page)

    def _delete_parts(
        self, kind: str, jobs: Sequence[Expired], cutoff: int
    ) -> Iterator[tuple[list[Document], list[Expired]]]:
        """Page by page: the old runs or samples that went, and the jobs concerned."""
        by_id = {job.id: job for job in jobs}
        for page in in_parts(list(by_id), partial(self._parts_of, kind, cutoff)):
            with self._client.checking_shape():
                concerned = [by_id[job_id] for job_id in set(map(_job_of, page))]
            # After the search, so that a run that was written again before it is not taken for an old one.
            changed = self._changed(concerned)
            yield self._delete([part for part in page if _job_of(part) not in changed]), concerned

    def _parts_of(self, kind: str, cutoff: int, job_ids: Sequence[str]) -> Iterator[list[Document]]:
        query = {"bool": {"filter": [{"terms": {"job": job_ids}}, _old(kind, cutoff)]}}
        for index in {self._indices.name(kind, job_id) for job_id in job_ids} & self._indices.own(kind).keys():
            yield from self._documents.pages(index, {"size": _PAGE, "query": query, "sort": "id", "version": True})

    def _changed(self, jobs: Sequence[Expired]) -> set[str]:
        revisions = self._revisions({job.deciding_id for job in jobs})
        return {job.id for job in jobs if revisions.get(job.deciding_id) != (job.revision and job.revision[:2])}

    def _revisions(self, job_ids: Iterable[str]) -> dict[str, tuple[int, int]]:
        places = ((self._indices.name("jobs", job_id), job_id) for job_id in job_ids)
        return {job.id: (job.seq_no, job.term) for job in self._documents.get(places)}

    def _delete(self, documents: list[Document]) -> list[Document]:
        """Returns those that went. One that was written since has a later version, and stays."""
        items = self._documents.write([_encode({"delete": _at_its_version(each)}) + b"\n" for each in documents])
        return [
            document
            for document, item in zip(documents, items, strict=True)
            if self._documents.succeeded(item) and item.status == _DELETED
        ]

    def _put_back(self, parts: list[Document], job_ids: Collection[str]) -> int:
        """At the version that they had, so that whatever a consumer has done to them since stands."""
        wanted = [part for part in parts if _job_of(part) in job_ids]
        self._documents.write_unless_there(
            [
                b"%b\n%b\n" % (_encode({"index": _at_its_version(part)}), msgspec.json.format(part.source, indent=-1))
                for part in wanted
            ]
        )
        return len(wanted)

    def _job_action(self, job: ExpiredJob) -> bytes:
        state, (seq_no, term, revision, _) = job.stored
        target = {"_index": self._indices.name("jobs", state.id), "_id": state.id}
        unchanged = target | {"if_seq_no": seq_no, "if_primary_term": term}
        if job.drops_state:
            return _encode({"delete": unchanged}) + b"\n"
        # As an alias is stored, which no search for jobs finds; and with the time by which a later prune finds it.
        ended = datetime.fromtimestamp(job.last_time, UTC)
        bare = {"revision": revision, "fold": Raw(encode_state(state)), "alias": state.id, "end_time": ended}
        return b"%b\n%b\n" % (_encode({"index": unchanged}), _encode(bare))

    def _groups(self, target: str, query: dict[str, Any], fields: Sequence[str]) -> Iterator[tuple[list[Any], int]]:
        """Each combination of those fields' values, and how many documents have it."""
        sources = [{field: {"terms": {"field": field, "missing_bucket": True}}} for field in fields]
        page: dict[str, Any] = {"sources": sources, "size": _PAGE}
        with self._client.checking_shape():
            while True:
                request = {"size": 0, "query": query, "aggs": {"groups": {"composite": page}}}
                found = self._documents.searched(target, request).aggregations.get("groups", {"buckets": []})
                yield from (([each["key"][name] for name in fields], each["doc_count"]) for each in found["buckets"])
                if len(found["buckets"]) < _PAGE:
                    return
                page = page | {"after": found["after_key"]}

    def _refresh(self, *targets: str) -> None:
        """If we may. Otherwise searches are a second behind, which leaves some work for the next prune."""
        for target in targets:
            with suppress(UnavailableError):
                self._client.ask("POST", f"/{target}/_refresh")


def _since(field: str, cutoff: int) -> dict[str, Any]:
    return {"range": {field: {"gte": cutoff, "format": "epoch_second"}}}


def _old(kind: str, cutoff: int) -> dict[str, Any]:
    return {"bool": {"filter": _IS_OVER[kind], "must_not": _since("@timestamp", cutoff)}}


def _job_of(part: Document) -> str:
    return msgspec.json.decode(part.source, type=_Part).job


def _at_its_version(document: Document) -> dict[str, Any]:
    return {"_index": document.index, "_id": document.id, "version": document.version, "version_type": "external_gte"}
