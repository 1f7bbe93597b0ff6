"""A store's whole content as lines of JSON, which either store can take in again.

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
from jobledger_schemas.ids import parse_job_id
from jobledger_schemas.records import GapRecord, SampleRecord, SchedulerRecord

BACKUP_VERSION = 2
_FIRST_LINE = re.compile(rb'\s*\{\s*"jobledger_backup"\s*:')
_BATCH = 500
_BATCH_BYTES = 32 * 1024 * 1024
# A job's line has all its runs, at about 1 kB each.
LONGEST_LINE = 64 * 1024 * 1024
_LARGEST_AD = 4 * 1024 * 1024
_MAX_UNSOUND_LINES = 100_000


class _Job(Struct):
    id: str
    ad: Raw


class _Line(Struct):
    jobledger_backup: int | None = None
    fold: Raw = Raw()
    job: _Job | None = None
    sample: SampleRecord | None = None
    gap: GapRecord | None = None
    scheduler: SchedulerRecord | None = None
    lines: int | None = None


def is_backup(head: bytes) -> bool:
    return _FIRST_LINE.match(head) is not None


def backup_lines(store: Store) -> Iterator[dict[str, Any]]:
    yield {"jobledger_backup": BACKUP_VERSION}
    count = 0
    for count, line in enumerate(_content(store), 1):  # noqa: B007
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
    """Merge a backup with what the store has, and return its number of jobs. All sound lines are taken in."""
    batch, reading = _Batch(store), _Reading(name)
    jobs, content, stated = 0, 0, None
    try:
        for line, state, size in reading.sound(lines):
            if (line.jobledger_backup or 0) > BACKUP_VERSION:
                raise InputError(
                    f"{name} has format {line.jobledger_backup}, which is newer than ours", "Upgrade jobledger."
                )
            batch.add(line, state, size)
            jobs += line.job is not None
            content += line.jobledger_backup is None and line.lines is None
            stated = stated if line.lines is None else (stated or 0) + line.lines
    except InputError:
        batch.take_in()
        raise
    batch.take_in()
    if reading.first_fault or stated != content:
        cause = reading.first_fault or "is cut short, or lacks lines"
        raise InputError(f"The backup {name} {cause}; its {jobs} sound jobs are restored", "Use a whole copy.")
    return jobs


class _Reading:
    def __init__(self, name: str) -> None:
        self._name = name
        self.first_fault: str | None = None

    def sound(self, lines: Iterable[bytes]) -> Iterator[tuple[_Line, JobState | None, int]]:
        """Each with its job's state, and its length."""
        last_sound = 0
        for number, text in enumerate(lines, 1):
            if number - last_sound > _MAX_UNSOUND_LINES:
                raise InputError(
                    f"The backup {self._name} has over {_MAX_UNSOUND_LINES:,} blank or damaged lines after line "
                    f"{last_sound}, so the rest is not restored",
                    "Use a whole copy.",
                )
            if len(text) >= LONGEST_LINE:
                self.first_fault = self.first_fault or f"is over the limit of {LONGEST_LINE >> 20} MiB at line {number}"
            elif text.strip():
                try:
                    line, state = _decoded(text)
                except (msgspec.DecodeError, ValueError, RecursionError):
                    self.first_fault = self.first_fault or f"is damaged at line {number}"
                    continue
                last_sound = number
                yield line, state, len(text)


def _decoded(text: bytes) -> tuple[_Line, JobState | None]:
    line = msgspec.json.decode(text, type=_Line)
    if line.sample:
        parse_job_id(line.sample.job)
    if line.job and len(line.job.ad) > _LARGEST_AD:
        raise ValueError("no stored ad is so large")
    ad = msgspec.json.decode(line.job.ad, type=dict[str, Any]) if line.job else {}
    return line, read_state(line.job.id if line.job else "", bytes(line.fold), ad) if line.fold else None


class _Batch:
    def __init__(self, store: Store) -> None:
        self._store = store
        # A backup is restored whole into an empty store, whatever mix of sources it has.
        self._guard = DuplicateSourceGuard(store) if next(store.states(), None) else None
        self._states: list[JobState] = []
        self._samples: list[SampleRecord] = []
        self._source_records: list[SourceRecord] = []
        self._size = 0

    def add(self, line: _Line, state: JobState | None, size: int) -> None:
        self._states += filter(None, (state,))
        self._samples += filter(None, (line.sample,))
        self._source_records += filter(None, (line.gap, line.scheduler))
        self._size += size
        if len(self._states) + len(self._samples) + len(self._source_records) >= _BATCH or self._size >= _BATCH_BYTES:
            self.take_in()

    def take_in(self) -> None:
        if self._guard:
            self._guard.require_one_source(state.description.job for state in self._states if state.description)
        index_jobs(self._store, self._states)
        if self._samples:
            self._store.add_samples(self._samples)
        if self._source_records:
            self._store.add_source_records(self._source_records)
        self._states, self._samples, self._source_records, self._size = [], [], [], 0
