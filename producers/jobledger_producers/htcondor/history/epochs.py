"""Epoch history: the job's ad as its shadow saw it at the end of each run, before the schedd credited that run."""

import re
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd, sendable_ad
from jobledger_producers.htcondor.jobs import holds, outcomes, resources
from jobledger_producers.htcondor.jobs.describe import describe, with_flag
from jobledger_producers.htcondor.jobs.outcomes import Exit
from jobledger_producers.htcondor.jobs.runs import mirrored, transfers
from jobledger_producers.htcondor.jobs.runs.history import (
    RunHistory,
    cpu_of_last_run,
    ended_run,
    found_open,
    new_run,
    with_checkpoints,
    with_transfers,
)
from jobledger_producers.htcondor.jobs.runs.transfers import Counters
from jobledger_producers.htcondor.jobs.runs.unobserved import earlier_runs
from jobledger_schemas.events import EarlierRuns, End, Finished, Job, JobEvent, Position, Run, RunEnded, Status
from jobledger_schemas.terms import Flag, Outcome, RunEnding, State

_BANNER_TIME = re.compile(rb"CurrentTime\s*=\s*([0-9]{1,11})\b", re.IGNORECASE)
_JOBS_REMEMBERED = 50_000


class _LastRun(NamedTuple):
    run: Run
    earlier: EarlierRuns | None
    shadow_birth: int
    holds: int
    transferred: Counters
    committed_seconds: float


class EpochReader:
    """A run's ad is written a moment before its end. The job's next ad has the exact time, and mends it."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._last_runs: OrderedDict[str, _LastRun] = OrderedDict()

    def events_of_run(self, ad: JobAd, job: Job, banner: bytes, read_time: float) -> list[JobEvent]:
        start, stamped = ad.time("jobcurrentstartdate"), _BANNER_TIME.search(banner)
        written = ad.time("epochwritedate") or (int(stamped[1]) if stamped else None)
        if start is None:
            return []
        count, counted = max(ad.integer("jobruncount") or 1, 1), holds.counted_in(ad)
        hold_count, job = counted.total, with_flag(job, Flag.HOLD_COUNT_ESTIMATED) if counted.is_estimate else job
        birth = ad.time("shadowbday") or start
        earlier = earlier_runs(RunHistory(), mirrored.without_copys_runs(ad, in_a_run=True), start, count, birth)
        attempt = max(count, 1 + (earlier.count if earlier else 0))
        how = _how_it_ended(ad, start)
        run = new_run(ad, job.scheduler, start, attempt, resources.allocated(ad), ad.own, observed=False)
        run = ended_run(run, how, written, cpu_of_last_run(ad), resources.memory_peak_bytes(ad))
        last = self._last_runs.pop(job.id, None)
        run, earlier = _share_transfers(replace(run, flags=(Flag.WALL_ESTIMATED.value,)), earlier, last, ad)
        if earlier is None or (last and ad.time("joblaststartdate") == last.run.start_time):
            run = with_checkpoints(run, ad, last.committed_seconds if last and earlier else 0.0)

        job = describe(job, ad, self._labels, resources.requested(ad))
        position = Position("epoch_history", origin=0, generation=0, offset=written or 0)
        events: list[JobEvent] = []
        if last and birth == start and (mended := _mended(last, ad, attempt, hold_count)):
            status = Status(State.IDLE, mended.end_time, mended.attempt, hold_count)
            events.append(
                RunEnded(job, status, replace(position, offset=0), False, read_time, mended, last.earlier, True)
            )
        if _completes_job(ad, how):
            end = outcomes.completion(ad, run, written)
        else:
            # Nothing here says what became of the job. Any other word of it replaces this.
            end = End(Outcome.UNKNOWN, flags=(Flag.END_NOT_SEEN.value,))
            committed = ad.number("committedtime") or 0.0
            self._last_runs[job.id] = _LastRun(run, earlier, birth, hold_count, transfers.counters(ad), committed)
            if len(self._last_runs) > _JOBS_REMEMBERED:
                self._last_runs.popitem(last=False)
        status = Status(State.FINISHED, written, attempt, hold_count)
        sent_ad, _ = sendable_ad(ad, finished=True, labels=self._labels)
        return [*events, Finished(job, status, position, False, read_time, end, (run,), earlier, sent_ad)]


def _share_transfers(
    run: Run, earlier: EarlierRuns | None, last: _LastRun | None, ad: JobAd
) -> tuple[Run, EarlierRuns | None]:
    """The counters cover all runs so far, so a later run's own part needs the ad of the run before."""
    if earlier is None:
        return with_transfers(found_open(run, ad, None, None), run, ad), None
    if last is None or ad.time("joblaststartdate") != last.run.start_time or last.run.attempt >= run.attempt:
        return run, earlier
    run = transfers.of_run(run, ad, last.transferred, complete=True)
    return run, replace(
        earlier,
        input_bytes=None if run.input_bytes is None else last.transferred.input,
        output_bytes=None if run.output_bytes is None else last.transferred.output,
    )


def _mended(last: _LastRun, ad: JobAd, attempt: int, hold_count: int) -> Run | None:
    run, shadow_seconds = last.run, ad.number("lastremotewallclocktime")
    if shadow_seconds is None or attempt != run.attempt + 1 or ad.time("joblaststartdate") != run.start_time:
        return None
    end = last.shadow_birth + round(shadow_seconds)
    ended = RunEnding.HELD if run.ended is RunEnding.UNKNOWN and hold_count > last.holds else run.ended
    return replace(run, ended=ended, end_time=end, wall_seconds=float(end - run.start_time), flags=())


def _how_it_ended(ad: JobAd, start: int) -> Exit:
    # The schedd deletes the code at each start, but the time stays, and can be of a run that ended in this second.
    if ad.get("vacatereasoncode") is not None:
        if ad.text("removereason"):
            return Exit(RunEnding.REMOVED)
        return outcomes.stopped_in(ad, was_held=bool(ad.integer("holdreasoncode")))
    if (ad.time("lastvacatetime") or 0) > start:
        return Exit(RunEnding.UNKNOWN)
    exited = ad.is_true("exitbysignal") or ad.integer("exitcode") is not None
    return outcomes.own_exit(ad) if exited and ad.integer("numjobcompletions") != 0 else Exit(RunEnding.UNKNOWN)


def _completes_job(ad: JobAd, how: Exit) -> bool:
    if how.ended not in (RunEnding.EXITED, RunEnding.SIGNALLED) or ad.integer("holdreasoncode"):
        return False
    leaves = ad.get("onexitremove") is None or ad.is_true("onexitremove")
    return leaves and (ad.get("onexithold") is None or ad.value("onexithold") is False)
