"""Defines the two ends of a producer: a source that reads events, and a sink that makes them durable."""

import logging
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar, runtime_checkable

import msgspec

from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.versions import NewerFormatError, require_known_format, version_of_json
from jobledger_schemas.events import Event, Heartbeat

Saved = TypeVar("Saved", bound=msgspec.Struct)


@dataclass
class SourceStats:
    """Counts of what a source has read, and failed to read, since it started."""

    files: int = 0
    jobs: int = 0
    # Ads of single runs, which are not counted as jobs.
    runs: int = 0
    unknown_records: int = 0
    # The rest mean that something may be missing.
    damaged_lines: int = 0
    failed_jobs: int = 0
    failed_files: int = 0
    gaps: int = 0
    # Deletes of jobs that the log had not shown before.
    unmatched_deletes: int = 0
    # Jobs that a query of the scheduler showed to be wrong here, and queries that failed.
    repairs: int = 0
    failed_queries: int = 0
    # The latest time that the input has shown.
    latest_time: int | None = None

    def note_time(self, time: int | None, now: float) -> None:
        """Raise `latest_time`. A time in the future says nothing of how far the input reaches."""
        if time and (self.latest_time or 0) < time <= now:
            self.latest_time = time

    @property
    def is_whole(self) -> bool:
        """Whether all the input that there was could be read."""
        return not (self.damaged_lines or self.failed_jobs or self.failed_files)

    def note_failed_job(self, which: str, error: Exception) -> None:
        """Count and log a fault of ours that one odd job brings out. It must not stop the whole source."""
        self.failed_jobs += 1
        # Where it happened, but not the error's text, which may quote the ad.
        place = traceback.extract_tb(error.__traceback__)[-1]
        logging.getLogger(__name__).error(
            "Cannot follow job %s: %s in %s, line %s", which, type(error).__name__, place.name, place.lineno
        )


@dataclass
class Backlog:
    """What waits in the disk queue and what was dropped, for the metrics."""

    messages: int = 0
    bytes: int = 0
    dropped: int = 0


class Source(Protocol):
    """Reads a scheduler's files as events. `str()` names it for a person."""

    stats: SourceStats

    def read(self) -> Sequence[Event] | None:
        """Do a bounded amount of work, which may give no event. None if there is nothing more to read for now."""

    def bytes_read(self) -> int:
        """Input whose events have all been given. It never falls."""

    def bytes_unread(self) -> int:
        """Input that exists beyond that."""

    def close(self) -> None: ...


class LiveSource(Source, Protocol):
    """A source that goes on growing, and can be resumed after a restart."""

    def restore(self, checkpoint: bytes) -> None:
        """Before the first `read`: go on from where that checkpoint was taken. Raises CheckpointError."""

    def heartbeat(self, now: float) -> Heartbeat | None:
        """None until it knows its scheduler."""

    def checkpoint(self) -> bytes | None:
        """What `restore` needs to give exactly the events not read yet; None if there is nothing new to save."""


@runtime_checkable
class SelfCleaningSource(Protocol):
    """A live source that removes input once it is no longer needed."""

    def remove_read_input(self) -> None:
        """Called when the checkpoint that was taken last has been saved."""


class CheckpointError(ValueError):
    """A checkpoint that this source must not use; the message says why."""


class DamagedCheckpointError(CheckpointError):
    """A checkpoint that nobody can use."""


def decode_checkpoint(encoded: bytes, shape: type[Saved], newest_version: int) -> Saved:
    """Decode a JSON object with a `version`. Raises CheckpointError if it is a later release's, or is damaged."""
    try:
        require_known_format("it", version_of_json(encoded), newest_version)
        return msgspec.json.decode(encoded, type=shape)
    except NewerFormatError as error:
        raise CheckpointError(error.cause) from error
    except (msgspec.DecodeError, UnicodeError) as error:
        raise DamagedCheckpointError(str(error)) from error


class Sink(Protocol):
    """Makes events durable, in the order in which they are sent. `str()` names it for a person."""

    @property
    def sent(self) -> int:
        """The events taken so far."""

    @property
    def acknowledged(self) -> int:
        """How many of them, counted from the first and without a hole, are durable."""

    @property
    def is_full(self) -> bool:
        """Whether the caller should send no more until some are acknowledged."""

    @property
    def problem(self) -> UnavailableError | None:
        """Why events are waiting, if that is known."""

    def send(self, events: Sequence[Event]) -> None:
        """Take the events. It never refuses, and tries for as long as it lives."""

    def poll(self, seconds: float) -> None:
        """Get on with the work, idling at most that long if there is none."""
