"""Records in monthly indices. A job's document is written first, and its runs are versioned by it."""

import logging
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, starmap
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from jobledger_consumers.ledger.notes import Note
from jobledger_consumers.ledger.policy import NO_POLICY, Policy
from jobledger_consumers.ledger.state import JobState, encode_state
from jobledger_consumers.stores.elasticsearch import totals
from jobledger_consumers.stores.elasticsearch.attributes import TypedAttributes, terms_of
from jobledger_consumers.stores.elasticsearch.client import SearchClient, describe
from jobledger_consumers.stores.elasticsearch.documents import Document, Documents
from jobledger_consumers.stores.elasticsearch.indices import Indices
from jobledger_consumers.stores.elasticsearch.pruning import PrunableIndices
from jobledger_consumers.stores.elasticsearch.removal import Removal
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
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
from jobledger_consumers.stores.questions import Condition, Present, Question, Split, Step
from jobledger_runtime.errors import UnavailableError
from jobledger_schemas.ids import EVENT_LOG_PREFIX
from jobledger_schemas.records import JobRecord, RunRecord, SampleRecord
from jobledger_schemas.terms import Flag

_log = logging.getLogger(__name__)
_encode = msgspec.json.encode

# Asking an index for this tells whether the index exists.
_NO_SUCH_ID = "-"
_LARGEST_PAGE = 10_000
# Each takes up to three of the 1,024 clauses that a server may allow a query.
_MOST_SUBMISSIONS = 300
_NO_NUMBER = -(2**62)
_OUTLINE_SORT = [
    name if kinds_in(JobRecord)[name] is Kind.TEXT else {name: {"missing": _NO_NUMBER}}
    for name in (column.replace("dag_", "dag.") for column in JobOutline._fields)
]


class _Folded(Struct):
    fold: Raw
    revision: int = 0
    ad: dict[str, Any] = field(default_factory=dict)


class ElasticsearchStore:
    writers_at_once = 3

    def __init__(
        self, settings: ElasticsearchSettings, attribute_types: Mapping[str, str], policy: Policy = NO_POLICY
    ) -> None:
        self.policy = policy
        self._name = f"Elasticsearch at {settings.url}"
        self._prefix = settings.prefix
        self._client = SearchClient(settings)
        self._indices = Indices(self._client, settings, attribute_types)
        self._documents = Documents(self._client, self._indices)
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

    def removal(self) -> Removal:
        return Removal(self._client, self._indices)

    def prunable(self) -> PrunableIndices:
        return PrunableIndices(self._client, self._indices, self._documents)

    def require_server(self) -> None:
        """Raises UnavailableError unless the server answers, and knows us."""
        self._indices.existing("jobs")

    def refresh(self) -> None:
        """Make what was written searchable now, if we may; otherwise it is within a second."""
        with suppress(UnavailableError):
            self._client.ask("POST", f"/{','.join(map(self._indices.pattern, KINDS.values()))}/_refresh")

    def fetch(self, job_ids: Collection[str]) -> dict[str, StoredJob]:
        places = [(self._indices.name("jobs", job_id), job_id) for job_id in job_ids]
        places += {(self._indices.name("runs", job_id), _NO_SUCH_ID) for job_id in job_ids}
        return {document.id: _stored_job(document) for document in self._documents.get(places)}

    def write(self, writes: Sequence[JobWrite]) -> list[str]:
        conflicts: list[str] = []
        run_actions: list[bytes] = []
        # From the clock, so that runs are still replaced after a jobs index is deleted and filled again.
        now = time.time_ns() // 1_000_000
        revised = [(write, max(now, write.revision[2] + 1 if write.revision else 0)) for write in writes]
        items = self._documents.write(
            [self._job_action(write, revision, searchable_ad=True) for write, revision in revised]
        )
        for (write, revision), item in zip(revised, items, strict=True):
            if item.is_bad_document:
                _log.warning("The ad of %s is stored but not indexed: %s", write.state.id, describe(item.error or {}))
                (item,) = self._documents.write([self._job_action(write, revision, searchable_ad=False)])
            if self._documents.succeeded(item):
                run_actions += self._run_actions(write, revision)
            else:
                conflicts.append(write.state.id)
        self._documents.write_unless_there(run_actions)
        return conflicts

    def note(self, notes: Sequence[Note]) -> None:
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
        return any(
            self._has_job(list(starmap(_submitted, submissions[start : start + _MOST_SUBMISSIONS])), from_event_logs)
            for start in range(0, len(submissions), _MOST_SUBMISSIONS)
        )

    def jobs_submitted_as(self, submissions: Sequence[tuple[str, int]]) -> Iterator[JobOutline]:
        for start in range(0, len(submissions), _MOST_SUBMISSIONS):
            numbers, times = zip(*submissions[start : start + _MOST_SUBMISSIONS], strict=True)
            numbered = [{"terms": {"job_id": numbers}}, *({"prefix": {"job_id": f"{each}."}} for each in numbers)]
            span = {"range": {"submit_time": {"gte": min(times), "lte": max(times), "format": "epoch_second"}}}
            yield from self._outlines({"bool": {"should": numbered, "minimum_should_match": 1, "filter": span}})

    def has_event_logs(self) -> bool:
        return self._has_job([{"match_all": {}}], from_event_logs=True)

    def records(self, record_class: type[Record]) -> Iterator[Record]:
        documents = self._documents.having(KINDS[record_class], "id")
        return (msgspec.json.decode(document.source, type=record_class) for document in documents)

    def states(self) -> Iterator[JobState]:
        documents = chain(self._documents.having("jobs", "id"), self._documents.having("jobs", "alias"))
        return (_stored_job(document).state for document in documents)

    def look_up(self, record_class: type[Record], job_of: Mapping[str, str]) -> dict[str, Record]:
        places = ((self._indices.name(KINDS[record_class], job_id), each) for each, job_id in job_of.items())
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
        ids = list(dag_ids)
        for start in range(0, len(ids), _LARGEST_PAGE):
            yield from self._outlines({"terms": {"dag.parent": ids[start : start + _LARGEST_PAGE]}})

    def samples_of(self, job_id: str) -> Iterator[SampleRecord]:
        request = {"size": _LARGEST_PAGE, "query": {"term": {"job": job_id}}, "sort": "id"}
        return (
            msgspec.json.decode(hit.source, type=SampleRecord) for hit in self._documents.all_found("samples", request)
        )

    def totals(self, question: Question) -> list[Step]:
        return totals.totals(self._documents, question)

    def split_totals(self, question: Question, present: Present) -> Split:
        return totals.split_totals(self._documents, question, present)

    def runs_where(self, where: Sequence[Condition], since: int) -> Iterator[RunRecord]:
        return totals.runs_where(self._documents, where, since)

    def first_time(self) -> int | None:
        return totals.first_time(self._documents)

    def warn_if_empty(self) -> None:
        if not self._indices.existing("jobs"):
            _log.warning("There is no index %s yet; check [elasticsearch] prefix", self._indices.pattern("jobs"))

    def _has_job(self, alternatives: list[Any], from_event_logs: bool) -> bool:
        demand = "filter" if from_event_logs else "must_not"
        query = {"should": alternatives, "minimum_should_match": 1, demand: {"prefix": {"id": EVENT_LOG_PREFIX}}}
        return bool(self._documents.search("jobs", {"size": 1, "_source": False, "query": {"bool": query}}))

    def _ensure(self, kind_of_index: Mapping[str, str]) -> None:
        list(self._documents.get((index, _NO_SUCH_ID) for index in kind_of_index))
        for index, kind in kind_of_index.items():
            self._indices.ensure(kind, index)

    def _outlines(self, query: dict[str, Any]) -> Iterator[JobOutline]:
        # As the values to sort by, which is several times faster than any other way to get them.
        request = {"size": _LARGEST_PAGE, "query": query, "sort": _OUTLINE_SORT, "stored_fields": "_none_"}
        known = {_NO_NUMBER: None}.get
        for hit in self._documents.all_found("jobs", request):
            yield JobOutline._make(map(known, values := hit.sort or [], values))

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
        if not write.changed_runs and not write.dropped_run_ids:
            return
        index = self._indices.name("runs", write.state.id)
        self._indices.ensure("runs", index)
        yield from (_versioned(index, run.id, version, run) for run in write.changed_runs)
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


def _stored_job(document: Document) -> StoredJob:
    folded = msgspec.json.decode(document.source, type=_Folded)
    return StoredJob(read_state(document.id, folded.fold, folded.ad), (document.seq_no, document.term, folded.revision))
