"""A log's events, parsed, a batch at a time."""

from pathlib import Path
from typing import NamedTuple

from jobledger_producers.files.lines import name_of, unreadable
from jobledger_producers.htcondor.eventlog.cursor import Cursor
from jobledger_producers.htcondor.eventlog.parsing import LogEvent, parse_event
from jobledger_runtime.errors import InputError
from jobledger_schemas.events import Gap
from jobledger_schemas.ids import EVENT_LOG_PREFIX


class Missed(NamedTuple):
    """The times between which events may be lost. The start is 0 if it is unknown."""

    start: int
    end: int

    def as_gap(self, scheduler: str | None) -> Gap:
        gap_id = f"{EVENT_LOG_PREFIX}{scheduler or ''}#{self.start}"
        return Gap(gap_id, "log_rotated", self.end, self.start or None, scheduler)


class Batch(NamedTuple):
    events: list[LogEvent]
    missed: Missed | None


def read_batch(cursor: Cursor) -> Batch | None:
    """None if there is nothing for now."""
    gaps_before, last_time = cursor.gaps, cursor.place.newest_time
    events: list[LogEvent] = []
    try:
        entries = cursor.read()
        for entry in entries or ():
            try:
                if event := parse_event(entry):
                    events.append(event)
            except ValueError:
                cursor.note_damage(entry.block)
    except NotADirectoryError as error:
        raise InputError(f"A part of {name_of(cursor.path)} is not a folder", "Check the path.") from error
    except OSError as error:
        raise unreadable(Path(error.filename or cursor.path), error) from error
    missed = Missed(last_time, max(cursor.place.newest_time, last_time)) if cursor.gaps > gaps_before else None
    return None if entries is None and missed is None else Batch(events, missed)
