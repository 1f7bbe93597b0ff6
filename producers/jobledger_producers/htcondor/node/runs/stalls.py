"""Decides whether a job has stalled. A job may be held for it, so whatever is unknown counts as activity."""

from collections.abc import Mapping
from math import inf

from msgspec import Struct, field

from jobledger_producers.htcondor.node.protocol import WatchedFile
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_producers.htcondor.node.startd import Slot
from jobledger_schemas.terms import Series

# An idle GPU still shows a little.
_BUSY_GPUS = 0.01
# The share of the time in which a job that wants a CPU is given none.
_STARVED = 0.1
# HTCondor's own figure for the job's CPU has some of the starter's in it.
_STRAY_CORES = 0.1


class StallDetector(Struct):
    """Keeps when a run was last active, from the agent's samples, the slot's ad and any calls of the hook.

    Times are on the monotonic clock. The agent cannot see what a job moves through the network or a network file
    system, but no thread can move anything without waking up.
    """

    # When the job last showed, or may have shown, any activity.
    active_at: float = field(name="since")
    sampled_at: float = 0
    slot_read_at: float = 0
    reported_at: float = 0
    disk_bytes: float | None = None
    wakeups: int | None = None
    watched: WatchedFile | None = None
    gpus_busy: float = 0

    def is_stalled(self, settings: NodeSettings) -> bool:
        """Whether the samples, the startd and any watched file all show `stall_seconds` of nothing."""
        seen_until = min(self.sampled_at, self.slot_read_at, self.reported_at if self.watched else inf)
        return 0 < settings.stall_seconds <= seen_until - self.active_at

    def note_sample(self, values: Mapping[str, float], wakeups: int | None, now: float, settings: NodeSettings) -> None:
        disk = values[Series.READ_BYTES] + values[Series.WRITTEN_BYTES] if Series.READ_BYTES in values else None
        seconds = now - self.sampled_at
        if (
            values.get(Series.CPU_CORES, inf) > settings.stall_cores
            or values.get(Series.CPU_PRESSURE, 0) > _STARVED
            or wakeups is None
            or _moved(self.wakeups, wakeups, settings.stall_wakeups_per_second * seconds)
            or _moved(self.disk_bytes, disk, settings.stall_bytes_per_second * seconds)
        ):
            self.active_at = now
        self.disk_bytes, self.wakeups, self.sampled_at = disk, wakeups, now

    def note_report(self, watched: WatchedFile | None, now: float) -> None:
        if watched != self.watched:
            self.active_at = now
        self.watched, self.reported_at = watched, now

    def note_slot(self, slot: Slot, now: float, settings: NodeSettings, *, has_cgroup: bool) -> None:
        # The figure is a mean over the run, so it is small at first when a GPU that was idle begins to work.
        may_use_gpu = slot.gpus if slot.gpus_busy is None else slot.gpus_busy > min(self.gpus_busy, _BUSY_GPUS)
        # HTCondor also knows of processes that have left the job's tree.
        has_strays = not has_cgroup and slot.cpus_usage > max(settings.stall_cores, _STRAY_CORES)
        if may_use_gpu or has_strays or slot.activity not in ("Busy", "Retiring"):
            self.active_at = now
        self.gpus_busy, self.slot_read_at = slot.gpus_busy or 0, now


def _moved(before: float | None, after: float | None, allowed: float) -> bool:
    if before is None or after is None:
        return before != after
    return abs(after - before) > allowed
