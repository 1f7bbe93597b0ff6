"""Runs under a shadow, or under the schedd itself, followed one transaction at a time.

A shadow starts where ShadowBday and JobRunCount are written together. That is a new run if JobCurrentStartDate is
written too, and otherwise a reconnect. A shadow ends where ShadowBday is deleted. The run ends once it has no shadow
and the job has left its slot: across a schedd's restart it has no shadow, but stays at JobStatus 2.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import COMPLETED, ON_A_SLOT, ON_THE_ACCESS_POINT, TERMINAL, keys
from jobledger_producers.htcondor.jobs import outcomes, resources
from jobledger_producers.htcondor.jobs.observation import Observation
from jobledger_producers.htcondor.jobs.outcomes import Exit
from jobledger_producers.htcondor.jobs.runs import figures, machines, routed, transfers, unobserved
from jobledger_producers.htcondor.jobs.runs.state import OpenRun, RunChange, TrackedRuns
from jobledger_schemas.terms import Flag, RunEnding

_EXIT = keys("ExitCode ExitSignal")
_CPU = keys("RemoteUserCpu RemoteSysCpu")
_MEMORY = keys("ResidentSetSize ResidentSetSize_RAW")
USAGE_KEYS = _CPU | _MEMORY
_VACATE = keys("VacateReasonCode LastVacateTime")
_STOPPING = keys("TerminationPending LastVacateTime")
_PROVISIONED = keys("CpusProvisioned GPUsProvisioned MemoryProvisioned")
_SLOT = _PROVISIONED | keys("MachineAttrCpus0")
_EVIDENCE = _EXIT | USAGE_KEYS | _VACATE | _SLOT | keys("RequeueReason")
_EVIDENCE_OF_A_STOPPED_RUN = _EVIDENCE - _EXIT
_EVIDENCE_IN_AN_AD = USAGE_KEYS | _SLOT
WATCHED_KEYS = _EVIDENCE | keys("ShadowBday JobRunCount WallClockCheckpoint TerminationPending JobFinishedHookDone")


def update(runs: TrackedRuns, seen: Observation, scheduler: str) -> Iterator[RunChange]:
    """Gives each start and end of a run that the written attributes show."""
    ad, written = seen.ad, seen.written
    if run := runs.presumed_over:
        if "shadowbday" in written and "lastremotewallclocktime" in written:
            yield runs.reopen(run)
        else:
            _gather_evidence(run, ad, written)
    if "jobruncount" in written:
        runs.shown_count = ad.integer("jobruncount") or 0
        if "shadowbday" in written and (birth := ad.time("shadowbday")):
            yield from _start_shadow(runs, ad, scheduler, written, birth)
    if run := runs.open:
        _gather_evidence(run, ad, written)
        yield from _close_if_over(runs, run, seen)


def note_lease(runs: TrackedRuns, renewed_at: int | None) -> None:
    """Notes that the open run was going then. A shadow renews its lease every few minutes, while it is in touch."""
    if (run := runs.open) and run.shadow_birth and renewed_at and renewed_at > run.run.start_time:
        run.alive_at = max(run.alive_at or 0, renewed_at)


def agrees_with(runs: TrackedRuns, ad: JobAd) -> bool:
    """Whether a snapshot shows the shadow that we know. After a power cut the schedd may lack what we have read."""
    same_shadow = runs.open is None or runs.open.shadow_birth == ad.time("shadowbday")
    return same_shadow and runs.shown_count == (ad.integer("jobruncount") or 0)


def catch_up(runs: TrackedRuns, ad: JobAd, scheduler: str) -> Iterator[RunChange]:
    """Gives the runs that the job had here while we were not watching."""
    yield from unobserved.catch_up(runs, routed.without_copys_runs(ad), scheduler, _EVIDENCE_IN_AN_AD)
    runs.mirrored |= routed.last_run_is_copys(ad)


def _start_shadow(runs: TrackedRuns, ad: JobAd, scheduler: str, written: set[str], birth: int) -> Iterator[RunChange]:
    runs.attempt = max(runs.attempt + 1, runs.shown_count)
    # The write counts, not a change: two runs can start in one second.
    if "jobcurrentstartdate" in written:
        gpu_type = machines.gpu_type_of(ad, written)
        if previous := runs.open:
            if previous.shadow_birth:
                # The schedd starts no shadow beside a living one, so this is the owner's edit, and the job ran on.
                previous.stopped_at = birth
                gpu_type = previous.slot_gpu_type
            yield _close(runs, previous, ad)
        yield runs.begin(_new_run(ad, scheduler, written, birth, runs.attempt, gpu_type), runs.totals())
    elif reconnected := runs.open:
        reconnected.run = replace(reconnected.run, reconnects=runs.attempt - reconnected.run.attempt)
        reconnected.shadow_ended = False
        # The new shadow only reports the end of a program that has exited.
        reconnected.exited_at = reconnected.exit_pending_at
        reconnected.cpu_before_reconnect = _cpu(reconnected, ad)
    else:
        yield from catch_up(runs, ad, scheduler)


def _new_run(ad: JobAd, scheduler: str, written: set[str], birth: int, attempt: int, gpu_type: str | None) -> OpenRun:
    start, given = ad.time("jobcurrentstartdate") or birth, resources.allocated(ad, written)
    run = figures.new_run(ad, scheduler, start, attempt, given, written, observed=True)
    return OpenRun(
        replace(run, gpu_type=gpu_type if given.gpus else None),
        completions_before=ad.integer("numjobcompletions") or 0,
        transferred_before=transfers.counters(ad),
        committed_before=ad.number("committedtime") or 0.0,
        slot_gpu_type=gpu_type,
    )


def _gather_evidence(run: OpenRun, ad: JobAd, written: set[str]) -> None:
    """Notes what a transaction says about the open run. The ad alone cannot tell that from what earlier runs left."""
    _note_credited_time(run, ad, written)
    _note_stopping(run, ad, written)
    if "vacatereasoncode" in written and ad.get("vacatereasoncode") is None:
        written = written - {"vacatereasoncode"}
    elif "vacatereasoncode" in written:
        run.vacate_code = ad.integer("vacatereasoncode")
    # Only the shadow's first report counts, so the owner cannot edit the allocation down.
    is_first_report = not written.isdisjoint(_PROVISIONED) and run.fresh.isdisjoint(_PROVISIONED)
    # What a program does on being stopped is no exit of its own.
    run.fresh |= written & (_EVIDENCE_OF_A_STOPPED_RUN if run.interrupted else _EVIDENCE)
    if is_first_report:
        given = resources.allocated(ad, run.fresh)
        run.run = replace(run.run, cores=given.cores, gpus=given.gpus, memory_allocated_bytes=given.memory_bytes)
        gpu_type = run.slot_gpu_type if given.gpus else None
        run.run = replace(run.run, shares=resources.shares_of(ad, given), gpu_type=gpu_type)
    if "jobstatus" in written and ad.status in outcomes.INTERRUPTIONS and run.interrupted is None:
        run.interrupted = outcomes.INTERRUPTIONS[ad.status]
        run.stopped_at = run.stopped_at or ad.time("enteredcurrentstatus")


def _note_credited_time(run: OpenRun, ad: JobAd, written: set[str]) -> None:
    """The schedd credits a shadow's time when that shadow ends, and now and then before, in WallClockCheckpoint."""
    if "shadowbday" in written:
        birth = run.shadow_birth
        run.shadow_birth = ad.time("shadowbday")
        if birth and run.shadow_birth is None and "lastremotewallclocktime" in written:
            _credit(run, birth, ad.number("lastremotewallclocktime"))
            run.shadow_ended = True
    if "wallclockcheckpoint" in written and run.shadow_birth:
        _credit(run, run.shadow_birth, ad.number("wallclockcheckpoint"))


def _credit(run: OpenRun, birth: int, seconds: float | None) -> None:
    if seconds is not None:
        run.credited_until = birth + round(seconds)


def _note_stopping(run: OpenRun, ad: JobAd, written: set[str]) -> None:
    if not written.isdisjoint(_STOPPING):
        # Whatever the ad said before, the program had not exited.
        run.exited_at = None
        run.exit_pending_at = ad.time("lastjobleaserenewal") if ad.is_true("terminationpending") else None
    if "lastvacatetime" in written:
        run.stopped_at = ad.time("lastvacatetime")


def _close_if_over(runs: TrackedRuns, run: OpenRun, seen: Observation) -> Iterator[RunChange]:
    ad = seen.ad
    if seen.is_leaving or (run.shadow_birth is None and ad.status not in ON_A_SLOT):
        yield _close(runs, run, ad)
    elif ad.status in TERMINAL and (ad.time("jobfinishedhookdone") or 0) >= run.run.start_time:
        # If the schedd was killed while the job was ending, nothing more is ever written about the shadow.
        yield _close(runs, run, ad)
        runs.presumed_over = run


def _close(runs: TrackedRuns, run: OpenRun, ad: JobAd) -> RunChange:
    how = _how_it_ended(run, ad)
    cpu = _cpu(run, ad)
    if cpu is None and how.ended is RunEnding.NOT_STARTED:
        cpu = 0.0
    peak = None if run.fresh.isdisjoint(_MEMORY) else resources.memory_peak_bytes(ad)
    runs.credited = ad.number("remotewallclocktime") or 0.0
    end, flags = _end_time(run, ad)
    ended = figures.ended_run(replace(run.run, flags=run.run.flags or flags), how, end, cpu, peak)
    ended = figures.with_checkpoints(ended, ad, run.committed_before)
    return runs.end(run.with_transfers(ended, ad, reported=run.shadow_ended and how.ended is not RunEnding.LOST))


def _end_time(run: OpenRun, ad: JobAd) -> tuple[int | None, tuple[str, ...]]:
    """When the run ended. If that was not seen: the last time that it is known to have been going, with a flag."""
    if run.exited_at or run.shadow_ended:
        return run.exited_at or run.credited_until, ()
    if ad.status == COMPLETED or (ad.status in TERMINAL and run.shadow_birth and run.interrupted is not RunEnding.HELD):
        # As after `condor_rm -forcex`, which writes no usage.
        return ad.time("enteredcurrentstatus"), ()
    last_seen = max(filter(None, (run.credited_until, run.stopped_at, run.alive_at)), default=None)
    return last_seen, (Flag.WALL_ESTIMATED.value,) if last_seen else ()


def _cpu(run: OpenRun, ad: JobAd) -> float | None:
    reported = None if run.fresh.isdisjoint(_CPU) else figures.cpu_of_last_run(ad)
    # A reconnect zeroes the figure until the starter reports again, which it may never do.
    return max((cpu for cpu in (reported, run.cpu_before_reconnect) if cpu is not None), default=None)


def _has_exited(run: OpenRun, ad: JobAd) -> bool:
    """Whether the program ended by itself, so that the ad's exit code or signal is this run's."""
    if ad.status == COMPLETED or (ad.integer("numjobcompletions") or 0) > run.completions_before:
        return True
    # On a slot, exit attributes alone prove nothing: a vacate or a self-checkpoint writes them too.
    return not run.fresh.isdisjoint(_EXIT) and (ad.universe in ON_THE_ACCESS_POINT or "requeuereason" in run.fresh)


def _how_it_ended(run: OpenRun, ad: JobAd) -> Exit:
    if _has_exited(run, ad):
        return outcomes.own_exit(ad)
    if "requeuereason" in run.fresh:
        # The local universe does not say with what code.
        return Exit(RunEnding.EXITED)
    if run.interrupted:
        return Exit(run.interrupted)
    if not run.fresh.isdisjoint(_VACATE) or (ad.universe in ON_THE_ACCESS_POINT and run.shadow_ended):
        return outcomes.vacated(run.vacate_code)
    return Exit(RunEnding.LOST)
