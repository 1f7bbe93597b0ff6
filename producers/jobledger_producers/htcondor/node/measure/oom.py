"""Counts the OOM kill that ends a job, though the starter removes the job's cgroup within milliseconds.

The cgroup above keeps the count. A rise there that no other cgroup explains, just as a job ends, is that job's.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

from jobledger_producers.htcondor.node.measure.cgroups import Cgroup, oom_kills_in

_JUST_NOW_SECONDS = 3


@dataclass
class _ParentCgroup:
    """Holds the OOM kills last seen in a cgroup that has jobs' cgroups beneath it."""

    total: int
    # The kills in each cgroup beneath it, by inode.
    children: dict[int, int]
    unexplained: int = 0
    unexplained_at: float = 0
    # What had been seen of cgroups that are gone, until their jobs' ends are dealt with.
    departed: dict[int, int] = field(default_factory=dict)


class OomKillCounter:
    """Follows the cgroups above jobs' cgroups, to tell whose each OOM kill was."""

    def __init__(self) -> None:
        self._parents: dict[str, _ParentCgroup] = {}

    def follow(self, cgroup: Cgroup) -> None:
        path = str(Path(cgroup.path).parent)
        if path not in self._parents and (total := oom_kills_in(path)) is not None:
            self._parents[path] = _ParentCgroup(total, _children_of(path))

    def poll(self, now: float) -> None:
        """Notes new kills. Call it about once a second; it reads one file unless there was a kill."""
        for path, parent in self._parents.items():
            if (total := oom_kills_in(path)) is None or total == parent.total:
                continue
            children = _children_of(path)
            # A kill between the two readings would be counted again at the next poll.
            total = oom_kills_in(path) or total
            explained = sum(count - parent.children.get(inode, 0) for inode, count in children.items())
            parent.unexplained, parent.unexplained_at = max(total - parent.total - explained, 0), now
            parent.departed = {inode: count for inode, count in parent.children.items() if inode not in children}
            parent.total, parent.children = total, children

    def kills_in_removed(self, cgroup: Cgroup, now: float) -> int | None:
        """All kills in the cgroup of a job that has just ended."""
        if (parent := self._parents.get(str(Path(cgroup.path).parent))) is None:
            return None
        self.poll(now)
        last_moment = parent.unexplained if now - parent.unexplained_at <= _JUST_NOW_SECONDS else 0
        parent.unexplained = 0
        return (parent.children.get(cgroup.inode) or parent.departed.get(cgroup.inode, 0)) + last_moment


def _children_of(path: str) -> dict[int, int]:
    try:
        with os.scandir(path) as entries:
            return {entry.inode(): oom_kills_in(entry.path) or 0 for entry in entries if entry.is_dir()}
    except OSError:
        return {}
