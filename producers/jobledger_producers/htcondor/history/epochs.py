"""Reads epoch history: a job's ad as its shadow saw it at the end of each run, before the schedd credited that."""

import re
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd, sendable_ad
from jobledger_producers.htcondor.jobs import holds, outcomes, resources
from jobledger_producers.htcondor.jobs.describe import describe, with_flag
from jobledger_producers.htcondor.jobs.observation import EventHeader
from jobledger_producers.htcondor.jobs.outcomes import Exit
from jobledger_producers.htcondor.jobs.runs import figures, routed, transfers
from jobledger_producers.htcondor.jobs.runs.earlier import earlier_runs
from jobledger_producers.htcondor.jobs.runs.state import TrackedRuns
from jobledger_producers.htcondor.jobs.runs.unobserved import found_open
from jobledger_schemas.events import EarlierRuns, End, Finished, Job, JobEvent, Position, Run, RunEnded, Status
from jobledger_schemas.terms import Flag, Outcome, RunEnding, State

_BANNER_TIME = re.compile(rb"CurrentTime\s*=\s*([0-9]{1,11})\b", re.IGNORECASE)
_MAX_REMEMBERED_JOBS = 50_000


class _Epoch(NamedTuple):
    """One run as its ad shows it, and the job's counters at its end."""

    run: Run
    earlier: EarlierRuns | None
    shadow_birth: int
    hold_count: int
    transferred: transfers.Counters
    committed_seconds: float


class EpochReader:
    """Turns ads of epoch history into events. Each is written just before its run ends; the next has the exact time."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._last_epochs: OrderedDict[str, _Epoch] = OrderedDict()

    def events_of_run(self, ad: JobAd, job: Job, banner: bytes, read_time: float) -> list[JobEvent]:
        """A `Finished` with this run, after a `RunEnded` that corrects the run before it, if that one was read."""
        if (start := ad.time("jobcurrentstartdate")) is None:
            return []
        stamped = _BANNER_TIME.search(banner)
        written = ad.time("epochwritedate") or (int(stamped[1]) if stamped else None)
        previous = self._last_epochs.pop(job.id, None)
        if previous and ad.time("joblaststartdate") != previous.run.start_time:
            previous = None
        epoch = _epoch_of(ad, job.scheduler, start, written, previous)
        if holds.counted_in(ad).is_estimate:
            job = with_flag(job, Flag.HOLD_COUNT_ESTIMATED)
        header = EventHeader(
            job=describe(job, ad, self._labels, resources.requested(ad)),
            status=Status(State.FINISHED, written, epoch.run.attempt, epoch.hold_count),
            position=Position("epoch_history", offset=written or 0),
            observed=False,
            read_time=read_time,
        )
        if _completes_job(ad, _how_it_ended(ad, start)):
            end = outcomes.completion(ad, epoch.run, written)
        else:
            # Nothing here says what became of the job. Any other source of it replaces this.
            end = End(Outcome.UNKNOWN, flags=(Flag.END_NOT_SEEN.value,))
            self._last_epochs[job.id] = epoch
            if len(self._last_epochs) > _MAX_REMEMBERED_JOBS:
                self._last_epochs.popitem(last=False)
        sent_ad, _ = sendable_ad(ad, finished=True, labels=self._labels)
        finished = Finished(**header, end=end, runs=(epoch.run,), earlier=epoch.earlier, ad=sent_ad)
        correction = previous and _correction(previous, epoch, ad, header)
        return [correction, finished] if correction else [finished]


def _epoch_of(ad: JobAd, scheduler: str, start: int, end: int | None, previous: _Epoch | None) -> _Epoch:
    shadows, birth = max(ad.integer("jobruncount") or 1, 1), ad.time("shadowbday") or start
    earlier = earlier_runs(TrackedRuns(), routed.without_copys_runs(ad, in_a_run=True), start, shadows, birth)
    attempt = max(shadows, earlier.count + 1) if earlier else shadows
    run = figures.new_run(ad, scheduler, start, attempt, resources.allocated(ad), ad.own, observed=False)
    cpu, peak = figures.cpu_of_last_run(ad), resources.memory_peak_bytes(ad)
    run = replace(figures.ended_run(run, _how_it_ended(ad, start), end, cpu, peak), flags=(Flag.WALL_ESTIMATED.value,))
    # The counters cover all runs so far, so a later run's own part needs the ad of the run before.
    if earlier is None:
        run = figures.with_checkpoints(found_open(run, ad, None, None).with_transfers(run, ad), ad, 0.0)
    elif previous:
        run = figures.with_checkpoints(run, ad, previous.committed_seconds)
        if previous.run.attempt < attempt:
            run = transfers.of_run(run, ad, previous.transferred, complete=True)
            input_bytes = None if run.input_bytes is None else previous.transferred.input
            output_bytes = None if run.output_bytes is None else previous.transferred.output
            earlier = replace(earlier, input_bytes=input_bytes, output_bytes=output_bytes)
    committed = ad.number("committedtime") or 0.0
    return _Epoch(run, earlier, birth, holds.counted_in(ad).total, transfers.counters(ad), committed)


def _correction(previous: _Epoch, epoch: _Epoch, ad: JobAd, header: EventHeader) -> RunEnded | None:
    """The run before with its exact end, which this ad has in LastRemoteWallClockTime if no shadow came between."""
    run, shadow_seconds = previous.run, ad.number("lastremotewallclocktime")
    if shadow_seconds is None or epoch.run.attempt != run.attempt + 1 or epoch.shadow_birth != epoch.run.start_time:
        return None
    end = previous.shadow_birth + round(shadow_seconds)
    run = replace(run, end_time=end, wall_seconds=float(end - run.start_time), flags=())
    if run.ended is RunEnding.UNKNOWN and epoch.hold_count > previous.hold_count:
        run = replace(run, ended=RunEnding.HELD)
    header = header.copy()
    header["status"] = Status(State.IDLE, end, run.attempt, epoch.hold_count)
    header["position"] = Position("epoch_history")
    return RunEnded(**header, run=run, earlier=previous.earlier, requeued=True)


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
