"""The store that keeps records in a search server's monthly indices.

A job's document holds its record and its state. It is written first, and only if it is unchanged. Its runs follow, with
a version that grows with each write of the job, so that a slow writer cannot replace them with older ones.
"""

import logging
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from itertools import chain, starmap
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from jobledger_consumers.ledger.erasure.records import Erasures
from jobledger_consumers.ledger.policy import NO_POLICY, Policy
from jobledger_consumers.ledger.state import JobState
from jobledger_consumers.stores import protocols
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.elasticsearch import dsl, listing, totals
from jobledger_consumers.stores.elasticsearch.client import TOO_LARGE, SearchClient, describe, in_accepted_parts
from jobledger_consumers.stores.elasticsearch.documents import Document, Documents, JobRevision, WriteResult
from jobledger_consumers.stores.elasticsearch.dsl import Json, all_of, any_of, exists, none_of, time_range
from jobledger_consumers.stores.elasticsearch.erasing import ElasticsearchEraser
from jobledger_consumers.stores.elasticsearch.indices import BILLING, CHECKPOINTS, Indices
from jobledger_consumers.stores.elasticsearch.job_documents import (
    job_document,
    typed_attributes,
    with_few_summaries,
    with_small_ad,
)
from jobledger_consumers.stores.elasticsearch.markers import GuardedDocuments
from jobledger_consumers.stores.elasticsearch.pruning import ElasticsearchPruner
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.templates import Templates
from jobledger_consumers.stores.protocols import (
    KINDS,
    JobOutline,
    JobWrite,
    PolicyVersion,
    Record,
    SourceRecord,
    StoredJob,
)
from jobledger_consumers.stores.queries import (
    AggregateQuery,
    Bucket,
    Condition,
    FinishedJob,
    JobQuery,
    JobTraits,
    Present,
    Split,
)
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.storage.state_files import SavedState
from jobledger_schemas.ids import EVENT_LOG_PREFIX
from jobledger_schemas.records import JobRecord, ReadingRecord, RunRecord, SampleRecord
from jobledger_schemas.terms import State

_log = logging.getLogger(__name__)

# A get of this id shows whether the index exists.
_NO_SUCH_ID = "-"
_RECORDS_PER_PAGE = 500
_DOCUMENTS_PER_PAGE = 20
_LARGEST_PAGE = 10_000
# An account that may not refresh an index waits for it to do so by itself, which it does every second.
_SELF_REFRESH_SECONDS = 2
# Each takes up to three of the 1,024 clauses that a server may allow a query.
_MAX_SUBMISSIONS = 300
_OUTLINE_SORT = dsl.sort_to_read(column.replace("dag_", "dag.") for column in JobOutline._fields)
_WAYS_TO_SHRINK = ((with_small_ad, "the large values of its ad"), (with_few_summaries, "older sample totals"))
# Other 400s, such as a closed index or the shard limit, are for the operator to fix.
_BAD_DOCUMENT = ("document_parsing_exception", "mapper_parsing_exception")


class _JobDocument(Struct):
    """The fields of a job's document that hold its state."""

    fold: Raw
    revision: int = 0
    ad: dict[str, Any] = field(default_factory=dict)


class _BillingDocument(Struct):
    """A billing document as the index holds it. The body is text, so that it comes back byte for byte."""

    name: str
    body: str


class ElasticsearchStore:
    """The `Store` for Elasticsearch 8 and 9 and OpenSearch."""

    max_writers = 3

    def __init__(
        self, settings: ElasticsearchSettings, attribute_types: Mapping[str, str], settings_policy: Policy = NO_POLICY
    ) -> None:
        self.settings_policy = settings_policy
        self.known_policies: Sequence[PolicyVersion] = ()
        self.known_erasures = Erasures()
        self._settings = settings
        self._types = typed_attributes(attribute_types)
        self._client = SearchClient(settings)
        self._indices = Indices(self._client, settings, attribute_types)
        self._documents = GuardedDocuments(self._indices)

    def __str__(self) -> str:
        return f"Elasticsearch at {self._settings.address}"

    def close(self) -> None:
        self._client.close()

    def identity(self) -> str:
        return self._settings.prefix

    def templates(self) -> Templates:
        """Returns what `setup` needs to install the index templates."""
        return Templates(self._indices)

    def eraser(self) -> ElasticsearchEraser:
        return ElasticsearchEraser(self._documents)

    def pruner(self) -> ElasticsearchPruner:
        return ElasticsearchPruner(self._documents)

    def checkpoint_of(self, source: str) -> SavedState:
        return _CheckpointDocument(self._documents, self._indices.single(CHECKPOINTS), source)

    def document(self, document_id: str) -> bytes | None:
        found = self._documents.get([(self._indices.single(BILLING), document_id)])
        return next((self._documents.source_of(each, _BillingDocument).body.encode() for each in found), None)

    def add_document(self, document_id: str, body: bytes) -> bool:
        index = self._indices.single(BILLING)
        self.document(_NO_SUCH_ID)
        self._indices.ensure(index)
        document = _BillingDocument(document_id, body.decode())
        action = dsl.bulk_action("create", {"_index": index, "_id": document_id}, document)
        (item,) = Documents(self._indices, refreshes=True).write([action])
        return self._documents.succeeded(item)

    def documents(self) -> Iterator[tuple[str, bytes]]:
        # A search passes over an index that this account may not read, and a get raises.
        self.document(_NO_SUCH_ID)
        for hit in self._documents.all_hits(BILLING, exists("name"), _DOCUMENTS_PER_PAGE, "name"):
            yield hit.id, self._documents.source_of(hit, _BillingDocument).body.encode()

    def require_reachable(self) -> None:
        self._indices.own("jobs")

    def require_undamaged(self, kinds: Sequence[str] = ()) -> None:
        """The server checks its own files, and a search that misses a shard raises."""

    def refresh(self) -> None:
        target = ",".join(map(self._indices.pattern, KINDS.values()))
        with suppress(UnavailableError):
            if self._client.request("POST", f"/{target}/_refresh").status != HTTPStatus.OK:
                time.sleep(_SELF_REFRESH_SECONDS)

    def fetch(self, job_ids: Collection[str]) -> dict[str, StoredJob]:
        addresses = [(self._indices.name("jobs", job_id), job_id) for job_id in job_ids]
        # So that `write` knows which indices of runs it must create.
        addresses += {(self._indices.name("runs", job_id), _NO_SUCH_ID) for job_id in job_ids}
        return {document.id: self._stored_job(document) for document in self._documents.get(addresses)}

    def write(self, writes: Sequence[JobWrite]) -> list[str]:
        conflicts: list[str] = []
        run_actions: list[bytes] = []
        # From the clock, so that runs are still replaced after a jobs index is deleted and filled again.
        now = time.time_ns() // 1_000_000
        versioned = [(write, max(now, _revision_of(write).version + 1)) for write in writes]
        job_actions = [self._job_action(write, version) for write, version in versioned]
        items = self._documents.write(job_actions, may_compress=False)
        for (write, version), item in zip(versioned, items, strict=True):
            if self._documents.succeeded(self._write_less(write, version, item) if item.error else item):
                run_actions += self._run_actions(write, version)
            else:
                conflicts.append(write.state.id)
        self._documents.write_ignoring_conflicts(run_actions)
        return conflicts

    def add_source_records(self, records: Sequence[SourceRecord]) -> None:
        documents = []
        for record in records:
            index = self._indices.single(KINDS[type(record)])
            documents.append((dsl.at_version(index, record.id, int(record.timestamp.timestamp())), record))
        self._add("index", documents)

    def add_samples(self, samples: Sequence[SampleRecord]) -> None:
        documents = [({"_index": self._indices.name("samples", each.job), "_id": each.id}, each) for each in samples]
        self._add("create", documents)

    def has_jobs_of(self, scheduler: str, *, from_event_logs: bool) -> bool:
        behind_a_name = "*@" + re.sub(r"([*?\\])", r"\\\1", scheduler)
        names = [scheduler, scheduler.rpartition("@")[2]]
        named = any_of({"terms": {"scheduler": names}}, {"wildcard": {"scheduler": behind_a_name}})
        return self._has_job(named, from_event_logs=from_event_logs)

    def has_any_submission(self, submissions: Sequence[tuple[str, int]], *, from_event_logs: bool) -> bool:
        def search(part: Sequence[tuple[str, int]]) -> list[bool]:
            return [self._has_job(any_of(*starmap(_submitted_about, part)), from_event_logs=from_event_logs)]

        return any(in_accepted_parts(submissions, search, _MAX_SUBMISSIONS))

    def jobs_submitted_as(self, submissions: Sequence[tuple[str, int]]) -> Iterator[JobOutline]:
        for batch in batched(submissions, _MAX_SUBMISSIONS):
            numbers, times = zip(*batch, strict=True)
            numbered = any_of({"terms": {"job_id": numbers}}, *({"prefix": {"job_id": f"{each}."}} for each in numbers))
            query = all_of(numbered, time_range("submit_time", gte=min(times), lte=max(times)))
            # Only in the open indices: one that is closed must not stop a consumer.
            yield from self._outlines(query, self._indices.search_target("jobs"))

    def has_event_logs(self) -> bool:
        return self._has_job({"match_all": {}}, from_event_logs=True)

    def records(self, record_class: type[Record]) -> Iterator[Record]:
        hits = self._documents.all_hits(KINDS[record_class], exists("id"), _RECORDS_PER_PAGE)
        return (self._documents.source_of(hit, record_class) for hit in hits)

    def states(self) -> Iterator[JobState]:
        for key in ("id", "alias"):
            for hit in self._documents.all_hits("jobs", exists(key), _RECORDS_PER_PAGE, key):
                yield self._stored_job(hit).state

    def look_up(self, record_class: type[Record], job_of: Mapping[str, str]) -> dict[str, Record]:
        addresses = ((self._indices.name(KINDS[record_class], job_id), each) for each, job_id in job_of.items())
        with self._client.checking_shape():
            sources = {document.id: msgspec.json.decode(document.source) for document in self._documents.get(addresses)}
            return {each: msgspec.convert(source, record_class) for each, source in sources.items() if "id" in source}

    def job_ids(self, since: int | None) -> Iterator[str]:
        query = all_of(exists("id"), none_of(time_range("end_time", lt=since or 0)))
        return (job.id for job in self._outlines(query))

    def jobs_numbered(self, number: str, scheduler: str | None) -> Iterator[JobOutline]:
        numbered = any_of(
            *({"term": {name: number}} for name in ("job_id", "array_id")),
            *({"prefix": {name: f"{number}."}} for name in ("job_id", "array_id")),
        )
        return self._outlines(numbered if scheduler is None else all_of(numbered, {"term": {"scheduler": scheduler}}))

    def jobs_submitted_by(self, dag_ids: Collection[str]) -> Iterator[JobOutline]:
        # Each part as a list, so that one that is refused at a later page gives no job twice.
        return in_accepted_parts(
            list(dag_ids), lambda ids: list(self._outlines({"terms": {"dag.parent": ids}})), _LARGEST_PAGE
        )

    def newest_jobs(self, query: JobQuery) -> Iterator[JobRecord]:
        return listing.newest_jobs(self._documents, query)

    def newest_traits(self, query: JobQuery) -> Iterator[JobTraits]:
        return listing.newest_traits(self._documents, query)

    def finished_jobs(self, start: int, end: int) -> Iterator[FinishedJob]:
        return listing.finished_jobs(self._documents, start, end)

    def samples_of(self, job_id: str) -> Iterator[SampleRecord]:
        hits = self._documents.all_hits("samples", {"term": {"job": job_id}}, _LARGEST_PAGE)
        return (self._documents.source_of(hit, SampleRecord) for hit in hits)

    def readings(self, start: int, end: int) -> Iterator[ReadingRecord]:
        hits = self._documents.all_hits("readings", time_range("start_time", gte=start, lt=end), _LARGEST_PAGE)
        return (self._documents.source_of(hit, ReadingRecord) for hit in hits)

    def totals(self, query: AggregateQuery) -> list[Bucket]:
        with self._client.checking_shape():
            return totals.totals(self._documents, query)

    def split_totals(self, query: AggregateQuery, present: Present) -> Split:
        with self._client.checking_shape():
            return totals.split_totals(self._documents, query, present)

    def runs_where(self, where: Sequence[Condition], since: int) -> Iterator[RunRecord]:
        return totals.runs_where(self._documents, where, since)

    def first_time(self, where: Sequence[Condition] = ()) -> int | None:
        with self._client.checking_shape():
            return totals.first_time(self._documents, where)

    def last_time(self, scheduler: str, until: int) -> int | None:
        with self._client.checking_shape():
            return totals.last_time(self._documents, scheduler, until)

    def expect_indices(self) -> None:
        """Makes every read raise UnavailableError while the prefix has no index, as a mistyped one has not."""
        self._indices.expect_any()

    def _stored_job(self, document: Document) -> StoredJob:
        with self._client.checking_shape():
            job = msgspec.json.decode(document.source, type=_JobDocument)
            state = protocols.read_state(document.id, bytes(job.fold), job.ad)
        was_finished = state.description is not None and state.description.status.state is State.FINISHED
        return StoredJob(state, JobRevision(document.seq_no, document.term, job.revision, was_finished=was_finished))

    def _has_job(self, query: Json, *, from_event_logs: bool) -> bool:
        is_from_event_log = {"prefix": {"id": EVENT_LOG_PREFIX}}
        query = all_of(query, is_from_event_log if from_event_logs else none_of(is_from_event_log))
        request = {"size": 1, "_source": False, "query": query}
        return bool(self._documents.search(self._indices.search_target("jobs"), request).hits.hits)

    def _add(self, verb: str, documents: Sequence[tuple[Json, Struct]]) -> None:
        """Writes each record to its target, after creating the indices that are missing."""
        for probe in self._documents.get_all({(target["_index"], _NO_SUCH_ID) for target, _ in documents}):
            self._indices.ensure(probe.index)
        self._documents.write_ignoring_conflicts([dsl.bulk_action(verb, *document) for document in documents])

    def _outlines(self, query: Json, target: str | None = None) -> Iterator[JobOutline]:
        request = {"size": _LARGEST_PAGE, "query": query, "sort": _OUTLINE_SORT, "stored_fields": "_none_"}
        pages = self._documents.pages(target or self._indices.complete_target("jobs"), request)
        with self._client.checking_shape():
            for hit in chain.from_iterable(pages):
                yield JobOutline._make(dsl.values_read(hit.sort))

    def _write_less(self, write: JobWrite, version: int, item: WriteResult) -> WriteResult:
        """Writes a job again without the parts that the server, or a proxy before it, has refused it for."""
        job_id = write.state.id
        for shrink, lost in _WAYS_TO_SHRINK:
            if item.status == TOO_LARGE:
                smaller = shrink(write)
                if smaller != write:
                    _log.warning("The job %s is too large for one request, so it is stored without %s", job_id, lost)
                write = smaller
                (item,) = self._documents.write([self._job_action(write, version)])
        if item.error and item.error.get("type") in _BAD_DOCUMENT:
            _log.warning("The ad of %s is stored but not indexed: %s", job_id, describe(item.error))
            (item,) = self._documents.write([self._job_action(write, version, searchable_ad=False)])
        return item

    def _job_action(self, write: JobWrite, version: int, *, searchable_ad: bool = True) -> bytes:
        job_id = write.state.id
        index = self._indices.name("jobs", job_id)
        document = job_document(write, version, self._types, searchable_ad=searchable_ad)
        if write.revision is None:
            self._indices.ensure(index)
            return dsl.bulk_action("create", {"_index": index, "_id": job_id}, document)
        revision = _revision_of(write)
        return dsl.bulk_action("index", dsl.if_unchanged(index, job_id, revision.seq_no, revision.term), document)

    def _run_actions(self, write: JobWrite, version: int) -> Iterator[bytes]:
        # A prune may have dropped the runs of a job that was finished, and been killed before it could put them back.
        runs = write.all_runs if _revision_of(write).was_finished else write.changed_runs
        if not runs and not write.dropped_run_ids:
            return
        index = self._indices.name("runs", write.state.id)
        self._indices.ensure(index)
        for run in runs:
            yield dsl.bulk_action("index", dsl.at_version(index, run.id, version), run)
        for run_id in write.dropped_run_ids:
            yield dsl.bulk_action("delete", dsl.at_version(index, run_id, version))


@dataclass
class _CheckpointDocument:
    """Keeps a consumer's checkpoint, which must be text, in one document beside the records."""

    documents: Documents
    index: str
    source: str

    def __str__(self) -> str:
        return f"the index {self.index}"

    def load(self) -> bytes | None:
        with self.documents.client.checking_shape():
            for document in self.documents.get([(self.index, self.source)]):
                return bytes(msgspec.json.decode(document.source)["checkpoint"].encode())
        return None

    def save(self, value: bytes) -> None:
        self.documents.indices.ensure(self.index)
        action = dsl.bulk_action("index", {"_index": self.index, "_id": self.source}, {"checkpoint": value.decode()})
        self.documents.write_ignoring_conflicts([action])


def _revision_of(write: JobWrite) -> JobRevision:
    return JobRevision._make(write.revision) if write.revision else JobRevision(0, 0, 0, was_finished=False)


def _submitted_about(number: str, seconds: int) -> Json:
    slack = protocols.SAME_SUBMISSION_SECONDS
    return all_of({"term": {"job_id": number}}, time_range("submit_time", gte=seconds - slack, lte=seconds + slack))
