"""Verifies who calls the agent. The kernel says which starter a caller belongs to, and the startd which job that runs.

A job can do all that its hook does, so a caller is believed only about its own slot.
"""

import os
from collections.abc import Mapping, Sequence
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

from jobledger_producers.htcondor.jobs.identity import parse_global_id
from jobledger_producers.htcondor.node.measure.procfs import Process, ProcessStat, read_kernel_file, stat_of, status_of
from jobledger_producers.htcondor.node.protocol import Hello
from jobledger_producers.htcondor.node.startd import Slot
from jobledger_schemas.ids import MAX_ID_BYTES, JobId

_MAX_NAME_LENGTH = 255


class Refusal(StrEnum):
    """Says why the agent refused a caller. The values are sent to the hook, and are labels of a metric."""

    NOT_A_HOOK = "not_a_hook"
    TOO_OFTEN = "too_often"
    UNREADABLE = "unreadable"
    NOT_ITS_JOB = "not_its_job"


class Starter(NamedTuple):
    """Identifies a condor_starter process and its slot."""

    process: Process
    # Such as slot1_2. Empty on a machine with one slot.
    slot: str


class ReportedJob(Struct, frozen=True):
    """Holds what a hook says that its starter runs, which is not believed until the startd confirms it."""

    global_id: str
    run_start_time: int
    submit_time: int


class VerifiedJob(Struct, frozen=True):
    """Identifies a job that the startd has confirmed, as its samples name it."""

    id: str
    host: str
    slot: str
    owner: str


def starter_of(pid: int, uid: int) -> Starter | None:
    """The starter whose child the caller is. None for any other caller."""
    caller = stat_of(pid)
    # The uid shows that the pid has not passed to someone else since it called.
    if caller is None or uid not in _uids_of(pid):
        return None
    starter = _daemon(caller.parent, "condor_starter")
    if starter is None or _daemon(starter.parent, "condor_startd") is None:
        return None
    words = os.fsdecode(read_kernel_file(f"/proc/{starter.process.pid}/cmdline")).split("\0")
    following = dict(pairwise(words))
    return Starter(starter.process, (following.get("-slot-name") or following.get("-a", "")).partition("@")[0])


def reported_job(hello: Hello) -> ReportedJob | None:
    global_id, started = hello.value("globaljobid"), hello.number("jobcurrentstartdate")
    if not isinstance(global_id, str) or not started:
        return None
    return ReportedJob(global_id, int(started), int(hello.number("qdate") or 0))


def verify(
    reported: ReportedJob, slot_name: str, slots: Sequence[Slot], schedd_names: Mapping[str, str]
) -> VerifiedJob | None:
    """The job, if the startd says that the slot runs the one that was reported."""
    named = [slot for slot in slots if not slot_name or slot.name.partition("@")[0] == slot_name]
    if len(named) != 1 or (slot := named[0]).global_job_id != reported.global_id:
        return None
    # Owners can edit GlobalJobId, but not the numbers that JobId is made of.
    scheduler, job_id, epoch = parse_global_id(slot.global_job_id)
    if scheduler is None or job_id != slot.job_id:
        return None
    verified = VerifiedJob(
        str(
            JobId(schedd_names.get(scheduler, scheduler), slot.job_id, reported.submit_time if epoch is None else epoch)
        ),
        host=slot.name.rpartition("@")[2][:_MAX_NAME_LENGTH],
        slot=(slot_name or "slot1")[:_MAX_NAME_LENGTH],
        owner=slot.remote_user.rsplit("@", 1)[0][:_MAX_NAME_LENGTH],
    )
    return verified if verified.owner and len(verified.id.encode()) <= MAX_ID_BYTES else None


def _daemon(pid: int, name: str) -> ProcessStat | None:
    """The process, if it is that daemon.

    Anyone can give a program that name, but not root's real uid. Ours is that of a personal HTCondor.
    """
    stat = stat_of(pid)
    is_trusted = stat and stat.name == name and status_of(pid, b"Uid").get(b"Uid") in (0, os.getuid())
    return stat if is_trusted else None


def _uids_of(pid: int) -> list[int]:
    line = read_kernel_file(f"/proc/{pid}/status").partition(b"\nUid:")[2].partition(b"\n")[0]
    return [int(uid) for uid in line.split()]
