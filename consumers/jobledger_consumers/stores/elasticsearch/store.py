"""Records in monthly indices. A job's document is written first, and its runs are versioned by it."""

import logging
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct, field

from jobledger_consumers.ledger.state import NewerStateError, decode_state, encode_state
from jobledger_consumers.stores.elasticsearch.attributes import TypedAttributes, terms_of
from jobledger_consumers.stores.elasticsearch.client import NDJSON, SearchClient, describe
from jobledger_consumers.stores.elasticsearch.indices import IndexKind, Indices
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.protocols import JobWrite, StoredJob, refuse_newer
from jobledger_runtime.errors import JobledgerError, UnavailableError
from jobledger_schemas.records import JobRecord, RunRecord
from jobledger_schemas.terms import Flag

Record = TypeVar("Record", JobRecord, RunRecord)

_log = logging.getLogger(__name__)
_encode = msgspec.json.encode

_BULK_BYTES = 5 * 1024 * 1024
_PAGE = 500
_CONFLICT = 409
# Other 400s, such as a closed index or the shard limit, are for the operator to mend.
_BAD_DOCUMENT = ("document_parsing_exception", "mapper_parsing_exception")


class _Source(Struct):
    fold: Raw
    revision: int = 0
    ad: dict[str, Any] = field(default_factory=dict)


class _Fetched(Struct):
    index: str = field(name="_index")
    id: str = field(name="_id")
    seq_no: int = field(name="_seq_no", default=0)
    term: int = field(name="_primary_term", default=0)
    source: _Source | None = field(name="_source", default=None)
    error: dict[str, Any] | None = None


class _FetchAnswer(Struct):
    docs: list[_Fetched]


class _Item(Struct):
    status: int
    error: dict[str, Any] | None = None

    @property
    def is_bad_document(self) -> bool:
        return self.error is not None and self.error.get("type") in _BAD_DOCUMENT


class _BulkAnswer(Struct):
    items: list[dict[str, _Item]]


class ElasticsearchStore:
    def __init__(self, settings: ElasticsearchSettings, attribute_types: Mapping[str, str]) -> None:
        self._name = f"Elasticsearch at {settings.url}"
        self._prefix = settings.prefix
        self._client = SearchClient(settings)
        self._indices = Indices(self._client, settings, attribute_types)
        self._typed = TypedAttributes(attribute_types)

    def __str__(self) -> str:
        return self._name

    def close(self) -> None:
        self._client.close()

    def identity(self) -> str:
        return self._prefix

    def set_up(self) -> list[str]:
        """Install the index templates, and return their names."""
        return [self._indices.set_up("runs"), self._indices.set_up("jobs")]

    def require_server(self) -> None:
        """Raises UnavailableError unless the server answers, and knows us."""
        self._indices.existing("jobs")

    def refresh(self) -> None:
        """Make what was written searchable now, if we may; otherwise it is within a second."""
        with suppress(UnavailableError):
            self._client.ask("POST", f"/{self._indices.pattern('jobs')},{self._indices.pattern('runs')}/_refresh")

    def fetch(self, job_ids: Collection[str]) -> dict[str, StoredJob]:
        wanted = [{"_index": self._indices.name("jobs", job_id), "_id": job_id} for job_id in job_ids]
        # Asking a runs index for nothing tells whether it exists.
        wanted += ({"_index": name, "_id": "-"} for name in {self._indices.name("runs", job_id) for job_id in job_ids})
        found = {}
        for fetched in self._client.read(self._client.ask("POST", "/_mget", {"docs": wanted}), _FetchAnswer).docs:
            if fetched.source:
                try:
                    state = decode_state(fetched.source.fold, fetched.source.ad)
                except NewerStateError as error:
                    raise refuse_newer(fetched.id, error) from error
                found[fetched.id] = StoredJob(state, (fetched.seq_no, fetched.term, fetched.source.revision))
            elif fetched.error and fetched.error.get("type") == "index_not_found_exception":
                self._indices.note_missing(fetched.index)
            elif fetched.error:
                # The job may well exist; taking it for new would overwrite it.
                forbidden = fetched.error.get("type") == "security_exception"
                raise self._client.refusal(403 if forbidden else 503, fetched.error)
        return found

    def write(self, writes: Sequence[JobWrite]) -> list[str]:
        conflicts: list[str] = []
        run_actions: list[bytes] = []
        # From the clock, so that runs are still replaced after a jobs index is deleted and filled again.
        now = time.time_ns() // 1_000_000
        revised = [(write, max(now, write.revision[2] + 1 if write.revision else 0)) for write in writes]
        items = self._bulk([self._job_action(write, revision, searchable_ad=True) for write, revision in revised])
        for (write, revision), item in zip(revised, items, strict=True):
            if item.is_bad_document:
                _log.warning("The ad of %s is stored but not indexed: %s", write.state.id, describe(item.error or {}))
                (item,) = self._bulk([self._job_action(write, revision, searchable_ad=False)])
            if self._succeeded(item):
                run_actions += self._run_actions(write, revision)
            else:
                conflicts.append(write.state.id)
        for item in self._bulk(run_actions):
            # A conflict here means that a later version of the job has written this run already.
            self._succeeded(item)
        return conflicts

    def jobs(self) -> Iterator[JobRecord]:
        return self._records("jobs", JobRecord)

    def runs(self) -> Iterator[RunRecord]:
        return self._records("runs", RunRecord)

    def _succeeded(self, item: _Item) -> bool:
        """False for a conflict. Any other failure raises."""
        if item.error and item.status != _CONFLICT:
            raise self._client.refusal(item.status, item.error)
        return item.error is None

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
            return b"%b\n%b\n" % (_encode(action), _encode(beside))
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
        target = {"_index": index, "version": version, "version_type": "external_gte"}
        for run in write.changed_runs:
            yield b"%b\n%b\n" % (_encode({"index": target | {"_id": run.id}}), _encode(run))
        for run_id in write.dropped_run_ids:
            yield _encode({"delete": target | {"_id": run_id}}) + b"\n"

    def _bulk(self, actions: list[bytes]) -> list[_Item]:
        items: list[_Item] = []
        for body in _bodies(actions):
            answer = self._client.ask("POST", "/_bulk?filter_path=items.*.status,items.*.error", body, NDJSON)
            items += (item for entry in self._client.read(answer, _BulkAnswer).items for item in entry.values())
        return items

    def _records(self, kind: IndexKind, record_class: type[Record]) -> Iterator[Record]:
        # A search passes over a closed index without a word.
        existing = self._indices.existing(kind)
        if not existing:
            _log.warning("There is no index %s yet; check [elasticsearch] prefix", self._indices.pattern(kind))
        if closed := [index for index, is_open in existing.items() if not is_open]:
            raise JobledgerError(f"The index {closed[0]} is closed, so records would be missing", "Open it.")
        target = f"/{self._indices.pattern(kind)}/_search?allow_partial_search_results=false"
        # An alias has a fold state and no record.
        search = {"size": _PAGE, "query": {"exists": {"field": "id"}}, "sort": "id", "track_total_hits": False}
        while hits := self._client.read(self._client.ask("POST", target, search))["hits"]["hits"]:
            yield from (msgspec.convert(hit["_source"], record_class) for hit in hits)
            search["search_after"] = hits[-1]["sort"]


def _bodies(actions: list[bytes]) -> Iterator[bytes]:
    start = size = 0
    for end, action in enumerate(actions, 1):
        size += len(action)
        if size >= _BULK_BYTES or end == len(actions):
            yield b"".join(actions[start:end])
            start, size = end, 0
