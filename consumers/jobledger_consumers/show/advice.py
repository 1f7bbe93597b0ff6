"""This module says what a job's owner could do about it, where the figures in its record support that.

`show`, `jobs` and the pages all print these sentences. Commands and lines of a submit file are in backquotes.
"""

import re
from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

from jobledger_consumers.amounts import counted, duration, size
from jobledger_consumers.ledger.figures import suggested_request
from jobledger_consumers.show.activity import Activity
from jobledger_consumers.show.command import NULL_FILE, attribute_of, stderr_path_of
from jobledger_consumers.show.reasons import SPOOLING, cause_of, request_in_words, says_missing
from jobledger_schemas.records import JobRecord
from jobledger_schemas.terms import FailureClass, Flag, Outcome, Series, State

_MIB, _GIB = 2**20, 2**30
_LONG_WAIT_SECONDS = 3600
# A scheduler measures now and then, so it may have missed the peak of a shorter run, and start-up weighs on its CPU.
_MIN_MEMORY_SECONDS, _MIN_CPU_SECONDS = 60, 600
_MIN_SPARE_BYTES = 256 * _MIB
_NEAR_THE_LIMIT = 0.9
_CPU_HEADROOM = 1.2
_MIN_EVICTED_RUNS = 3
_SIGKILL = 9
_OUT_OF_RESOURCES = 34
_DURATION_COMMANDS: dict[int | None, str] = {46: "allowed_job_duration", 47: "allowed_execute_duration"}
_SHELL_EXITS: dict[int | None, str] = {126: "could not execute a command", 127: "did not find a command"}
_DOUBTED_CPU = {Flag.CPU_MISSING, Flag.CORES_ESTIMATED, Flag.WALL_ESTIMATED, Flag.WALL_INCONSISTENT, Flag.WALL_MISSING}
_MISSING_FILE = re.compile(r"reading from file (.{1,1000}?): \(errno 2\)")


class _Words(NamedTuple):
    """How the users of one batch system ask for things."""

    memory: str
    mib: str
    gib: str
    cores: str
    release: str
    analyze: str


_WORDS = {
    "htcondor": _Words(
        "request_memory = {}", "MB", "GB", "request_cpus = {}", "condor_release {}", "condor_q -better-analyze {}"
    ),
    "openpbs": _Words("mem={}", "mb", "gb", "ncpus={}", "qrls '{}'", "qstat -s '{}'"),
}


def advice_for(job: JobRecord, activity: Activity | None) -> list[str]:
    """Returns whole sentences, the most pressing first. Most jobs get none."""
    words = _WORDS.get(job.system)
    if words is None or (job.dag and job.dag.cluster_id is not None):
        return []
    if job.state is State.IDLE:
        return [*_on_waiting(job, words, activity), *_on_evictions(job)]
    if job.outcome is Outcome.SUCCEEDED:
        return [*_on_memory_used(job, words), *_on_cores_used(job, words), *_on_gpus_used(job), *_on_evictions(job)]
    return [*_on_cause(job, words), *_on_hold(job, words), *_on_evictions(job)]


def memory_peak_of(job: JobRecord) -> float | None:
    """The scheduler's figure, or else the worker node's."""
    return job.memory_peak_bytes or _sampled_peak(job, Series.MEMORY_PEAK_BYTES)


def _on_waiting(job: JobRecord, words: _Words, activity: Activity | None) -> Iterator[str]:
    if job.chargeable and activity and (activity.seconds or 0) >= _LONG_WAIT_SECONDS:
        asks = f"It asks for {request}. " if (request := request_in_words(job)) else ""
        yield f"{asks}`{words.analyze.format(job.job_id)}` says why it has not started."


def _on_cause(job: JobRecord, words: _Words) -> Iterator[str]:
    cause, text = cause_of(job)
    missing = found[1] if (found := _MISSING_FILE.search(text)) else None
    match cause:
        case FailureClass.OUT_OF_MEMORY:
            yield _on_lack_of_memory(job, words, text)
        case FailureClass.TIME_LIMIT:
            yield _on_time_limit(job, text)
        case FailureClass.INPUT_TRANSFER if says_missing(text):
            yield f"{missing or 'An input file'} does not exist. Create it, or correct its path in the submit file."
        case FailureClass.OUTPUT_TRANSFER if missing:
            name = missing.rpartition("/")[2]
            yield f"The job did not write {name}. Look for an earlier error, or correct `transfer_output_files`."
        case FailureClass.MISSING_PROGRAM:
            yield "Check that its `executable`, and the interpreter or image that it needs, exist and may be run."
        case FailureClass.NODE_FAULT:
            yield "The fault was the worker node's, so the job may succeed unchanged. If it recurs, tell the admins."
        case FailureClass.EXIT_CODE | FailureClass.SIGNAL:
            yield from _on_own_failure(job, words)


def _on_lack_of_memory(job: JobRecord, words: _Words, text: str) -> str:
    if job.system == "openpbs" and "vmem" in text:
        return "It went over its limit of virtual memory. Ask for more with `vmem`."
    peak, asked = memory_peak_of(job) or 0, job.memory_requested_bytes or 0
    if (given := job.memory_allocated_bytes) and asked > max(given, peak):
        # Its owner, or an expression, has raised the request since that run.
        return f"It ran out of memory when it had {size(given)}. Its request is now {size(asked)}."
    # The last measurement may be well below the limit that the kernel then enforced. A site's policy may have any.
    has_hit_request = job.system == "openpbs" or job.hold_code == _OUT_OF_RESOURCES
    if peak > asked or (asked and (has_hit_request or peak >= _NEAR_THE_LIMIT * asked)):
        return f"It ran out of memory{_memory_figures(job)}. {_more_memory(job, words)}"
    return f"It was stopped for its memory{_memory_figures(job)}. The figures do not show how much it needs."


def _memory_figures(job: JobRecord) -> str:
    peak, asked = memory_peak_of(job), job.memory_requested_bytes
    figures = [f"{size(asked)} requested" if asked else "", f"a measured peak of {size(peak)}" if peak else ""]
    return f", with {' and '.join(filter(None, figures))}" if peak or asked else ""


def _more_memory(job: JobRecord, words: _Words) -> str:
    if _has_several_nodes(job):
        return "Ask for more on each node."
    known = (memory_peak_of(job), job.memory_requested_bytes, job.memory_allocated_bytes)
    amount = suggested_request(int(max(filter(None, known))))
    # A job that is in the queue does not read its submit file again.
    is_editable = job.state is State.HELD and job.system == "htcondor"
    edit = f", or for this job `condor_qedit {job.job_id} RequestMemory {amount // _MIB}`" if is_editable else ""
    return f"Try {_memory_request(words, amount)}{edit}. It was stopped early, so it may need more."


def _on_time_limit(job: JobRecord, text: str) -> str:
    if job.system == "openpbs":
        resource = "cput" if "cput" in text else "walltime"
        limit = attribute_of(job, f"Resource_List.{resource}")
        of_limit = f" of {duration(limit)}" if isinstance(limit, int) else ""
        return f"It reached its {resource} limit{of_limit}. Ask for more with `-l {resource}=HH:MM:SS`."
    if command := _DURATION_COMMANDS.get(job.hold_code):
        return f"It ran for longer than it allows itself. Raise `{command}`."
    return "A policy limits how long it may run. Split the work, save checkpoints, or have the limit raised."


def _on_own_failure(job: JobRecord, words: _Words) -> Iterator[str]:
    peak, asked = memory_peak_of(job), job.memory_requested_bytes
    if asked and _sampled_peak(job, Series.OOM_KILLS):
        yield f"The kernel killed one of its processes for lack of memory. {_more_memory(job, words)}"
    elif job.exit_signal == _SIGKILL and peak and asked and peak >= _NEAR_THE_LIMIT * asked:
        yield f"It was probably killed for its memory{_memory_figures(job)}. {_more_memory(job, words)}"
    if meaning := _SHELL_EXITS.get(job.exit_code):
        yield f"Exit code {job.exit_code} usually means that the shell {meaning} on the worker node."
    if (path := stderr_path_of(job)) == NULL_FILE:
        yield "Its standard error was not kept. Submit it with `error = FILE` to see what it says."
    elif path:
        yield f"Read its standard error in {path}"


def _on_hold(job: JobRecord, words: _Words) -> Iterator[str]:
    # OpenPBS also holds a job until those that it depends on have ended, and its log does not say which hold it is.
    if job.state is not State.HELD or job.hold_class in (None, FailureClass.UNKNOWN) or job.hold_code == SPOOLING:
        return
    release = f"`{words.release.format(job.job_id)}`"
    if job.hold_class is FailureClass.USER_HOLD:
        yield f"It stays on hold until {release}."
    else:
        yield f"Once the cause is fixed, {release} lets it run again."


def _on_memory_used(job: JobRecord, words: _Words) -> Iterator[str]:
    peak, asked = memory_peak_of(job), job.memory_requested_bytes
    if not (peak and asked and job.chargeable) or _has_several_nodes(job):
        return
    fitting = suggested_request(int(peak))
    is_measured = (job.wall_seconds or 0) >= _MIN_MEMORY_SECONDS
    if peak > asked or (is_measured and asked >= max(2 * fitting, fitting + _MIN_SPARE_BYTES)):
        used = f"It used {size(peak)} of memory and asked for {size(asked)}"
        yield f"{used}. {_memory_request(words, fitting)} would have fitted."


def _on_cores_used(job: JobRecord, words: _Words) -> Iterator[str]:
    is_measured = (job.wall_seconds or 0) >= _MIN_CPU_SECONDS and _DOUBTED_CPU.isdisjoint(job.flags)
    # Of several runs, an earlier one may have had other cores, or lost its last CPU time.
    if not (is_measured and job.run_count == 1 and job.cores and job.cpu_efficiency) or _has_several_nodes(job):
        return
    mean = job.cpu_efficiency * job.cores
    used = f"It kept {mean:.1f} cores busy on average and had {job.cores:,}."
    fitting = ceil(max(mean * _CPU_HEADROOM if mean > 1 else 1, _sampled_peak(job, Series.CPU_CORES) or 0))
    if 2 * fitting <= job.cores:
        yield f"{used} Unless it needs them in bursts, `{words.cores.format(fitting)}` would do."
    elif mean >= job.cores * _CPU_HEADROOM + 0.5:
        yield f"{used} Ask for `{words.cores.format(round(mean))}`, or limit its threads."


def _on_gpus_used(job: JobRecord) -> Iterator[str]:
    if job.gpus and _sampled_peak(job, Series.GPUS_BUSY) == 0 and (job.wall_seconds or 0) >= _MIN_CPU_SECONDS:
        yield f"It had {counted(job.gpus, 'GPU')}, and no sample shows any use. Check that its program finds them."


def _on_evictions(job: JobRecord) -> Iterator[str]:
    lost = job.wasted.evicted_core_seconds
    if job.run_count >= _MIN_EVICTED_RUNS and lost >= max(3600, (job.core_seconds or 0) / 2):
        yield f"It lost {lost / 3600:,.1f} core hours in runs that were cut short. Checkpoints would keep that work."


def _memory_request(words: _Words, amount: int) -> str:
    text = f"{amount // _MIB}{words.mib}" if amount % _GIB else f"{amount // _GIB}{words.gib}"
    return f"`{words.memory.format(text)}`"


def _has_several_nodes(job: JobRecord) -> bool:
    """Its figures are then sums, while its request is for each node or chunk."""
    counts = (attribute_of(job, name) for name in ("MinHosts", "Resource_List.nodect"))
    return any(isinstance(count, int) and count > 1 for count in counts)


def _sampled_peak(job: JobRecord, series: Series) -> float | None:
    summary = job.metrics.series.get(series) if job.metrics else None
    return summary.peak if summary else None
