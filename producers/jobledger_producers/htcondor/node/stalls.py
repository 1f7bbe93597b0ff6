"""Whether a job has stalled. A job may be held for it, so whatever is unknown counts as activity."""

from collections.abc import Mapping

from msgspec import Struct

from jobledger_producers.htcondor.node.protocol import Report, WatchedFile
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_schemas.terms import Series

# An idle GPU still shows a little.
_BUSY_GPUS = 0.01


class Quiet(Struct):
    """Times are on the monotonic clock. The agent sees CPU and disks; only the hook sees other I/O and the file."""

    since: float
    sampled_at: float = 0
    reported_at: float = 0
    disk_bytes: float | None = None
    moved_bytes: int | None = None
    watched: WatchedFile | None = None

    def has_lasted(self, settings: NodeSettings) -> bool:
        return 0 < settings.stall_seconds <= min(self.sampled_at, self.reported_at) - self.since

    def would_have_lasted(self, settings: NodeSettings) -> bool:
        """If a sample taken now showed nothing."""
        return 0 < settings.stall_seconds <= self.reported_at - self.since

    def note_sample(self, values: Mapping[str, float], now: float, settings: NodeSettings) -> None:
        disk = values[Series.READ_BYTES] + values[Series.WRITTEN_BYTES] if Series.READ_BYTES in values else None
        cores = values.get(Series.CPU_CORES)
        if (
            cores is None
            or cores > settings.stall_cores
            or _moved(self.disk_bytes, disk, now - self.sampled_at, settings)
        ):
            self.since = now
        self.disk_bytes, self.sampled_at = disk, now

    def note_report(self, report: Report, now: float, settings: NodeSettings) -> None:
        moved = report.io.moved_bytes if report.io else None
        is_blind = moved is None and self.disk_bytes is None
        if (
            is_blind
            or report.watched != self.watched
            or _moved(self.moved_bytes, moved, now - self.reported_at, settings)
        ):
            self.since = now
        self.moved_bytes, self.watched, self.reported_at = moved, report.watched, now

    def note_ad(self, state: object, gpus_busy: float | None, now: float) -> None:
        """A suspended job is not to blame for its quiet."""
        if state != "Running" or (gpus_busy or 0) > _BUSY_GPUS:
            self.since = now


def _moved(before: float | None, after: float | None, seconds: float, settings: NodeSettings) -> bool:
    if before is None or after is None:
        return before != after
    return abs(after - before) > settings.stall_bytes_per_second * seconds
