"""Writes a store's whole content as lines of JSON, and restores that into either kind of store.

The first line has the format's version and the last the number of lines between, so a copy cut short is noticed.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from jobledger_consumers.indexer.duplicate_sources import DuplicateSourceGuard
from jobledger_consumers.indexer.fold import index_jobs
from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.state import JobState, encode_state
from jobledger_consumers.stores.protocols import SourceRecord, Store, read_state
from jobledger_runtime.errors import InputError
from jobledger_runtime.versions import NewerFormatError, require_known_format
from jobledger_schemas.ids import parse_job_id
from jobledger_schemas.records import GapRecord, SampleRecord, SchedulerRecord

BACKUP_VERSION = 2
_FIRST_LINE = re.compile(rb'\s*\{\s*"jobledger_backup"\s*:')
_BATCH_SIZE = 500
_BATCH_BYTES = 32 * 1024 * 1024
# A job's line has all its runs, at about 1 kB each.
_MAX_LINE_BYTES = 64 * 1024 * 1024
_MAX_AD_BYTES = 4 * 1024 * 1024
_MAX_BAD_LINES = 100_000


class _JobRecord(Struct):
    """The fields of a job's record that its state does not have. The rest is derived again."""

    id: str
    ad: Raw


class _BackupLine(Struct):
    """Any line of a backup: the first, the last, a job with its state, or one other record."""

    jobledger_backup: int | None = None
    fold: Raw = Raw()
    job: _JobRecord | None = None
    sample: SampleRecord | None = None
    gap: GapRecord | None = None
    scheduler: SchedulerRecord | None = None
    lines: int | None = None


def is_backup(head: bytes) -> bool:
    """Returns whether a file that begins with these bytes is a backup."""
    return _FIRST_LINE.match(head) is not None


def backup_lines(store: Store) -> Iterator[dict[str, Any]]:
    """Yields the lines of a backup, as objects to encode."""
    yield {"jobledger_backup": BACKUP_VERSION}
    count = 0
    for line in _content(store):
        count += 1
        yield line
    yield {"lines": count}


def _content(store: Store) -> Iterator[dict[str, Any]]:
    for state in store.states():
        records = derive(state, store.policy)
        yield (records._asdict() if records else {}) | {"fold": Raw(encode_state(state))}
    yield from ({"sample": sample} for sample in store.records(SampleRecord))
    yield from ({"gap": gap} for gap in store.records(GapRecord))
    yield from ({"scheduler": scheduler} for scheduler in store.records(SchedulerRecord))


def restore(name: str, lines: Iterable[bytes], store: Store) -> int:
    """Merges a backup with what the store has, and returns its number of jobs.

    If the backup is damaged or cut short, every valid line is still restored, and then InputError is raised.
    """
    batch = _RestoreBatch(store)
    reader = _LineReader(name)
    jobs = 0
    content_lines = 0
    # One for each backup, as several may have been joined into one file.
    stated_counts = []
    try:
        for line, state, size in reader.valid_lines(lines):
            batch.add(line, state, size)
            jobs += line.job is not None
            if line.lines is not None:
                stated_counts.append(line.lines)
            elif line.jobledger_backup is None:
                content_lines += 1
    except InputError:
        batch.flush()
        raise
    batch.flush()
    if reader.first_damage or not stated_counts or sum(stated_counts) != content_lines:
        cause = reader.first_damage or "is cut short, or lacks lines"
        raise InputError(f"The backup {name} {cause}; its {jobs} sound jobs are restored", "Use a whole copy.")
    return jobs


class _LineReader:
    """Decodes the lines of a backup, passes over those that are damaged, and remembers the first of them."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.first_damage: str | None = None

    def valid_lines(self, lines: Iterable[bytes]) -> Iterator[tuple[_BackupLine, JobState | None, int]]:
        """Yields each valid line with its job's state, and its length."""
        last_valid = 0
        for number, text in enumerate(lines, 1):
            if number - last_valid > _MAX_BAD_LINES:
                raise InputError(
                    f"The backup {self._name} has over {_MAX_BAD_LINES:,} blank or damaged lines after line "
                    f"{last_valid}, so the rest is not restored",
                    "Use a whole copy.",
                )
            if len(text) >= _MAX_LINE_BYTES:
                self.first_damage = (
                    self.first_damage or f"is over the limit of {_MAX_LINE_BYTES >> 20} MiB at line {number}"
                )
            elif text.strip():
                try:
                    line, state = _decoded(text)
                    require_known_format(self._name, line.jobledger_backup or 0, BACKUP_VERSION)
                except NewerFormatError as error:
                    # As an error of this input, so that `ingest` goes on with its other files.
                    raise InputError(error.cause, "Upgrade jobledger.") from error
                except (msgspec.DecodeError, ValueError, RecursionError):
                    self.first_damage = self.first_damage or f"is damaged at line {number}"
                    continue
                last_valid = number
                yield line, state, len(text)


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


class _RestoreBatch:
    """Collects the lines of a backup, and writes them to the store whenever there are enough."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # A backup is restored whole into an empty store, whatever mix of sources it has.
        self._guard = DuplicateSourceGuard(store) if next(store.states(), None) else None
        self._states: list[JobState] = []
        self._samples: list[SampleRecord] = []
        self._source_records: list[SourceRecord] = []
        self._size = 0

    def add(self, line: _BackupLine, state: JobState | None, size: int) -> None:
        self._states += filter(None, (state,))
        self._samples += filter(None, (line.sample,))
        self._source_records += filter(None, (line.gap, line.scheduler))
        self._size += size
        if (
            len(self._states) + len(self._samples) + len(self._source_records) >= _BATCH_SIZE
            or self._size >= _BATCH_BYTES
        ):
            self.flush()

    def flush(self) -> None:
        if self._guard:
            self._guard.require_one_source(state.description.job for state in self._states if state.description)
        index_jobs(self._store, self._states)
        if self._samples:
            self._store.add_samples(self._samples)
        if self._source_records:
            self._store.add_source_records(self._source_records)
        self._states = []
        self._samples = []
        self._source_records = []
        self._size = 0
