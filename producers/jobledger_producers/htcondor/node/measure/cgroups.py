"""Measures a job by its cgroup (version 2). Any file may be missing, as each belongs to a controller."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from msgspec import Struct

from jobledger_producers.htcondor.node.measure.procfs import read_kernel_file
from jobledger_schemas.terms import Series

MOUNT_POINT = Path("/sys/fs/cgroup")
_BLOCK_DEVICES = Path("/sys/dev/block")

_PRESSURES = {"cpu": Series.CPU_PRESSURE, "memory": Series.MEMORY_PRESSURE, "io": Series.IO_PRESSURE}
_SINGLE_NUMBERS = {"memory.peak": Series.MEMORY_PEAK_BYTES, "memory.swap.current": Series.SWAP_BYTES}
_WAITED = re.compile(rb"^some .*total=([0-9]+)", re.MULTILINE)
# Devices with no counts can stand before another on its line, so the counts are those of the last one named.
_TRANSFERRED = re.compile(rb"(\S+) rbytes=([0-9]+) wbytes=([0-9]+)")
_MICROSECONDS = 1_000_000
# A job may make cgroups of its own, without end.
_MAX_FOLDERS = 256


class ResourceReading(NamedTuple):
    """Holds what was measured of a job at one moment, by the name of the series."""

    values: dict[str, float]
    # By the series of its share: the seconds in which some task has waited.
    waited: dict[str, float]


class Cgroup(Struct, frozen=True):
    """Identifies the cgroup of one job, and reads its files."""

    path: str
    # The slot's next job gets the same path.
    inode: int

    def exists(self) -> bool:
        return _inode_of(self.path) == self.inode

    def read(self) -> ResourceReading:
        cpu, memory = _keyed(f"{self.path}/cpu.stat"), _keyed(f"{self.path}/memory.stat")
        values: dict[str, float] = {}
        if b"usage_usec" in cpu:
            values[Series.CPU_SECONDS] = int(cpu[b"usage_usec"]) / _MICROSECONDS
        if b"anon" in memory:
            # Without the file cache, as HTCondor counts it.
            values[Series.MEMORY_BYTES] = int(memory[b"anon"]) + int(memory.get(b"shmem", 0))
        for file, series in _SINGLE_NUMBERS.items():
            if number := read_kernel_file(f"{self.path}/{file}").strip():
                values[series] = int(number)
        if (kills := oom_kills_in(self.path)) is not None:
            values[Series.OOM_KILLS] = kills
        if processes := sum(1 for _ in self.pids()):
            values[Series.PROCESSES] = processes
        values |= self._io()
        waited: dict[str, float] = {
            series: int(found[1]) / _MICROSECONDS
            for resource, series in _PRESSURES.items()
            if (found := _WAITED.search(read_kernel_file(f"{self.path}/{resource}.pressure")))
        }
        return ResourceReading(values, waited) if self.exists() else ResourceReading({}, {})

    def pids(self) -> Iterator[int]:
        """The processes in it and beneath it. pids.current would count threads."""
        folders = [self.path]
        for folder in folders:
            yield from map(int, read_kernel_file(f"{folder}/cgroup.procs").split())
            try:
                with os.scandir(folder) as entries:
                    folders += islice((each.path for each in entries if each.is_dir()), _MAX_FOLDERS - len(folders))
            except OSError:
                continue

    def _io(self) -> dict[str, float]:
        # The file is empty until the first transfer.
        if _inode_of(f"{self.path}/io.stat") is None:
            return {}
        devices = _TRANSFERRED.findall(read_kernel_file(f"{self.path}/io.stat"))
        disks = [(int(read), int(written)) for device, read, written in devices if not _is_stacked(device)]
        mirrored = sum(int(written) * _further_copies(device) for device, _, written in devices)
        return {
            Series.READ_BYTES: sum(read for read, _ in disks),
            Series.WRITTEN_BYTES: max(sum(written for _, written in disks) - mirrored, 0),
        }


def membership_of(pid: int) -> str:
    return os.fsdecode(read_kernel_file(f"/proc/{pid}/cgroup"))


def find_cgroup(root: Path, of_job: str, of_starter: str, slot: str) -> Cgroup | None:
    """The outermost cgroup that is named after the slot, given the text of both processes' /proc/PID/cgroup."""
    job, starter = _unified_path(of_job), _unified_path(of_starter)
    named = re.compile(rf"_{re.escape(slot)}(?![0-9]|_[0-9]+(?:[@.]|$))")
    for candidate in (*reversed(job.parents), job):
        if named.search(candidate.name) and not starter.is_relative_to(candidate):
            path = f"{root}{candidate}"
            return None if (inode := _inode_of(path)) is None else Cgroup(path, inode)
    return None


def oom_kills_in(path: str) -> int | None:
    """The OOM kills in a cgroup, with those of all cgroups that are or were beneath it."""
    count = _keyed(f"{path}/memory.events").get(b"oom_kill")
    return None if count is None else int(count)


def _unified_path(membership: str) -> PurePosixPath:
    found = re.search(r"^0::(/.*)", membership, re.MULTILINE)
    return PurePosixPath(found[1] if found else "/")


def _keyed(path: str) -> dict[bytes, bytes]:
    words = read_kernel_file(path).split()
    return dict(zip(words[::2], words[1::2], strict=False))


def _inode_of(path: str) -> int | None:
    try:
        return Path(path).stat().st_ino
    except OSError:
        return None


def _is_stacked(device: bytes) -> bool:
    """A transfer to a logical volume, a RAID set or a loop device is listed again under the disks beneath it."""
    folder = _BLOCK_DEVICES / device.decode()
    try:
        return (folder / "loop").exists() or any((folder / "slaves").iterdir())
    except OSError:
        return False


def _further_copies(device: bytes) -> int:
    """How many times more than once a software mirror writes each block to its disks."""
    level, disks, degraded, layout = (
        read_kernel_file(f"{_BLOCK_DEVICES / device.decode()}/md/{name}").split() or [b"0"]
        for name in ("level", "raid_disks", "degraded", "layout")
    )
    if level == [b"raid1"]:
        return max(int(disks[0]) - int(degraded[0]) - 1, 0)
    # The lowest byte has the near copies, and the next the far ones.
    return (int(layout[0]) & 0xFF) * (int(layout[0]) >> 8 & 0xFF) - 1 if level == [b"raid10"] else 0
