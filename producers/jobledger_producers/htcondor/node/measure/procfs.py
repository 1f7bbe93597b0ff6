"""Reads what /proc shows any account of a process."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_NEW_SECONDS = 0.5
_MAX_THREADS = 512


class Process(NamedTuple):
    """Identifies one process and no other: a pid may be used again, but not with the same start."""

    pid: int
    started: int


class ProcessStat(NamedTuple):
    """Holds the fields of /proc/PID/stat that are used here."""

    process: Process
    name: str
    is_zombie: bool
    parent: int
    session: int
    # Its own, and those of the children that it has waited for.
    cpu_ticks: int
    blocked_signals: int

    def is_new(self) -> bool:
        """Whether it has only just begun, and so may still be a copy of its parent."""
        return time.clock_gettime(time.CLOCK_BOOTTIME) - self.process.started / TICKS_PER_SECOND < _NEW_SECONDS


def read_kernel_file(path: str) -> bytes:
    """The content, or nothing if the file is gone or closed to us. pathlib would triple the cost of a sample."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        content = b""
        while more := os.read(descriptor, 16384):
            content += more
        return content
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def stat_of(pid: int) -> ProcessStat | None:
    # The name is the process's own choice, and may hold spaces and brackets.
    head, _, tail = read_kernel_file(f"/proc/{pid}/stat").rpartition(b") ")
    if not (fields := tail.split()):
        return None
    name = head.partition(b"(")[2].decode(errors="replace")
    is_zombie = fields[0] in b"ZX" and int(fields[17]) <= 1
    ticks = sum(map(int, fields[11:15]))
    process = Process(pid, started=int(fields[19]))
    return ProcessStat(process, name, is_zombie, int(fields[1]), int(fields[3]), ticks, blocked_signals=int(fields[29]))


def is_running(process: Process) -> bool:
    stat = stat_of(process.pid)
    return stat is not None and stat.process == process and not stat.is_zombie


def status_of(pid: int | str, *names: bytes) -> dict[bytes, int]:
    """The first number on each of the named lines of /proc/PID/status."""
    status = read_kernel_file(f"/proc/{pid}/status")
    places = ((name, status.find(b"\n" + name + b":")) for name in names)
    return {name: int(status[at : at + 60].split(None, 2)[1]) for name, at in places if at >= 0}


def uids_of(pid: int) -> list[int]:
    """The real, effective, saved and file system uid, or none if the process is gone."""
    line = read_kernel_file(f"/proc/{pid}/status").partition(b"\nUid:")[2].partition(b"\n")[0]
    return [int(uid) for uid in line.split()]


def wakeups_of(pids: Iterable[int]) -> int | None:
    """How often the processes' threads have run and gone back to sleep. None unless all could be read."""
    threads: list[str] = []
    try:
        for pid in pids:
            threads += [f"{pid}/task/{thread}" for thread in os.listdir(f"/proc/{pid}/task")]  # noqa: PTH208
            if len(threads) > _MAX_THREADS:
                return None
        name = b"voluntary_ctxt_switches"
        return sum(status_of(thread, name)[name] for thread in threads) if threads else None
    except (OSError, KeyError):
        return None


def boot_id() -> str:
    return read_kernel_file("/proc/sys/kernel/random/boot_id").decode().strip()


class ProcessTable:
    """Knows which process descends from which. Each is read once, so that a busy node is cheap to scan again."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int], ProcessStat] = {}
        self._children: dict[int, list[Process]] = {}
        self._sessions: dict[int, list[Process]] = {}
        self._present: set[Process] = set()

    def refresh(self) -> None:
        with os.scandir("/proc") as entries:
            # A pid that is used again has another inode.
            keys = [(entry.name, entry.inode()) for entry in entries if entry.name.isdigit()]
        stats = {key: stat for key in keys if (stat := self._known.get(key) or stat_of(int(key[0])))}
        self._known = {key: stat for key, stat in stats.items() if key in self._known or not stat.is_new()}
        self._children, self._sessions = defaultdict(list), defaultdict(list)
        self._present = {stat.process for stat in stats.values()}
        for stat in stats.values():
            self._children[stat.parent].append(stat.process)
            self._sessions[stat.session].append(stat.process)

    def named(self, name: str) -> list[Process]:
        return [stat.process for stat in self._known.values() if stat.name == name]

    def children_of(self, parent: Process) -> list[Process]:
        return self._children.get(parent.pid, [])

    def family(self, leader: Process, earlier: Iterable[Process]) -> set[Process]:
        """The leader, its session, those found earlier, and all their descendants."""
        session = (each for each in self._sessions.get(leader.pid, ()) if each.started >= leader.started)
        waiting = list(self._present.intersection((leader, *earlier, *session)))
        family = set(waiting)
        while waiting:
            parent = waiting.pop()
            for child in self._children.get(parent.pid, ()):
                if child not in family and child.started >= parent.started:
                    family.add(child)
                    waiting.append(child)
        return family
