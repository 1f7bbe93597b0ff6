"""Holds back the events of a log, since the next one may have to wait for another file."""

import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from jobledger_producers.files.opening import open_file
from jobledger_producers.files.paths import plain_or_archive
from jobledger_producers.htcondor.eventlog.checkpoint import EventLogPosition
from jobledger_producers.htcondor.eventlog.parsing import LogEvent
from jobledger_producers.htcondor.eventlog.reader import EventLogReader, MissedPeriod
from jobledger_producers.source import SourceStats
from jobledger_runtime.errors import InputError


class BufferedLog:
    """An event log whose events are read a batch at a time, and wait until they are taken.

    Its position is past the events that wait, so no checkpoint may be taken while there are any.
    """

    def __init__(self, path: Path, position: EventLogPosition, stats: SourceStats, *, stays_open: bool) -> None:
        self.reader = EventLogReader(path, position, stats, rotates=False)
        self.waiting: deque[LogEvent] = deque()
        self.missed: MissedPeriod | None = None
        self._stays_open = stays_open
        self._signature_at_end: tuple[int, ...] | None = None
        self._waiting_since: float | None = None
        self._gave_up = False

    def fill(self, *, may_begin_again: bool) -> bool:
        """Reads the next batch if no event waits, and returns whether there was one."""
        if self.waiting or (signature := _signature(plain_or_archive(self.reader.path))) == self._signature_at_end:
            return False
        self.reader.may_begin_again = may_begin_again
        batch = self.reader.read()
        if not (self._stays_open or self.reader.is_inside_archive):
            self.reader.close()
        if batch is None:
            self._signature_at_end = signature or None
            return False
        events, missed = batch
        self.waiting = deque(events)
        self.missed = self.missed or missed
        self._gave_up = False
        return True

    def may_wait(self, seconds: float) -> bool:
        """Whether the next event may wait longer. Once one has waited in vain, the rest of its batch does not wait."""
        self._waiting_since = self._waiting_since or time.monotonic()
        self._gave_up |= time.monotonic() - self._waiting_since >= seconds
        return not self._gave_up

    def take(self) -> LogEvent:
        self._waiting_since = None
        return self.waiting.popleft()


def _signature(path: Path) -> tuple[int, ...]:
    # Opened, because only that makes an NFS client ask the server.
    with suppress(OSError, InputError), open_file(path) as file:
        status = file.status()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return ()
