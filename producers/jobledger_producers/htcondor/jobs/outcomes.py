"""How a program, a run and a job ended. Exit attributes go stale, so they are read only when known to be fresh."""

from msgspec import Struct

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import COMPLETED, HELD, PARALLEL_UNIVERSE, REMOVED
from jobledger_producers.htcondor.jobs import failures
from jobledger_schemas.events import End, Run
from jobledger_schemas.terms import FailureClass, Flag, Outcome, RunEnding

# The statuses that stop a run.
INTERRUPTIONS = {HELD: RunEnding.HELD, REMOVED: RunEnding.REMOVED}
# VacateReasonCode. 13 is an input transfer that failed, and from 1026 on the slot refused the activation.
_NEVER_STARTED = frozenset({13, 1003, 1006, *range(1026, 1037)})
# The shadow, the starter, the startd, a VM, a container or the scratch folder.
_NODE_FAILED = frozenset({1002, 1007, 1008, 1012, 1020, 1021, 1024})
_JOB_REMOVED = 1023
# Lower codes are those of holds.
_FIRST_VACATE_CODE = 1000
# With such a subcode, a hold's code only sends the job back to the queue.
_HIGHEST_REQUEUE_SUBCODE = -1000
_MEMORY_EXCEEDED = frozenset({(21, 102), (34, 102)})
# A grid job's CompletionDate is by another machine's clock, and a busy schedd writes its own late.
_EARLY_SLACK_SECONDS = 60
_LATE_SLACK_SECONDS = 3600


class Exit(Struct, frozen=True, gc=False):
    """How a run ended, with the program's exit code or signal if it ended by itself."""

    ended: RunEnding
    code: int | None = None
    signal: int | None = None


def own_exit(ad: JobAd) -> Exit:
    if ad.is_true("exitbysignal"):
        return Exit(RunEnding.SIGNALLED, signal=ad.integer("exitsignal"))
    return Exit(RunEnding.EXITED, code=ad.integer("exitcode"))


def vacated(code: int | None) -> Exit:
    """How a run ended that was vacated with this VacateReasonCode."""
    if code in _NEVER_STARTED:
        return Exit(RunEnding.NOT_STARTED)
    if code == _JOB_REMOVED:
        return Exit(RunEnding.REMOVED)
    return Exit(RunEnding.LOST if code in _NODE_FAILED else RunEnding.EVICTED)


def stopped_with(code: int | None, subcode: int | None, *, retries_for_memory: bool = True) -> Exit:
    """How a run was stopped, by VacateReasonCode and its subcode alone. 0 is a hold or a removal."""
    if not code:
        return Exit(RunEnding.UNKNOWN)
    requeues = (subcode or 0) <= _HIGHEST_REQUEUE_SUBCODE or (
        retries_for_memory and (code, subcode) in _MEMORY_EXCEEDED
    )
    return vacated(code) if code >= _FIRST_VACATE_CODE or code in _NEVER_STARTED or requeues else Exit(RunEnding.HELD)


def stopped_in(ad: JobAd, *, was_held: bool) -> Exit:
    """How the last vacated run was stopped. `was_held` is whether a hold is known to have come with that."""
    code, subcode = ad.integer("vacatereasoncode"), ad.integer("vacatereasonsubcode")
    # `retry_request_memory` writes this attribute.
    how = stopped_with(code, subcode, retries_for_memory=ad.get("transformonevict") is not None)
    return Exit(RunEnding.HELD) if was_held and how.ended is RunEnding.EVICTED else how


def has_completed(ad: JobAd) -> bool:
    """Whether the job ran to its end. `condor_rm` after that turns its status to 3, but leaves its CompletionDate."""
    completed = ad.time("completiondate")
    last_began = ad.time("jobcurrentstartdate") or ad.time("qdate") or 0
    removed_at = ad.time("enteredcurrentstatus") or 0
    dated = completed is not None and last_began <= completed <= removed_at
    # A router does not keep the time of its source's status up to date.
    return ad.status == COMPLETED or (ad.status == REMOVED and (dated or ad.integer("lastjobstatus") == COMPLETED))


def completion(ad: JobAd, last_run: Run | None, completed_at: int | None) -> End:
    """The end of a job that reached JobStatus 4, as it did at `completed_at`."""
    if last_run and last_run.ended in (RunEnding.EXITED, RunEnding.SIGNALLED):
        exit_ = judged = Exit(last_run.ended, last_run.exit_code, last_run.exit_signal)
    elif ad.universe == PARALLEL_UNIVERSE and ad.proc_id:
        # Its nodes ran under the first proc, and share that one's fate.
        exit_, judged = Exit(RunEnding.UNKNOWN), own_exit(ad.procs.get(0, ad))
    else:
        exit_ = judged = own_exit(ad)
    good = judged.ended is RunEnding.EXITED and judged.code in (None, ad.integer("jobsuccessexitcode") or 0)
    time, flags = completion_time(ad, last_run, completed_at)
    return End(Outcome.SUCCEEDED if good else Outcome.FAILED, time, exit_.code, exit_.signal, flags=flags)


def completion_time(ad: JobAd, last_run: Run | None, completed_at: int | None) -> tuple[int | None, tuple[str, ...]]:
    """CompletionDate, unless it cannot be true: the schedd keeps one that the owner has set."""
    stated, run_end = ad.time("completiondate"), last_run.end_time if last_run else None
    seen = max(filter(None, (completed_at, run_end)), default=None)
    if stated is None or seen is None:
        return stated or seen, ()
    if (run_end or seen) - _EARLY_SLACK_SECONDS <= stated <= seen + _LATE_SLACK_SECONDS:
        return stated, ()
    return seen, (Flag.TIME_IMPOSSIBLE.value,)


def removal(ad: JobAd, last_run: Run | None, held_for: FailureClass | None) -> End:
    """The end of a job that was removed. `held_for` is the class of the hold that it was removed from."""
    # A running program is given time to stop, and its job ends no sooner.
    times = (ad.time("enteredcurrentstatus"), last_run.end_time if last_run else None)
    return End(
        Outcome.REMOVED,
        max(filter(None, times), default=None),
        reason=ad.sendable_text("removereason"),
        failure_class=failures.of_removal(ad.text("removereason"), held_for),
    )
