"""An event log whose next event may have to wait for another file."""

import os
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from jobledger_producers.files.saved import plain_or_archive
from jobledger_producers.htcondor.eventlog.cursor import Cursor, Place
from jobledger_producers.htcondor.eventlog.parsing import LogEvent
from jobledger_producers.htcondor.eventlog.reader import Missed, read_batch
from jobledger_producers.source import SourceStats


class WaitingLog:
    """Its place is past the events that wait, so no checkpoint may be taken while there are any."""

    def __init__(self, path: Path, place: Place, stats: SourceStats, *, stays_open: bool) -> None:
        self.cursor = Cursor(path, stats, rotates=False)
        self.cursor.place = place
        self.waiting: deque[LogEvent] = deque()
        self.missed: Missed | None = None
        self._stays_open = stays_open
        self._read_as: tuple[int, ...] | None = None
        self._waiting_since: float | None = None
        self._gave_up = False

    def fill(self, *, may_begin_again: bool) -> bool:
        """Whether anything was read."""
        if self.waiting or (signature := _signature(plain_or_archive(self.cursor.path))) == self._read_as:
            return False
        self.cursor.may_begin_again = may_begin_again
        batch = read_batch(self.cursor)
        if not (self._stays_open or self.cursor.is_inside_archive):
            self.cursor.close()
        if batch is None:
            self._read_as = signature or None
            return False
        self.waiting, self.missed, self._gave_up = deque(batch.events), self.missed or batch.missed, False
        return True

    def still_waits(self, seconds: float) -> bool:
        """For an event that lacks something. Once one has waited in vain, the rest of its batch does not wait."""
        self._waiting_since = self._waiting_since or time.monotonic()
        self._gave_up |= time.monotonic() - self._waiting_since >= seconds
        return not self._gave_up

    def take(self) -> LogEvent:
        self._waiting_since = None
        return self.waiting.popleft()


def _signature(path: Path) -> tuple[int, ...]:
    with suppress(OSError):
        # Opened, because only that makes an NFS client ask the server.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
        return status.st_ino, status.st_size, status.st_mtime_ns
    return ()
