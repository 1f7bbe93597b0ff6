"""Reads a run's figures from the job's ad: its allocation, its CPU time and what its checkpoints saved."""

from collections.abc import Collection

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import ON_THE_ACCESS_POINT, SCHEDULER_UNIVERSE
from jobledger_producers.htcondor.jobs import resources
from jobledger_producers.htcondor.jobs.outcomes import Exit
from jobledger_producers.htcondor.jobs.runs import machines
from jobledger_schemas.events import Resources, Run
from jobledger_schemas.terms import RunEnding

# HTCondor rounds its times, each at a slightly different moment.
ROUNDING_SECONDS = 2


def new_run(
    ad: JobAd, scheduler: str, start: int, attempt: int, given: Resources, written: Collection[str], *, observed: bool
) -> Run:
    """A run that has just started. `written` are the keys that the schedd may have written for this run."""
    hosts = (scheduler.rpartition("@")[2],) if ad.universe in ON_THE_ACCESS_POINT else resources.hosts_of(ad)
    return Run(
        start_time=start,
        attempt=attempt,
        observed=observed,
        hosts=hosts,
        cores=given.cores,
        gpus=given.gpus,
        memory_allocated_bytes=given.memory_bytes,
        shares=resources.shares_of(ad, given),
        # The ad describes one machine only.
        machine=machines.numbers_of(ad, written) if len(hosts) <= 1 else {},
        gpu_type=machines.gpu_type_of(ad, written) if given.gpus else None,
    )


def ended_run(run: Run, how: Exit, end_time: int | None, cpu: float | None, peak: int | None) -> Run:
    return replace(
        run,
        ended=how.ended,
        exit_code=how.code,
        exit_signal=how.signal,
        end_time=end_time,
        wall_seconds=None if end_time is None else float(end_time - run.start_time),
        cpu_seconds=cpu,
        memory_peak_bytes=peak,
    )


def last_sign_of_life(ad: JobAd, read_time: float) -> int | None:
    """The latest time at which the ad shows its open run going. Owners can edit these, so none may be in the future."""
    times = [ad.time("lastjobleaserenewal"), ad.time("lastremotestatusupdate")]
    if (credited := ad.integer("wallclockcheckpoint")) and (birth := ad.time("shadowbday")):
        times.append(birth + credited)
    return max([time for time in times if time and time <= read_time], default=None)


def checkpointed_seconds(ad: JobAd) -> float:
    """CommittedTime, if the job checkpoints. It rises with each checkpoint, and by the rest of a run that completes."""
    has_checkpoint = any(map(ad.get, ("checkpointnumber", "joblastcheckpointtime", "lastcheckpointtime")))
    return max(ad.number("committedtime") or 0.0, 0.0) if has_checkpoint else 0.0


def with_checkpoints(run: Run, ad: JobAd, committed_before: float) -> Run:
    """A run that was interrupted is waste only after its last checkpoint."""
    if run.ended in (RunEnding.EXITED, RunEnding.SIGNALLED):
        return run
    saved = checkpointed_seconds(ad) - committed_before
    return replace(run, saved_seconds=saved) if saved > 0 else run


def cpu_of_last_run(ad: JobAd) -> float | None:
    # The schedd measures no CPU for its own children, and leaves the zeros of the submit.
    return None if ad.universe == SCHEDULER_UNIVERSE else add(ad.number("remoteusercpu"), ad.number("remotesyscpu"))


def cpu_of_all_runs(ad: JobAd) -> float | None:
    if ad.universe in ON_THE_ACCESS_POINT:
        return None
    return add(ad.number("cumulativeremoteusercpu"), ad.number("cumulativeremotesyscpu"))


def add(first: float | None, second: float | None) -> float | None:
    """The sum, which is unknown only if both are."""
    return None if first is None and second is None else (first or 0.0) + (second or 0.0)
