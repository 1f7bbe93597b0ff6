"""A job event log as a Source: its rotated files, then the live one as it grows."""

import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from jobledger_producers.checkpoints import decode_checkpoint
from jobledger_producers.files.lines import name_of
from jobledger_producers.htcondor.eventlog.checkpoint import CHECKPOINT_VERSION, Checkpoint
from jobledger_producers.htcondor.eventlog.cursor import Cursor
from jobledger_producers.htcondor.eventlog.details import Details
from jobledger_producers.htcondor.eventlog.reader import read_batch
from jobledger_producers.htcondor.eventlog.tracker import Tracker
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.source import SourceStats
from jobledger_schemas.events import Event, Heartbeat, Position


class EventLogSource:
    def __init__(self, path: Path, name: str | None, labels: Sequence[str], attributes: AttributeSettings) -> None:
        """`path` need not exist yet. `name` stands in for the submit host's."""
        self.stats = SourceStats()
        self._path = path
        self._name = name
        self._cursor = Cursor(path, self.stats)
        self._tracker = Tracker(name, labels, Details(attributes), self.stats)
        self._saved_at = 0

    def __str__(self) -> str:
        return name_of(self._path)

    @property
    def scheduler(self) -> str | None:
        """The name given, else that of the latest job's submit host."""
        return self._name or self._tracker.known.scheduler

    def restore(self, checkpoint: bytes) -> None:
        saved = decode_checkpoint(checkpoint, Checkpoint, CHECKPOINT_VERSION)
        self._cursor.place, self._tracker.known = saved.place, saved.known
        self.stats.note_time(saved.place.newest_time, time.time())

    def read(self) -> Sequence[Event] | None:
        if (batch := read_batch(self._cursor)) is None:
            self._cursor.release_earlier_files(self._has_job_from_before)
            return None
        now = time.time()
        events = [event for logged in batch.events for event in self._tracker.observe(logged, now)]
        return [*events, batch.missed.as_gap(self.scheduler)] if batch.missed else events

    def checkpoint(self) -> bytes | None:
        if self._saved_at == self._cursor.bytes_read:
            return None
        self._saved_at = self._cursor.bytes_read
        return msgspec.json.encode(Checkpoint(self._cursor.place, self._tracker.known))

    def heartbeat(self, now: float) -> Heartbeat | None:
        position = Position("event_log", offset=self._cursor.place.newest_time)
        oldest = self._tracker.known.oldest_start_time()
        return (
            Heartbeat("htcondor", self.scheduler, now, position, oldest_start_time=oldest) if self.scheduler else None
        )

    def bytes_read(self) -> int:
        return self._cursor.bytes_read

    def bytes_unread(self) -> int:
        return self._cursor.bytes_unread()

    def close(self) -> None:
        self._cursor.close()

    def _has_job_from_before(self, moment: int) -> bool:
        return any((tracked.job.submit_time or 0) <= moment for tracked in self._tracker.known.queued.values())
