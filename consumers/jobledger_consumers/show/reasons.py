"""This module says in a few words why a job failed, is held or waits. Like jobs get the same words."""

import re
import signal
from contextlib import suppress

from jobledger_consumers.amounts import counted, size
from jobledger_schemas.records import JobRecord
from jobledger_schemas.terms import DagResult, FailureClass, Flag, Outcome, State

SUBMITTED_ON_HOLD, SPOOLING = 15, 16
_MAX_REASON_LENGTH = 60
_MISSING = re.compile(r"\(errno[ =]2\b|No such file or directory|does not exist")
_CLASS_IN_WORDS = {
    FailureClass.OUT_OF_MEMORY: "out of memory",
    FailureClass.TIME_LIMIT: "time limit",
    FailureClass.INPUT_TRANSFER: "input transfer failed",
    FailureClass.OUTPUT_TRANSFER: "output transfer failed",
    FailureClass.MISSING_PROGRAM: "cannot start its program",
    FailureClass.NODE_FAULT: "node fault",
}
_WHAT_IS_MISSING = {
    FailureClass.INPUT_TRANSFER: "input file missing",
    FailureClass.OUTPUT_TRANSFER: "output file missing",
    FailureClass.MISSING_PROGRAM: "program missing",
}
_HOLDS_IN_WORDS: dict[int | None, str] = {SUBMITTED_ON_HOLD: "submitted on hold", SPOOLING: "spooling its input"}
_BY_USER = re.compile(r"\(by user ([^()]{1,64})\)\s*\Z|\ADeleted by ([^@\s]{1,64})")
_WITH_ITS_DAG = re.compile(r"OtherJobRemoveRequirements|\ADAG Abort: ")
_BY_EXPRESSION = re.compile(r"The (?:job attribute|system macro) (\w{1,40}) expression")


def reason_of(job: JobRecord) -> str:
    """Returns text such as `exit 3`, `input file missing` or `asks 900 GiB`. It is empty if there is nothing to say."""
    if job.state is State.IDLE:
        return f"asks {request}" if (request := request_in_words(job)) else ""
    if job.state is not State.HELD and (nodes := _failed_nodes(job)):
        return nodes
    if job.state is State.RUNNING:
        return "has stalled" if Flag.STALLED in job.flags else ""
    if job.outcome is Outcome.UNKNOWN:
        return _shortened(job.end_reason or "end not seen")
    cause, text = cause_of(job)
    return _cause_in_words(job, cause, text) if cause else ""


def result_of(job: JobRecord) -> str:
    """Returns its state, or how it ended. A DAG's own result comes first, because an aborted one can exit with 0."""
    return (job.outcome and job.dag and job.dag.result) or job.outcome or job.state


def cause_of(job: JobRecord) -> tuple[FailureClass | None, str]:
    """Returns what holds the job or has ended it, with the scheduler's words. A hold that was released is no cause."""
    if job.state is State.HELD:
        return job.hold_class, job.hold_reason or ""
    # A job that is removed on hold has the class of that hold.
    is_from_hold = job.failure_class is not None and job.failure_class is job.hold_class
    return job.failure_class, (job.hold_reason if is_from_hold else None) or job.end_reason or ""


def request_in_words(job: JobRecord) -> str:
    """Leaves out a single core, which every job needs."""
    cores = counted(job.cores, "core") if job.cores and job.cores > 1 else ""
    gpus = counted(job.gpus, "GPU") if job.gpus else ""
    return ", ".join(
        filter(None, [cores, gpus, size(job.memory_requested_bytes) if job.memory_requested_bytes else ""])
    )


def says_missing(text: str) -> bool:
    return bool(_MISSING.search(text))


def _failed_nodes(job: JobRecord) -> str:
    dag = job.dag
    if dag and dag.result is DagResult.ABORTED:
        return "DAG aborted"
    if dag and dag.nodes_failed and dag.nodes_total and dag.result in (None, DagResult.FAILED):
        return f"{dag.nodes_failed:,} of {counted(dag.nodes_total, 'node')} failed"
    return ""


def _cause_in_words(job: JobRecord, cause: FailureClass, text: str) -> str:
    if cause is FailureClass.EXIT_CODE and job.exit_code is not None:
        return f"exit {job.exit_code}"
    if cause is FailureClass.SIGNAL and job.exit_signal is not None:
        return _signal_in_words(job.exit_signal)
    if cause in _WHAT_IS_MISSING and says_missing(text):
        return _WHAT_IS_MISSING[cause]
    if cause is FailureClass.USER_HOLD and job.hold_code in _HOLDS_IN_WORDS:
        return _HOLDS_IN_WORDS[job.hold_code]
    if _WITH_ITS_DAG.search(text):
        return "with its DAG"
    if cause in (FailureClass.USER_HOLD, FailureClass.USER_REMOVAL):
        return f"by {user[1] or user[2]}" if (user := _BY_USER.search(text)) else "by a user"
    if expression := _BY_EXPRESSION.match(text):
        # Whoever removed a job that was on hold, it was not the expression that held it.
        was_held = job.state is not State.HELD and text == job.hold_reason
        return _CLASS_IN_WORDS.get(cause, f"{'was held ' if was_held else ''}by {expression[1]}")
    return _CLASS_IN_WORDS.get(cause) or _shortened(text)


def _signal_in_words(number: int) -> str:
    with suppress(ValueError):
        return f"signal {number} ({signal.Signals(number).name})"
    return f"signal {number}"


def _shortened(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _MAX_REASON_LENGTH else f"{line[: _MAX_REASON_LENGTH - 3]}..."
