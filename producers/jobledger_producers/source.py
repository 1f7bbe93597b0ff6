"""The two ends of a producer."""

from dataclasses import dataclass
from typing import Protocol

from jobledger_runtime.errors import UnavailableError
from jobledger_schemas.events import JobEvent


@dataclass
class Tally:
    """What a source has met since it started. The last three mean that something may be missing."""

    files: int = 0
    jobs: int = 0
    damaged_lines: int = 0
    failed_jobs: int = 0
    gaps: int = 0


class Source(Protocol):
    """`str()` names it for a person."""

    tally: Tally

    def restore(self, checkpoint: bytes) -> None:
        """Before the first `read`: go on from where that checkpoint was taken. Raises CheckpointError."""

    def read(self) -> list[JobEvent] | None:
        """Do a bounded amount of work, which may give no event. None if there is nothing more to read for now."""

    def checkpoint(self) -> bytes | None:
        """What `restore` needs to give exactly the events not read yet; None if there is nothing new to save."""

    def bytes_read(self) -> int:
        """Input whose events have all been given. It never falls."""

    def bytes_unread(self) -> int:
        """Input that exists beyond that."""

    def close(self) -> None: ...


class CheckpointError(ValueError):
    """A checkpoint that this source must not use; the message says why."""


class DamagedCheckpointError(CheckpointError):
    """A checkpoint that nobody can use."""


class Sink(Protocol):
    """`str()` names it for a person."""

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

    def send(self, events: list[JobEvent]) -> None:
        """Take the events. It never refuses, and tries for as long as it lives."""

    def poll(self, seconds: float) -> None:
        """Get on with the work, idling at most that long if there is none."""
