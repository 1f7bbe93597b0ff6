"""Records in monthly indices. A job's document is written first, and its runs are versioned by it."""

import logging
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, starmap
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct, field

from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.notes import Note
from jobledger_consumers.ledger.policy import NO_POLICY, Policy
from jobledger_consumers.ledger.state import JobState, encode_state
from jobledger_consumers.stores.elasticsearch import totals
from jobledger_consumers.stores.elasticsearch.attributes import TypedAttributes, terms_of
from jobledger_consumers.stores.elasticsearch.checkpoints import Checkpoint
from jobledger_consumers.stores.elasticsearch.client import SearchClient, describe, in_parts
from jobledger_consumers.stores.elasticsearch.documents import Document, Written
from jobledger_consumers.stores.elasticsearch.indices import Indices
from jobledger_consumers.stores.elasticsearch.markers import GuardedDocuments
from jobledger_consumers.stores.elasticsearch.pruning import ElasticsearchPruner
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.shrinking import with_few_watches, with_small_ad
from jobledger_consumers.stores.elasticsearch.templates import Templates
from jobledger_consumers.stores.fields import Kind, kinds_in
from jobledger_consumers.stores.protocols import (
    KINDS,
    SAME_SUBMISSION_SECONDS,
    JobOutline,
    JobWrite,
    Record,
    StoredJob,
    read_state,
)
from jobledger_consumers.stores.queries import AggregateQuery, Bucket, Condition, Present, Split
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.storage.state_files import SavedState
from jobledger_schemas.ids import EVENT_LOG_PREFIX
from jobledger_schemas.records import JobRecord, RunRecord, SampleRecord
from jobledger_schemas.terms import Flag, State

_log = logging.getLogger(__name__)
_encode = msgspec.json.encode

# Asking an index for this tells whether the index exists.
_NO_SUCH_ID = "-"
_LARGEST_PAGE = 10_000
# Each takes up to three of the 1,024 clauses that a server may allow a query.
_MAX_SUBMISSIONS = 300
_NO_NUMBER = -(2**62)
_OUTLINE_SORT = [
    name if kinds_in(JobRecord)[name] is Kind.TEXT else {name: {"missing": _NO_NUMBER}}
    for name in (column.replace("dag_", "dag.") for column in JobOutline._fields)
]

_Shape = TypeVar("_Shape")


class _Folded(Struct):
    fold: Raw
    revision: int = 0
    ad: dict[str, Any] = field(default_factory=dict)


class ElasticsearchStore:
    max_writers = 3

    def __init__(
        self, settings: ElasticsearchSettings, attribute_types: Mapping[str, str], policy: Policy = NO_POLICY
    ) -> None:
        self.policy = policy
        self._name = f"Elasticsearch at {settings.url}"
        self._prefix = settings.prefix
        self._client = SearchClient(settings)
        self._indices = Indices(self._client, settings, attribute_types)
        self._documents = GuardedDocuments(self._client, self._indices)
        self._typed = TypedAttributes(attribute_types)

    def __str__(self) -> str:
        return self._name

    def close(self) -> None:
        self._client.close()

    def identity(self) -> str:
        return self._prefix

    def set_up(self) -> list[str]:
        """Install the index templates, and return their names."""
        return self.templates().set_up()

    def templates(self) -> Templates:
        return Templates(self._client, self._indices)

    def pruner(self) -> ElasticsearchPruner:
        return ElasticsearchPruner(self._client, self._indices, self._documents)

    def checkpoint_of(self, source: str) -> SavedState:
        return Checkpoint(self._client, self._indices, self._documents, source)

    def require_reachable(self) -> None:
        self._indices.existing("jobs")

    require_server = require_reachable

    def require_undamaged(self, kinds: Sequence[str] = ()) -> None:
        """The server checks its own files, and a search that misses a shard raises."""

    def refresh(self) -> None:
        """Make what was written searchable now, if we may; otherwise it is within a second."""
        with suppress(UnavailableError):
            self._client.ask("POST", f"/{','.join(map(self._indices.pattern, KINDS.values()))}/_refresh")

    def fetch(self, job_ids: Collection[str]) -> dict[str, StoredJob]:
        places = [(self._indices.name("jobs", job_id), job_id) for job_id in job_ids]
        places += {(self._indices.name("runs", job_id), _NO_SUCH_ID) for job_id in job_ids}
        return {document.id: self._stored_job(document) for document in self._documents.get(places)}

    def write(self, writes: Sequence[JobWrite]) -> list[str]:
        conflicts: list[str] = []
        run_actions: list[bytes] = []
        # From the clock, so that runs are still replaced after a jobs index is deleted and filled again.
        now = time.time_ns() // 1_000_000
        revised = [(write, max(now, write.revision[2] + 1 if write.revision else 0)) for write in writes]
        items = self._documents.write(
            [self._job_action(write, revision, searchable_ad=True) for write, revision in revised], may_compress=False
        )
        for (write, revision), item in zip(revised, items, strict=True):
            if self._documents.succeeded(self._write_less(write, revision, item) if item.error else item):
                run_actions += self._run_actions(write, revision)
            else:
                conflicts.append(write.state.id)
        self._documents.write_unless_there(run_actions)
        return conflicts

    def add_notes(self, notes: Sequence[Note]) -> None:
        indices = {kind: self._indices.only(kind) for kind in {KINDS[type(note)] for note in notes}}
        self._ensure({index: kind for kind, index in indices.items()})
        self._documents.write_unless_there(
            [_versioned(indices[KINDS[type(note)]], note.id, int(note.timestamp.timestamp()), note) for note in notes]
        )

    def add_samples(self, samples: Sequence[SampleRecord]) -> None:
        indices = [self._indices.name("samples", sample.job) for sample in samples]
        self._ensure(dict.fromkeys(indices, "samples"))
        self._documents.write_unless_there(
            [
                b"%b\n%b\n" % (_encode({"create": {"_index": index, "_id": sample.id}}), _encode(sample))
                for index, sample in zip(indices, samples, strict=True)
            ]
        )

    def has_jobs_of(self, scheduler: str, *, from_event_logs: bool) -> bool:
        behind_a_name = "*@" + re.sub(r"([*?\\])", r"\\\1", scheduler)
        named: list[Any] = [
            {"terms": {"scheduler": [scheduler, scheduler.rpartition("@")[2]]}},
            {"wildcard": {"scheduler": behind_a_name}},
        ]
        return self._has_job(named, from_event_logs)

    def has_any_submission(self, submissions: Sequence[tuple[str, int]], *, from_event_logs: bool) -> bool:
        def ask(some: Sequence[tuple[str, int]]) -> list[bool]:
            return [self._has_job(list(starmap(_submitted, some)), from_event_logs)]

        return any(in_parts(submissions, ask, _MAX_SUBMISSIONS))

    def jobs_submitted_as(self, submissions: Sequence[tuple[str, int]]) -> Iterator[JobOutline]:
        for start in range(0, len(submissions), _MAX_SUBMISSIONS):
            numbers, times = zip(*submissions[start : start + _MAX_SUBMISSIONS], strict=True)
            numbered = [{"terms": {"job_id": numbers}}, *({"prefix": {"job_id": f"{each}."}} for each in numbers)]
            span = {"range": {"submit_time": {"gte": min(times), "lte": max(times), "format": "epoch_second"}}}
            query = {"bool": {"should": numbered, "minimum_should_match": 1, "filter": span}}
            # Of the open indices: one that is closed must not stop a consumer.
            yield from self._outlines(query, self._indices.searched("jobs"))

    def has_event_logs(self) -> bool:
        return self._has_job([{"match_all": {}}], from_event_logs=True)

    def records(self, record_class: type[Record]) -> Iterator[Record]:
        documents = self._documents.having(KINDS[record_class], "id")
        return (self._source_of(document, record_class) for document in documents)

    def states(self) -> Iterator[JobState]:
        documents = chain(self._documents.having("jobs", "id"), self._documents.having("jobs", "alias"))
        return (self._stored_job(document).state for document in documents)

    def look_up(self, record_class: type[Record], job_of: Mapping[str, str]) -> dict[str, Record]:
        places = ((self._indices.name(KINDS[record_class], job_id), each) for each, job_id in job_of.items())
        with self._client.checking_shape():
            sources = {document.id: msgspec.json.decode(document.source) for document in self._documents.get(places)}
            return {each: msgspec.convert(source, record_class) for each, source in sources.items() if "id" in source}

    def job_ids(self, since: int | None) -> Iterator[str]:
        over = {"range": {"end_time": {"lt": since or 0, "format": "epoch_second"}}}
        return (job.id for job in self._outlines({"bool": {"filter": {"exists": {"field": "id"}}, "must_not": over}}))

    def jobs_numbered(self, number: str, scheduler: str | None) -> Iterator[JobOutline]:
        numbered = [
            query
            for name in ("job_id", "array_id")
            for query in ({"term": {name: number}}, {"prefix": {name: f"{number}."}})
        ]
        named = [] if scheduler is None else [{"term": {"scheduler": scheduler}}]
        return self._outlines({"bool": {"should": numbered, "minimum_should_match": 1, "filter": named}})

    def jobs_submitted_by(self, dag_ids: Collection[str]) -> Iterator[JobOutline]:
        # Each part as a list, so that one that is refused at a later page gives no job twice.
        return in_parts(list(dag_ids), lambda ids: list(self._outlines({"terms": {"dag.parent": ids}})), _LARGEST_PAGE)

    def samples_of(self, job_id: str) -> Iterator[SampleRecord]:
        request = {"size": _LARGEST_PAGE, "query": {"term": {"job": job_id}}, "sort": "id"}
        return (self._source_of(hit, SampleRecord) for hit in self._documents.all_found("samples", request))

    def totals(self, query: AggregateQuery) -> list[Bucket]:
        with self._client.checking_shape():
            return totals.totals(self._documents, query)

    def split_totals(self, query: AggregateQuery, present: Present) -> Split:
        with self._client.checking_shape():
            return totals.split_totals(self._documents, query, present)

    def runs_where(self, where: Sequence[Condition], since: int) -> Iterator[RunRecord]:
        return (self._source_of(hit, RunRecord) for hit in totals.runs_where(self._documents, where, since))

    def first_time(self) -> int | None:
        with self._client.checking_shape():
            return totals.first_time(self._documents)

    def expect_indices(self) -> None:
        """Have every read raise UnavailableError while the prefix has no index, as a mistyped one has not."""
        self._indices.expect_any()

    def _source_of(self, document: Document, shape: type[_Shape]) -> _Shape:
        with self._client.checking_shape():
            return msgspec.json.decode(document.source, type=shape)

    def _stored_job(self, document: Document) -> StoredJob:
        with self._client.checking_shape():
            folded = msgspec.json.decode(document.source, type=_Folded)
            state = read_state(document.id, folded.fold, folded.ad)
        was_finished = state.description is not None and state.description.status.state is State.FINISHED
        return StoredJob(state, (document.seq_no, document.term, folded.revision, was_finished))

    def _has_job(self, alternatives: list[Any], from_event_logs: bool) -> bool:
        demand = "filter" if from_event_logs else "must_not"
        query = {"should": alternatives, "minimum_should_match": 1, demand: {"prefix": {"id": EVENT_LOG_PREFIX}}}
        return bool(self._documents.search("jobs", {"size": 1, "_source": False, "query": {"bool": query}}))

    def _ensure(self, kind_of_index: Mapping[str, str]) -> None:
        list(self._documents.get((index, _NO_SUCH_ID) for index in kind_of_index))
        for index, kind in kind_of_index.items():
            self._indices.ensure(kind, index)

    def _outlines(self, query: dict[str, Any], target: str | None = None) -> Iterator[JobOutline]:
        # As the values to sort by, which is several times faster than any other way to get them.
        request = {"size": _LARGEST_PAGE, "query": query, "sort": _OUTLINE_SORT, "stored_fields": "_none_"}
        known = {_NO_NUMBER: None}.get
        with self._client.checking_shape():
            for hit in chain.from_iterable(self._documents.pages(target or self._indices.whole("jobs"), request)):
                yield JobOutline._make(map(known, values := hit.sort or [], values))

    def _write_less(self, write: JobWrite, revision: int, item: Written) -> Written:
        """Write a job again without the parts that the server, or a proxy before it, has refused it for."""
        job_id = write.state.id
        for shrunk, lost in ((with_small_ad, "the large values of its ad"), (with_few_watches, "older sample totals")):
            if item.is_too_large:
                whole, write = write, shrunk(write)
                if write != whole:
                    _log.warning("The job %s is too large for one request, so it is stored without %s", job_id, lost)
                (item,) = self._documents.write([self._job_action(write, revision, searchable_ad=True)])
        if item.is_bad_document:
            _log.warning("The ad of %s is stored but not indexed: %s", job_id, describe(item.error or {}))
            (item,) = self._documents.write([self._job_action(write, revision, searchable_ad=False)])
        return item

    def _job_action(self, write: JobWrite, revision: int, *, searchable_ad: bool) -> bytes:
        state, record = write.state, write.record
        target: dict[str, Any] = {"_index": self._indices.name("jobs", state.id), "_id": state.id}
        if write.revision:
            action = {"index": target | {"if_seq_no": write.revision[0], "if_primary_term": write.revision[1]}}
        else:
            self._indices.ensure("jobs", target["_index"])
            action = {"create": target}
        beside: dict[str, Any] = {"revision": revision, "fold": Raw(encode_state(state))}
        if record is None:
            return b"%b\n%b\n" % (_encode(action), _encode(beside | {"alias": state.id}))
        if searchable_ad:
            beside["ad_terms"] = terms_of(record.ad, state.ad_source.descriptive if state.ad_source else 0)
            beside["ad_typed"] = self._typed.values_in(record.ad)
        else:
            record = msgspec.structs.replace(record, flags=tuple(sorted({*record.flags, Flag.AD_NOT_INDEXED.value})))
        # The two JSON objects, joined into one.
        return b"%b\n%b,%b\n" % (_encode(action), _encode(record)[:-1], _encode(beside)[1:])

    def _run_actions(self, write: JobWrite, version: int) -> Iterator[bytes]:
        runs = write.changed_runs
        # A prune may have dropped the runs of a job that was finished, and been killed before it could put them back.
        if write.revision and write.revision[3] and (records := derive(write.state, self.policy)):
            runs = records.runs
        if not runs and not write.dropped_run_ids:
            return
        index = self._indices.name("runs", write.state.id)
        self._indices.ensure("runs", index)
        yield from (_versioned(index, run.id, version, run) for run in runs)
        yield from (_versioned(index, run_id, version, None) for run_id in write.dropped_run_ids)


def _submitted(job_id: str, at: int) -> dict[str, Any]:
    span = {"gte": at - SAME_SUBMISSION_SECONDS, "lte": at + SAME_SUBMISSION_SECONDS, "format": "epoch_second"}
    return {"bool": {"filter": [{"term": {"job_id": job_id}}, {"range": {"submit_time": span}}]}}


def _versioned(index: str, document_id: str, version: int, record: Struct | None) -> bytes:
    """The action that writes the record, or deletes it, unless a later version is there."""
    target = {"_index": index, "_id": document_id, "version": version, "version_type": "external_gte"}
    if record is None:
        return _encode({"delete": target}) + b"\n"
    return b"%b\n%b\n" % (_encode({"index": target}), _encode(record))
