"""Writes a store's whole content as lines of JSON, and restores that into either kind of store.

The first line has the format's version and the last the number of lines between, so a copy cut short is noticed.
The billing documents come first, so that a restore prices the jobs by the backup's policy.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from jobledger_consumers.indexer.duplicate_sources import DuplicateSourceGuard
from jobledger_consumers.indexer.erasing import index_samples
from jobledger_consumers.indexer.fold import index_jobs
from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.state import JobState, encode_state
from jobledger_consumers.maintenance.backup_documents import BackupDocument, DocumentRestore, documents_to_back_up
from jobledger_consumers.stores.policies import policy_for_reading
from jobledger_consumers.stores.protocols import Store, read_state
from jobledger_runtime.errors import InputError
from jobledger_runtime.versions import NewerFormatError, require_known_format
from jobledger_schemas.ids import parse_job_id
from jobledger_schemas.records import GapRecord, ReadingRecord, SampleRecord, SchedulerRecord

BACKUP_VERSION = 4
_FIRST_LINE = re.compile(rb'\s*\{\s*"jobledger_backup"\s*:')
_BATCH_SIZE = 500
_BATCH_BYTES = 32 * 1024 * 1024
# A job's line has all its runs, at about 1 kB each.
_MAX_LINE_BYTES = 64 * 1024 * 1024
_MAX_AD_BYTES = 4 * 1024 * 1024
_MAX_BAD_LINES = 100_000
_OTHER_RECORDS: dict[str, Any] = {
    "sample": SampleRecord,
    "gap": GapRecord,
    "scheduler": SchedulerRecord,
    "reading": ReadingRecord,
}


class _JobRecord(Struct):
    """The fields of a job's record that its state does not have. The rest is derived again."""

    id: str
    ad: Raw


class _BackupLine(Struct):
    """Any line of a backup: the first, the last, a billing document, a job with its state, or one other record."""

    jobledger_backup: int | None = None
    document: BackupDocument | None = None
    fold: Raw = Raw()
    job: _JobRecord | None = None
    sample: SampleRecord | None = None
    gap: GapRecord | None = None
    scheduler: SchedulerRecord | None = None
    reading: ReadingRecord | None = None
    lines: int | None = None


def is_backup(head: bytes) -> bool:
    """Returns whether a file that begins with these bytes is a backup."""
    return _FIRST_LINE.match(head) is not None


def backup_lines(store: Store) -> Iterator[dict[str, Any]]:
    """Yields the lines of a backup, as objects to encode."""
    yield {"jobledger_backup": BACKUP_VERSION}
    count = 0
    for line in _content_lines(store):
        yield line
        count += 1
    yield {"lines": count}


def _content_lines(store: Store) -> Iterator[dict[str, Any]]:
    document_ids: set[str] = set()
    yield from ({"document": each} for each in documents_to_back_up(store, document_ids))
    policy = policy_for_reading(store)
    for state in store.states():
        records = derive(state, policy)
        yield (records._asdict() if records else {}) | {"fold": Raw(encode_state(state))}
    for name, record_class in _OTHER_RECORDS.items():
        yield from ({name: record} for record in store.records(record_class))
    # A prune may have dropped jobs meanwhile, and then only its summary has their usage.
    yield from ({"document": each} for each in documents_to_back_up(store, document_ids, "pruned/"))


def restore(name: str, lines: Iterable[bytes], store: Store) -> int:
    """Merges a backup with what the store has, and returns its number of jobs.

    If the backup is damaged or cut short, every valid line is still restored, and then InputError is raised.
    """
    restoring = _Restore(name, store)
    try:
        restoring.read(lines)
    except InputError:
        restoring.flush()
        raise
    restoring.flush()
    if restoring.damage:
        cause = f"The backup {name} {restoring.damage}; its {restoring.jobs} sound jobs are restored"
        raise InputError(cause, "Use a whole copy.")
    return restoring.jobs


class _Restore:
    """Writes the valid lines of a backup to the store in batches, and remembers the first damage."""

    def __init__(self, name: str, store: Store) -> None:
        self._name = name
        self._store = store
        # A backup is restored whole into an empty store, whatever mix of sources it has.
        self._guard = DuplicateSourceGuard(store) if next(store.states(), None) else None
        self._documents = DocumentRestore(name, store)
        self._has_written_jobs = False
        self._batch: list[tuple[_BackupLine, JobState | None]] = []
        self._batch_bytes = 0
        self.jobs = 0
        self.damage: str | None = None

    def read(self, texts: Iterable[bytes]) -> None:
        content_lines = 0
        # One for each backup, as several may have been joined into one file.
        stated_counts = []
        last_valid = 0
        for number, text in enumerate(texts, 1):
            if number - last_valid > _MAX_BAD_LINES:
                raise InputError(
                    f"The backup {self._name} has over {_MAX_BAD_LINES:,} blank or damaged lines after line "
                    f"{last_valid}, so the rest is not restored",
                    "Use a whole copy.",
                )
            if line := self._add(text, number):
                last_valid = number
                if line.lines is not None:
                    stated_counts.append(line.lines)
                elif line.jobledger_backup is None:
                    content_lines += 1
        if not stated_counts or sum(stated_counts) != content_lines:
            self.damage = self.damage or "is cut short, or lacks lines"

    def _add(self, text: bytes, number: int) -> _BackupLine | None:
        """Adds a line to the batch and returns it, unless it is blank or damaged."""
        if len(text) >= _MAX_LINE_BYTES:
            self.damage = self.damage or f"is over the limit of {_MAX_LINE_BYTES >> 20} MiB at line {number}"
            return None
        try:
            line, state = _decoded(text)
            require_known_format(self._name, line.jobledger_backup or 0, BACKUP_VERSION)
        except NewerFormatError as error:
            # As an error of this input, so that `ingest` goes on with its other files.
            raise InputError(error.cause, "Upgrade jobledger.") from error
        except (msgspec.DecodeError, ValueError, RecursionError):
            if text.strip():
                self.damage = self.damage or f"is damaged at line {number}"
            return None
        if line.document:
            self._documents.take(line.document)
            return line
        self.jobs += line.job is not None
        self._batch.append((line, state))
        self._batch_bytes += len(text)
        if len(self._batch) >= _BATCH_SIZE or self._batch_bytes >= _BATCH_BYTES:
            self.flush()
        return line

    def flush(self) -> None:
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        states = [state for _, state in batch if state]
        if self._guard:
            self._guard.require_one_source(state.description.job for state in states if state.description)
        self._documents.finish(has_jobs=self._guard is not None or self._has_written_jobs)
        self._has_written_jobs |= bool(states)
        index_jobs(self._store, states)
        if samples := [line.sample for line, _ in batch if line.sample]:
            index_samples(self._store, samples)
        if source_records := [each for line, _ in batch for each in (line.gap, line.scheduler, line.reading) if each]:
            self._store.add_source_records(source_records)


def _decoded(text: bytes) -> tuple[_BackupLine, JobState | None]:
    line = msgspec.json.decode(text, type=_BackupLine)
    if line.sample:
        parse_job_id(line.sample.job)
    if line.job and len(line.job.ad) > _MAX_AD_BYTES:
        raise ValueError("no stored ad is so large")
    ad = msgspec.json.decode(line.job.ad, type=dict[str, Any]) if line.job else {}
    job_id = line.job.id if line.job else ""
    state = read_state(job_id, bytes(line.fold), ad) if line.fold else None
    return line, state
