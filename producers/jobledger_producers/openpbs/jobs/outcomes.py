"""Decides how a run and its job ended, from the exit status or from a delete."""

from msgspec import Struct

from jobledger_producers.openpbs.jobs.values import Fields, number
from jobledger_schemas.terms import FailureClass, Outcome, RunEnding

NODE_LOST = -20
_SIGNALLED_FROM = 256


class Termination(Struct, frozen=True, omit_defaults=True):
    """How a run ended, and the outcome of a job that ends with it."""

    ended: RunEnding
    outcome: Outcome
    failure_class: FailureClass | None = None
    reason: str | None = None
    exit_code: int | None = None
    exit_signal: int | None = None


_UNKNOWN = Termination(RunEnding.UNKNOWN, Outcome.UNKNOWN)
_NOT_STARTED = RunEnding.NOT_STARTED, Outcome.FAILED
_LOST = RunEnding.LOST, Outcome.LOST, FailureClass.NODE_FAULT
_KILLED = RunEnding.KILLED, Outcome.KILLED
_EVICTED = RunEnding.EVICTED, Outcome.LOST, FailureClass.OTHER
_BY_HOOK = RunEnding.REMOVED, Outcome.REMOVED, FailureClass.POLICY
_OF_OPENPBS = {
    -1: Termination(*_NOT_STARTED, FailureClass.OTHER, "The start failed before its files were staged"),
    -2: Termination(*_NOT_STARTED, FailureClass.OTHER, "The start failed after its files were staged"),
    -3: Termination(*_NOT_STARTED, FailureClass.NODE_FAULT, "The start failed, and was to be tried again"),
    -4: Termination(*_LOST, "The node's MoM was restarted"),
    -5: Termination(*_LOST, "The node's MoM was restarted; the job has a checkpoint"),
    -6: Termination(*_LOST, "The node's MoM was restarted; the job has a checkpoint that can migrate"),
    -7: Termination(*_NOT_STARTED, FailureClass.OTHER, "The restart from a checkpoint failed"),
    -10: Termination(*_NOT_STARTED, FailureClass.OTHER, "The user or group is not valid on the node"),
    -11: Termination(*_EVICTED, "It was rerun"),
    -12: Termination(*_EVICTED, "It was checkpointed and stopped"),
    -13: Termination(*_NOT_STARTED, FailureClass.OTHER, "The user's password was refused"),
    -14: Termination(*_LOST, "A sister node failed"),
    -15: Termination(*_EVICTED, "It was requeued to restart from a checkpoint"),
    -16: Termination(*_EVICTED, "A hook requeued it"),
    -17: Termination(*_BY_HOOK, "A hook deleted it"),
    -18: Termination(*_EVICTED, "A hook requeued it"),
    -19: Termination(*_BY_HOOK, "A hook deleted it"),
    NODE_LOST: Termination(*_LOST, "Its first node was lost"),
    -21: Termination(*_NOT_STARTED, FailureClass.POLICY, "A security check failed"),
    -22: Termination(*_NOT_STARTED, FailureClass.OTHER, "A hook failed"),
    -23: Termination(*_NOT_STARTED, FailureClass.OTHER, "It had no Kerberos credentials"),
    -24: Termination(*_KILLED, FailureClass.POLICY, "It exceeded its ncpus in a burst"),
    -25: Termination(*_KILLED, FailureClass.POLICY, "It exceeded its ncpus on average"),
    -26: Termination(*_KILLED, FailureClass.OUT_OF_MEMORY, "It exceeded its vmem limit"),
    -27: Termination(*_KILLED, FailureClass.OUT_OF_MEMORY, "It exceeded its mem limit"),
    -28: Termination(*_KILLED, FailureClass.TIME_LIMIT, "It exceeded its cput limit"),
    -29: Termination(*_KILLED, FailureClass.TIME_LIMIT, "It exceeded its walltime limit"),
    -30: Termination(*_NOT_STARTED, FailureClass.NODE_FAULT, "A sister node did not join"),
}
LOST_WITH_NODE = _OF_OPENPBS[NODE_LOST]
# Up to -7 the two agree.
_OF_TORQUE = {status: termination for status, termination in _OF_OPENPBS.items() if status >= -7} | {
    -8: Termination(*_NOT_STARTED, FailureClass.OTHER, "Its command could not be run"),
    -9: Termination(*_NOT_STARTED, FailureClass.OTHER, "Its output files could not be opened"),
    -10: Termination(*_KILLED, FailureClass.OUT_OF_MEMORY, "It exceeded a memory limit"),
    -11: _OF_OPENPBS[-29],
    -12: _OF_OPENPBS[-28],
    -13: Termination(*_NOT_STARTED, FailureClass.NODE_FAULT, "Its cgroups could not be made"),
    -14: Termination(*_NOT_STARTED, FailureClass.NODE_FAULT, "The prologue failed"),
}
_NOT_IN_TORQUE = ("run_count", "exec_vnode", "Resource_List.select", "job_state")
_CPU_LIMIT = -28
# The kernel enforces a cput limit by SIGXCPU or SIGKILL, on the shell or on its child.
_LIMIT_SIGNALS = frozenset(base + signal for base in (128, _SIGNALLED_FROM) for signal in (9, 24))


def is_torque(fields: Fields) -> bool:
    return fields.keys().isdisjoint(_NOT_IN_TORQUE)


def of_end_record(fields: Fields) -> Termination:
    """The termination that the exit status of a job's final run stands for."""
    status = number(fields, "Exit_status")
    if status is None:
        return _UNKNOWN
    if status in _LIMIT_SIGNALS and _has_reached_cpu_limit(fields):
        return _OF_OPENPBS[_CPU_LIMIT]
    if status < 0:
        unlisted = Termination(RunEnding.UNKNOWN, Outcome.FAILED, FailureClass.OTHER, f"Exit_status {status}")
        return (_OF_TORQUE if is_torque(fields) else _OF_OPENPBS).get(status, unlisted)
    if status > _SIGNALLED_FROM:
        # A core dump adds 128.
        return Termination(RunEnding.SIGNALLED, Outcome.FAILED, exit_signal=status % 128)
    return Termination(RunEnding.EXITED, Outcome.FAILED if status else Outcome.SUCCEEDED, exit_code=status)


def of_requeue(status: int | None, *, in_torque: bool = False) -> Termination:
    """The termination of a run whose job went back to the queue: evicted, unless it was lost or never began."""
    known = (_OF_TORQUE if in_torque else _OF_OPENPBS).get(status or 0)
    return known if known and known.ended in (RunEnding.LOST, RunEnding.NOT_STARTED) else Termination(*_EVICTED)


def yields_to_delete(fields: Fields) -> bool:
    """Whether a pending delete is the cause of this end. A limit or a fault prevails over it; a rerun does not."""
    status = number(fields, "Exit_status")
    return status is None or status >= 0 or of_end_record(fields).ended is RunEnding.EVICTED


def deleted(reason: str, *, by_server: bool = False) -> Termination:
    cause = FailureClass.POLICY if by_server else FailureClass.USER_REMOVAL
    return Termination(RunEnding.REMOVED, Outcome.REMOVED, cause, reason[:1000])


def moved(where: str) -> Termination:
    return Termination(RunEnding.UNKNOWN, Outcome.UNKNOWN, reason=f"Moved to another server: {where[:200]}")


def _has_reached_cpu_limit(fields: Fields) -> bool:
    used, limit = number(fields, "resources_used.cput"), number(fields, "Resource_List.cput")
    return bool(used and limit and used >= limit - 1)
