"""A store's whole content as lines of JSON, which either store can take in again.

The first line has the format's version and the last the number of lines between, so a copy cut short is noticed.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from jobledger_consumers.indexer.fold import index_jobs
from jobledger_consumers.indexer.second_feed import SecondFeedGuard
from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.notes import Note
from jobledger_consumers.ledger.state import JobState, encode_state
from jobledger_consumers.stores.protocols import Store, read_state
from jobledger_runtime.errors import InputError
from jobledger_schemas.ids import parse_job_id
from jobledger_schemas.records import GapRecord, SampleRecord, SchedulerRecord

BACKUP_VERSION = 1
_FIRST_LINE = re.compile(rb'\s*\{\s*"jobledger_backup"\s*:')
_BATCH = 500


class _Job(Struct):
    id: str
    ad: dict[str, Any]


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
    # A backup is restored whole into an empty store, whatever mix of sources it has.
    guard = SecondFeedGuard(store) if next(store.states(), None) else None

    states: list[JobState] = []
    samples: list[SampleRecord] = []

    def take_in() -> None:
        if guard:
            guard.require_one_feed(state.description.job for state in states if state.description)
        index_jobs(store, states)
        if samples:
            store.add_samples(samples)
        states.clear()
        samples.clear()

    notes: list[Note] = []
    jobs, content, stated, damaged = 0, 0, None, []
    try:
        for number, text in enumerate(lines, 1):
            if not text.strip():
                continue
            try:
                line = msgspec.json.decode(text, type=_Line)
                if line.fold:
                    states.append(
                        read_state(line.job.id if line.job else "", line.fold, line.job.ad if line.job else {})
                    )
                if line.sample:
                    parse_job_id(line.sample.job)
            except (msgspec.DecodeError, ValueError, RecursionError):
                damaged.append(number)
                continue
            if (line.jobledger_backup or 0) > BACKUP_VERSION:
                raise InputError(
                    f"{name} has format {line.jobledger_backup}, which is newer than ours", "Upgrade jobledger."
                )
            notes += filter(None, (line.gap, line.scheduler))
            samples += filter(None, (line.sample,))
            jobs += line.job is not None
            content += line.jobledger_backup is None and line.lines is None
            stated = stated if line.lines is None else (stated or 0) + line.lines
            if len(states) + len(samples) >= _BATCH:
                take_in()
    except InputError:
        take_in()
        raise
    take_in()
    if notes:
        store.note(notes)
    if damaged or stated != content:
        cause = f"is damaged at line {damaged[0]}" if damaged else "is cut short, or lacks lines"
        raise InputError(f"The backup {name} {cause}; its {jobs} sound jobs are restored", "Use a whole copy.")
    return jobs
