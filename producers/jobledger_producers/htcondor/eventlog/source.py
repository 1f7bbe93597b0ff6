"""Reads a job event log as a Source: its rotated files first, then the live one as it grows."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import msgspec

from jobledger_producers.files.paths import name_of
from jobledger_producers.htcondor.eventlog.checkpoint import CHECKPOINT_VERSION, EventLogPosition, LoggedJobs
from jobledger_producers.htcondor.eventlog.reader import EventLogReader
from jobledger_producers.htcondor.eventlog.redaction import EventRedactor
from jobledger_producers.htcondor.eventlog.tracker import EventLogTracker
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.source import SourceStats, decode_checkpoint
from jobledger_schemas.events import Event, Heartbeat, Position


class EventLogCheckpoint(msgspec.Struct):
    """What is saved of a log that is followed by itself. Unlike an EventLogState, it is damaged if it lacks a part."""

    position: EventLogPosition = msgspec.field(name="place")
    jobs: LoggedJobs = msgspec.field(name="known")
    version: int = CHECKPOINT_VERSION


@dataclass(eq=False)
class LogSource(ABC):
    """The part of a LiveSource that is the same for one event log and for all those of a DAG."""

    # It need not exist yet.
    path: Path
    # Replaces the submit host's name.
    name: str | None
    labels: Sequence[str]
    attributes: AttributeSettings
    stats: SourceStats = field(default_factory=SourceStats, init=False)

    def __str__(self) -> str:
        return name_of(self.path)

    @cached_property
    def _new_tracker(self) -> Callable[[LoggedJobs], EventLogTracker]:
        return partial(EventLogTracker, self.name, self.labels, EventRedactor(self.attributes), self.stats)

    @abstractmethod
    def _logs(self) -> list[tuple[EventLogReader, LoggedJobs]]:
        """The logs that are being read. The first names the scheduler."""

    @property
    def scheduler(self) -> str | None:
        """The name given, else that of the latest job's submit host."""
        _, jobs = self._logs()[0]
        return self.name or jobs.scheduler

    def heartbeat(self, now: float) -> Heartbeat | None:
        if not (scheduler := self.scheduler):
            return None
        position = Position("event_log", offset=max(reader.position.newest_time for reader, _ in self._logs()))
        starts = (job.runs[-1].start_time for _, jobs in self._logs() for job in jobs.queued.values() if job.is_running)
        return Heartbeat("htcondor", scheduler, now, position, oldest_start_time=min(starts, default=None))

    def bytes_read(self) -> int:
        return sum(reader.bytes_read for reader, _ in self._logs())

    def bytes_unread(self) -> int:
        return sum(reader.bytes_unread() for reader, _ in self._logs())

    def close(self) -> None:
        for reader, _ in self._logs():
            reader.close()


@dataclass(eq=False)
class EventLogSource(LogSource):
    """The LiveSource of one job event log."""

    def __post_init__(self) -> None:
        self._reader = EventLogReader(self.path, EventLogPosition(), self.stats)
        self._tracker = self._new_tracker(LoggedJobs())
        self._bytes_saved = 0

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

    def _logs(self) -> list[tuple[EventLogReader, LoggedJobs]]:
        return [(self._reader, self._tracker.jobs)]

    def _release_rotated_files(self) -> None:
        """Only a job that was submitted before a file was rotated can still write to it."""
        for name, rotated in list(self._reader.position.rotated.items()):
            if all((each.job.submit_time or 0) > rotated.left_at for each in self._tracker.jobs.queued.values()):
                self._reader.release_rotated_file(name)
