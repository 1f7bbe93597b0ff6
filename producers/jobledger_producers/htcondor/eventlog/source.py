"""Reads a job event log as a Source: its rotated files first, then the live one as it grows."""

import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from jobledger_producers.checkpoints import decode_checkpoint
from jobledger_producers.files.paths import name_of
from jobledger_producers.htcondor.eventlog.checkpoint import (
    CHECKPOINT_VERSION,
    EventLogCheckpoint,
    EventLogPosition,
    EventLogState,
    LoggedJobs,
)
from jobledger_producers.htcondor.eventlog.reader import EventLogReader
from jobledger_producers.htcondor.eventlog.redaction import EventRedactor
from jobledger_producers.htcondor.eventlog.tracker import EventLogTracker
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.source import SourceStats
from jobledger_schemas.events import Event, Heartbeat, Position


class EventLogSource:
    """The LiveSource of one job event log."""

    def __init__(self, path: Path, name: str | None, labels: Sequence[str], attributes: AttributeSettings) -> None:
        """`path` need not exist yet. `name` replaces the submit host's name."""
        self.stats = SourceStats()
        self._name = name
        self._reader = EventLogReader(path, EventLogPosition(), self.stats)
        self._tracker = EventLogTracker(name, labels, EventRedactor(attributes), self.stats, LoggedJobs())
        self._bytes_saved = 0

    def __str__(self) -> str:
        return name_of(self._reader.path)

    @property
    def scheduler(self) -> str | None:
        """The name given, else that of the latest job's submit host."""
        return self._name or self._tracker.jobs.scheduler

    def restore(self, checkpoint: bytes) -> None:
        saved = decode_checkpoint(checkpoint, EventLogCheckpoint, CHECKPOINT_VERSION)
        self._reader.position = saved.position
        self._tracker.jobs = saved.jobs
        self.stats.note_time(saved.position.newest_time, time.time())

    def read(self) -> Sequence[Event] | None:
        if (batch := self._reader.read()) is None:
            self._release_rotated_files()
            return None
        log_events, missed = batch
        now = time.time()
        events = [event for each in log_events for event in self._tracker.observe(each, now)]
        return [*events, missed.as_gap(self.scheduler)] if missed else events

    def checkpoint(self) -> bytes | None:
        if self._bytes_saved == self._reader.bytes_read:
            return None
        self._bytes_saved = self._reader.bytes_read
        return msgspec.json.encode(EventLogCheckpoint(self._reader.position, self._tracker.jobs))

    def heartbeat(self, now: float) -> Heartbeat | None:
        return heartbeat_of([EventLogState(self._reader.position, self._tracker.jobs)], self.scheduler, now)

    def bytes_read(self) -> int:
        return self._reader.bytes_read

    def bytes_unread(self) -> int:
        return self._reader.bytes_unread()

    def close(self) -> None:
        self._reader.close()

    def _release_rotated_files(self) -> None:
        """Only a job that was submitted before a file was rotated can still write to it."""
        for name, rotated in list(self._reader.position.rotated.items()):
            if all((each.job.submit_time or 0) > rotated.left_at for each in self._tracker.jobs.queued.values()):
                self._reader.release_rotated_file(name)


def heartbeat_of(logs: Sequence[EventLogState], scheduler: str | None, now: float) -> Heartbeat | None:
    """The heartbeat of a source that reads these logs. None until the scheduler is known."""
    if not scheduler:
        return None
    position = Position("event_log", offset=max(log.position.newest_time for log in logs))
    starts = (job.runs[-1].start_time for log in logs for job in log.jobs.queued.values() if job.is_running)
    return Heartbeat("htcondor", scheduler, now, position, oldest_start_time=min(starts, default=None))
