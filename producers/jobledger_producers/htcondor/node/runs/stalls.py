"""Decides whether a job has stalled. A job may be held for it, so whatever is unknown counts as activity."""

from collections.abc import Mapping

from msgspec import Struct, field

from jobledger_producers.htcondor.node.protocol import Hello, WatchedFile
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_schemas.terms import Series

# An idle GPU still shows a little.
_BUSY_GPUS = 0.01
# The share of the time in which a job that wants a CPU is given none.
_STARVED = 0.1
# HTCondor rounds user and system time to whole seconds.
_ROUNDING_SECONDS = 2


class StallDetector(Struct):
    """Keeps when a run was last active, from the agent's samples and from the hook's calls.

    Times are on the monotonic clock. The agent sees CPU and disks; only the hook sees other I/O and the watched file.
    """

    # When the job last showed, or may have shown, any activity.
    active_at: float = field(name="since")
    sampled_at: float = 0
    reported_at: float = 0
    uses_cpu: bool = False
    disk_bytes: float | None = None
    moved_bytes: int | None = None
    watched: WatchedFile | None = None
    # As the job's ad last had them.
    is_suspended: bool = False
    cpu_seconds: float = 0
    gpus_busy: float = 0

    def is_stalled(self, settings: NodeSettings) -> bool:
        """Whether both the agent and the hook have seen no activity for `stall_seconds`."""
        return 0 < settings.stall_seconds <= min(self.sampled_at, self.reported_at) - self.active_at

    def would_be_stalled(self, settings: NodeSettings) -> bool:
        """Whether the job would be stalled if a sample taken now showed no activity."""
        return 0 < settings.stall_seconds <= self.reported_at - self.active_at

    def note_sample(self, values: Mapping[str, float], now: float, settings: NodeSettings) -> None:
        disk = values[Series.READ_BYTES] + values[Series.WRITTEN_BYTES] if Series.READ_BYTES in values else None
        self.uses_cpu = values.get(Series.CPU_CORES, 0) > settings.stall_cores
        if (
            self.uses_cpu
            or Series.CPU_CORES not in values
            or values.get(Series.CPU_PRESSURE, 0) > _STARVED
            or _moved(self.disk_bytes, disk, now - self.sampled_at, settings)
        ):
            self.active_at = now
        self.disk_bytes, self.sampled_at = disk, now

    def note_report(self, moved: int | None, watched: WatchedFile | None, now: float, settings: NodeSettings) -> None:
        """Notes the bytes that the job has moved. A cgroup's count would leave out network file systems."""
        if (
            moved is None
            or watched != self.watched
            or _moved(self.moved_bytes, moved, now - self.reported_at, settings)
        ):
            self.active_at = now
        self.moved_bytes, self.watched, self.reported_at = moved, watched, now

    def note_ad(self, ad: Hello, now: float, settings: NodeSettings) -> None:
        is_suspended, gpus_busy = ad.value("jobstate") != "Running", ad.gpus_busy
        # HTCondor also knows of processes that have left the job's tree.
        cpu_seconds = (ad.number("remoteusercpu") or 0) + (ad.number("remotesyscpu") or 0)
        allowed_seconds = settings.stall_cores * (now - self.reported_at) + _ROUNDING_SECONDS
        # The figure is a mean over the run, so it is small at first when a GPU that was idle begins to work.
        may_use_gpu = ad.has_gpus if gpus_busy is None else gpus_busy > min(self.gpus_busy, _BUSY_GPUS)
        # A suspended job is not to blame for its idleness, up to the call that says that it runs again.
        if is_suspended or self.is_suspended or may_use_gpu or cpu_seconds - self.cpu_seconds > allowed_seconds:
            self.active_at = now
        self.is_suspended, self.cpu_seconds, self.gpus_busy = is_suspended, cpu_seconds, gpus_busy or 0


def _moved(before: float | None, after: float | None, seconds: float, settings: NodeSettings) -> bool:
    if before is None or after is None:
        return before != after
    return abs(after - before) > settings.stall_bytes_per_second * seconds
