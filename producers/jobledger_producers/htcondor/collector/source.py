"""Takes one reading in each interval. A collector that is down or hangs gives none, and holds up no other source."""

import subprocess
import sys
import time
from collections.abc import Sequence

import msgspec

from jobledger_producers.htcondor.collector import query
from jobledger_producers.htcondor.collector.settings import CollectorSettings
from jobledger_producers.source import SourceStats
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.service.logs import OutageLog
from jobledger_schemas.events import Event, Reading

_GLANCE_SECONDS = 0.01


class Query:
    """One query in progress. Its methods raise UnavailableError if there will be no reading."""

    def __init__(self, settings: CollectorSettings) -> None:
        self._settings = settings
        self._deadline = time.monotonic() + settings.timeout_seconds
        arguments = msgspec.json.encode(settings).decode(), str(int(time.time()))
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", query.__name__, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except OSError as error:
            raise self._failure(f"the query cannot be started ({error.strerror})") from error

    def reading(self, wait_seconds: float) -> Reading | None:
        """None if the answer has not come after that long, and still may."""
        try:
            output, errors = self._process.communicate(timeout=wait_seconds)
        except subprocess.TimeoutExpired:
            if time.monotonic() < self._deadline:
                return None
            self.cancel()
            raise self._failure(f"it has not answered in {self._settings.timeout_seconds} s") from None
        try:
            return msgspec.json.decode(output, type=Reading)
        except msgspec.DecodeError:
            last_line = errors.decode(errors="replace").strip().rpartition("\n")[2][:300].rstrip(".")
            raise self._failure(last_line or f"the query ended with status {self._process.returncode}") from None

    def cancel(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _failure(self, reason: str) -> UnavailableError:
        return UnavailableError(
            f"No reading from the collector {self._settings.address}: {reason}",
            "If that lasts, check [collector] address, and that `condor_status -pool ADDRESS` works for this account. "
            "Beside a collector of HTCondor 23, this host also needs SEC_FS_ENFORCE_CHANNEL_BINDING = false.",
        )


class CollectorSource:
    """The `LiveSource` of a pool's readings. The past cannot be read again, so it has no checkpoint."""

    def __init__(self, settings: CollectorSettings) -> None:
        self._settings = settings
        self._outage = OutageLog(str(self))
        self._query: Query | None = None
        self._asked_in: int | None = None
        self.stats = SourceStats()

    def __str__(self) -> str:
        # The alert rules know it by these words.
        return f"the collector {self._settings.address}"

    def read(self) -> Sequence[Event] | None:
        interval = int(time.time()) // self._settings.interval_seconds
        try:
            if self._query is None and interval != self._asked_in:
                self._asked_in = interval
                self._query = Query(self._settings)
            reading = self._query.reading(_GLANCE_SECONDS) if self._query else None
        except UnavailableError as error:
            self._query = None
            self.stats.failed_queries += 1
            self._outage.report(error)
            return None
        if reading is None:
            return None
        self._query = None
        self._outage.clear()
        return [reading]

    def bytes_read(self) -> int:
        return 0

    def bytes_unread(self) -> int:
        return 0

    def restore(self, checkpoint: bytes) -> None:
        """It saves none."""

    def checkpoint(self) -> None:
        return None

    def heartbeat(self, now: float) -> None:
        """A heartbeat speaks for a scheduler's jobs, and this source knows none."""

    def close(self) -> None:
        if self._query:
            self._query.cancel()
