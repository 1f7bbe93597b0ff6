"""What an exit status means."""

from functools import lru_cache

from msgspec import Struct

from jobledger_producers.openpbs.jobs.values import Fields, number
from jobledger_schemas.terms import FailureClass, Outcome, RunEnding

NODE_LOST = -20
_SIGNALLED_FROM = 256


class Verdict(Struct, frozen=True, omit_defaults=True):
    """How a run ended, and the outcome of a job that ends with it."""

    ended: RunEnding
    outcome: Outcome
    failure_class: FailureClass | None = None
    reason: str | None = None
    exit_code: int | None = None
    exit_signal: int | None = None


_UNKNOWN = Verdict(RunEnding.UNKNOWN, Outcome.UNKNOWN)
_NOT_STARTED = RunEnding.NOT_STARTED, Outcome.FAILED
_LOST = RunEnding.LOST, Outcome.LOST, FailureClass.NODE_FAULT
_KILLED = RunEnding.KILLED, Outcome.KILLED
_EVICTED = RunEnding.EVICTED, Outcome.LOST, FailureClass.OTHER
_BY_HOOK = RunEnding.REMOVED, Outcome.REMOVED, FailureClass.POLICY
_OF_THE_SERVER = {
    -1: Verdict(*_NOT_STARTED, FailureClass.OTHER, "The start failed before its files were staged"),
    -2: Verdict(*_NOT_STARTED, FailureClass.OTHER, "The start failed after its files were staged"),
    -3: Verdict(*_NOT_STARTED, FailureClass.NODE_FAULT, "The start failed, and was to be tried again"),
    -4: Verdict(*_LOST, "The node's MoM was restarted"),
    -5: Verdict(*_LOST, "The node's MoM was restarted; the job has a checkpoint"),
    -6: Verdict(*_LOST, "The node's MoM was restarted; the job has a checkpoint that can migrate"),
    -7: Verdict(*_NOT_STARTED, FailureClass.OTHER, "The restart from a checkpoint failed"),
    -10: Verdict(*_NOT_STARTED, FailureClass.OTHER, "The user or group is not valid on the node"),
    -11: Verdict(*_EVICTED, "It was rerun"),
    -12: Verdict(*_EVICTED, "It was checkpointed and stopped"),
    -13: Verdict(*_NOT_STARTED, FailureClass.OTHER, "The user's password was refused"),
    -14: Verdict(*_LOST, "A sister node failed"),
    -15: Verdict(*_EVICTED, "It was requeued to restart from a checkpoint"),
    -16: Verdict(*_EVICTED, "A hook requeued it"),
    -17: Verdict(*_BY_HOOK, "A hook deleted it"),
    -18: Verdict(*_EVICTED, "A hook requeued it"),
    -19: Verdict(*_BY_HOOK, "A hook deleted it"),
    NODE_LOST: Verdict(*_LOST, "Its first node was lost"),
    -21: Verdict(*_NOT_STARTED, FailureClass.POLICY, "A security check failed"),
    -22: Verdict(*_NOT_STARTED, FailureClass.OTHER, "A hook failed"),
    -23: Verdict(*_NOT_STARTED, FailureClass.OTHER, "It had no Kerberos credentials"),
    -24: Verdict(*_KILLED, FailureClass.POLICY, "It exceeded its ncpus in a burst"),
    -25: Verdict(*_KILLED, FailureClass.POLICY, "It exceeded its ncpus on average"),
    -26: Verdict(*_KILLED, FailureClass.OUT_OF_MEMORY, "It exceeded its vmem limit"),
    -27: Verdict(*_KILLED, FailureClass.OUT_OF_MEMORY, "It exceeded its mem limit"),
    -28: Verdict(*_KILLED, FailureClass.TIME_LIMIT, "It exceeded its cput limit"),
    -29: Verdict(*_KILLED, FailureClass.TIME_LIMIT, "It exceeded its walltime limit"),
    -30: Verdict(*_NOT_STARTED, FailureClass.NODE_FAULT, "A sister node did not join"),
}
# Up to -7 the two agree.
_OF_TORQUE = {status: verdict for status, verdict in _OF_THE_SERVER.items() if status >= -7} | {
    -8: Verdict(*_NOT_STARTED, FailureClass.OTHER, "Its command could not be run"),
    -9: Verdict(*_NOT_STARTED, FailureClass.OTHER, "Its output files could not be opened"),
    -10: Verdict(*_KILLED, FailureClass.OUT_OF_MEMORY, "It exceeded a memory limit"),
    -11: _OF_THE_SERVER[-29],
    -12: _OF_THE_SERVER[-28],
    -13: Verdict(*_NOT_STARTED, FailureClass.NODE_FAULT, "Its cgroups could not be made"),
    -14: Verdict(*_NOT_STARTED, FailureClass.NODE_FAULT, "The prologue failed"),
}
_NOT_IN_TORQUE = ("run_count", "exec_vnode", "Resource_List.select", "job_state")
_CPU_LIMIT = -28
# The kernel enforces a cput limit by SIGXCPU or SIGKILL, on the shell or on its child.
_LIMIT_SIGNALS = frozenset(base + signal for base in (128, _SIGNALLED_FROM) for signal in (9, 24))


def is_torque(fields: Fields) -> bool:
    return fields.keys().isdisjoint(_NOT_IN_TORQUE)


@lru_cache(maxsize=1024)
def of_end(
    status: int | None, cpu_seconds: int | None = None, cpu_limit: int | None = None, *, in_torque: bool = False
) -> Verdict:
    if status is None:
        return _UNKNOWN
    if status in _LIMIT_SIGNALS and cpu_limit and cpu_seconds and cpu_seconds >= cpu_limit - 1:
        return _OF_THE_SERVER[_CPU_LIMIT]
    if status < 0:
        unlisted = Verdict(RunEnding.UNKNOWN, Outcome.FAILED, FailureClass.OTHER, f"Exit_status {status}")
        return (_OF_TORQUE if in_torque else _OF_THE_SERVER).get(status, unlisted)
    if status > _SIGNALLED_FROM:
        # A core dump adds 128.
        return Verdict(RunEnding.SIGNALLED, Outcome.FAILED, exit_signal=status % 128)
    return Verdict(RunEnding.EXITED, Outcome.FAILED if status else Outcome.SUCCEEDED, exit_code=status)


def of_requeue(status: int | None, *, in_torque: bool = False) -> Verdict:
    known = (_OF_TORQUE if in_torque else _OF_THE_SERVER).get(status or 0)
    return known if known and known.ended in (RunEnding.LOST, RunEnding.NOT_STARTED) else Verdict(*_EVICTED)


def yields_to_delete(fields: Fields) -> bool:
    """A limit or a fault ends a job whether or not a delete was pending; a rerun does not."""
    status = number(fields, "Exit_status")
    return status is None or status >= 0 or of_end(status, in_torque=is_torque(fields)).ended is RunEnding.EVICTED


def deleted(reason: str, *, by_server: bool = False) -> Verdict:
    cause = FailureClass.POLICY if by_server else FailureClass.USER_REMOVAL
    return Verdict(RunEnding.REMOVED, Outcome.REMOVED, cause, reason[:1000])


def moved(where: str) -> Verdict:
    return Verdict(RunEnding.UNKNOWN, Outcome.UNKNOWN, reason=f"Moved to another server: {where[:200]}")
