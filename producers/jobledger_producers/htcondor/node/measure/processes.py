"""Measures a job that has no cgroup of its own, by its processes."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct, field

from jobledger_producers.htcondor.node.measure.procfs import TICKS_PER_SECOND, Process, stat_of, status_of
from jobledger_schemas.terms import Series

_KILOBYTE = 1024


class _CpuReading(NamedTuple):
    """Holds the CPU time of one process at the last sample."""

    process: Process
    parent: int
    cpu_ticks: int


class ProcessTree(Struct):
    """Adds up the use of a job's processes, and keeps the CPU time of those that have ended."""

    seen: list[_CpuReading] = field(default_factory=list)
    cpu_ticks: int = 0

    def read(self, family: Iterable[Process]) -> dict[str, float]:
        stats = [stat for process in family if (stat := stat_of(process.pid)) and stat.process == process]
        if not stats:
            return {}
        self._count_cpu([_CpuReading(stat.process, stat.parent, stat.cpu_ticks) for stat in stats])
        living = [stat.process.pid for stat in stats if not stat.is_zombie]
        values: dict[str, float] = {Series.CPU_SECONDS: self.cpu_ticks / TICKS_PER_SECOND}
        statuses = (status_of(pid, b"RssAnon", b"RssShmem", b"VmSwap", b"VmHWM") for pid in living)
        if sizes := [status for status in statuses if len(status) == 4]:
            memory = sum(size[b"RssAnon"] + size[b"RssShmem"] for size in sizes)
            values[Series.MEMORY_BYTES] = memory * _KILOBYTE
            values[Series.MEMORY_PEAK_BYTES] = max(memory, *(size[b"VmHWM"] for size in sizes)) * _KILOBYTE
            values[Series.SWAP_BYTES] = sum(size[b"VmSwap"] for size in sizes) * _KILOBYTE
        if living:
            values[Series.PROCESSES] = len(living)
        return values

    def _count_cpu(self, now: list[_CpuReading]) -> None:
        """A process that ends hands its time to the parent that waits for it. An orphan's would vanish."""
        surviving = {seen.process for seen in now}
        ended_children: dict[int, list[_CpuReading]] = defaultdict(list)
        for seen in self.seen:
            if seen.process not in surviving:
                ended_children[seen.parent].append(seen)
        still_counted = [seen for seen in self.seen if seen.process in surviving]
        for seen in still_counted:
            still_counted += ended_children.pop(seen.process.pid, ())
        counted = sum(seen.cpu_ticks for seen in still_counted)
        own_before = {seen.process: seen.cpu_ticks for seen in self.seen}
        # The least that can have been used, should a parent not wait for its children.
        grown = sum(seen.cpu_ticks - own_before.get(seen.process, 0) for seen in now)
        total = sum(seen.cpu_ticks for seen in now) - counted
        self.cpu_ticks += total if total >= 0 else grown
        self.seen = now
