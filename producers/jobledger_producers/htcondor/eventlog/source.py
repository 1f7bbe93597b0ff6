"""A job event log as a Source: its rotated files, then the live one as it grows."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from jobledger_producers.checkpoints import decode_checkpoint
from jobledger_producers.follow import name_of, unreadable
from jobledger_producers.htcondor import bindings
from jobledger_producers.htcondor.eventlog.checkpoint import CHECKPOINT_VERSION, Checkpoint
from jobledger_producers.htcondor.eventlog.cursor import Cursor, Entry
from jobledger_producers.htcondor.eventlog.details import Details
from jobledger_producers.htcondor.eventlog.parsing import parse_event
from jobledger_producers.htcondor.eventlog.tracker import Tracker
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.source import Tally
from jobledger_runtime.errors import InputError
from jobledger_schemas.events import Event, Gap, Heartbeat, JobEvent, Position
from jobledger_schemas.ids import EVENT_LOG_PREFIX


class EventLogSource:
    def __init__(self, path: Path, name: str | None, labels: Sequence[str], attributes: AttributeSettings) -> None:
        """`path` need not exist yet. `name` stands in for the submit host's."""
        self.tally = Tally()
        self._path = path
        self._name = name
        self._cursor = Cursor(path, self.tally)
        self._tracker = Tracker(name, labels, Details(attributes), self.tally)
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

    def read(self) -> Sequence[Event] | None:
        if not bindings.load_job_event_reader():
            raise InputError(
                f"Cannot read {self} without HTCondor's Python bindings",
                "Run this on Linux, with the htcondor package installed.",
            )
        try:
            gaps_before, last_time = self.tally.gaps, self._cursor.place.newest_time
            entries = self._cursor.read()
            events: list[Event] = [] if entries is None else [*self._events_of(entries)]
            if self.tally.gaps > gaps_before:
                end_time = max(self._cursor.place.newest_time, last_time)
                gap_id = f"{EVENT_LOG_PREFIX}{self.scheduler or ''}#{last_time}"
                events.append(Gap(gap_id, "log_rotated", end_time, last_time or None, self.scheduler))
            return None if entries is None and not events else events
        except NotADirectoryError as error:
            raise InputError(f"A part of {self} is not a folder", "Check the path.") from error
        except OSError as error:
            raise unreadable(Path(error.filename or self._path), error) from error

    def checkpoint(self) -> bytes | None:
        if self._saved_at == self._cursor.bytes_read:
            return None
        self._saved_at = self._cursor.bytes_read
        return msgspec.json.encode(Checkpoint(self._cursor.place, self._tracker.known))

    def heartbeat(self, now: float) -> Heartbeat | None:
        position = Position("event_log", offset=self._cursor.place.newest_time)
        return Heartbeat("htcondor", self.scheduler, now, position) if self.scheduler else None

    def bytes_read(self) -> int:
        return self._cursor.bytes_read

    def bytes_unread(self) -> int:
        return self._cursor.bytes_unread()

    def close(self) -> None:
        self._cursor.close()

    def _events_of(self, entries: Iterator[Entry]) -> list[JobEvent]:
        events: list[JobEvent] = []
        now = time.time()
        for entry in entries:
            try:
                event = parse_event(entry)
            except ValueError:
                self._cursor.note_damage(entry.block)
                # HTCondor's reader waits a second before it gives up, so let the caller have a turn.
                break
            if event is None:
                continue
            try:
                events += self._tracker.observe(event, now)
            except Exception as error:
                self.tally.note_failed_job(event.job_id, error)
        return events
