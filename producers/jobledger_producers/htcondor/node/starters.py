"""Finds HTCondor's starters and their jobs in /proc. A slot's JobPid is no help, because an owner can set it."""

import os
import signal
from itertools import pairwise
from typing import NamedTuple

from jobledger_producers.htcondor.node.measure.procfs import (
    Process,
    ProcessStat,
    ProcessTable,
    read_kernel_file,
    stat_of,
    uids_of,
)

STARTER, STARTD = "condor_starter", "condor_startd"
# A hook begins with nearly all signals blocked, and a job with none. Ours unblocks SIGALRM.
_BLOCKED_IN_HOOKS = (0x7FFBFA07, 0x7FFBFA07 ^ 1 << signal.SIGALRM - 1)


class Starter(NamedTuple):
    """Identifies a condor_starter process and its slot."""

    process: Process
    # Such as slot1_2. Empty on a machine with one slot.
    slot: str


def starter_at(pid: int) -> Starter | None:
    """The starter with that pid, if it is one and a startd began it."""
    starter = daemon_at(pid, STARTER)
    if starter is None or daemon_at(starter.parent, STARTD) is None:
        return None
    following = dict(pairwise(os.fsdecode(read_kernel_file(f"/proc/{pid}/cmdline")).split("\0")))
    return Starter(starter.process, (following.get("-slot-name") or following.get("-a", "")).partition("@")[0])


def daemon_at(pid: int, name: str) -> ProcessStat | None:
    """The process, if it is that daemon.

    Anyone can give a program that name, but not root's real uid. Ours is that of a personal HTCondor.
    """
    stat = stat_of(pid)
    return stat if stat and stat.name == name and uids_of(pid)[:1] in ([0], [os.getuid()]) else None


def children_of(starter: Process, table: ProcessTable) -> list[ProcessStat]:
    """What the starter runs, oldest first. What has only just begun is left out, as most hooks end at once."""
    children = filter(None, (stat_of(child.pid) for child in table.children_of(starter)))
    lasting = (each for each in children if each.parent == starter.pid and not each.is_zombie and not each.is_new())
    return sorted(lasting, key=lambda each: (each.process.started, each.process.pid))


def job_of(starter: Process, table: ProcessTable) -> Process | None:
    """The starter's oldest child that is neither a hook nor a copy of the starter that transfers files."""
    for child in children_of(starter, table):
        if child.blocked_signals not in _BLOCKED_IN_HOOKS and not daemon_at(child.process.pid, STARTER):
            return child.process
    return None


def is_client(job: Process, starter: Process) -> bool:
    """Whether the process only talks to a daemon, such as Docker's, that does the job's work.

    The starter runs such a client as root or as HTCondor's own account, which is the startd's effective user.
    """
    own, parent = stat_of(job.pid), stat_of(starter.pid)
    startd = uids_of(parent.parent)[:2] if parent and daemon_at(parent.parent, STARTD) else []
    is_htcondors = startd[:1] == [0] and any(uid in startd for uid in uids_of(job.pid)[:1])
    return is_htcondors or (own is not None and own.name == "docker")
