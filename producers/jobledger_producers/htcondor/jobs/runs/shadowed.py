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
from jobledger_producers.htcondor.jobs.outcomes import Exit
from jobledger_producers.htcondor.jobs.runs import mirrored, transfers, unobserved
from jobledger_producers.htcondor.jobs.runs.history import (
    OpenRun,
    RunHistory,
    RunNews,
    cpu_of_last_run,
    ended_run,
    new_run,
    with_checkpoints,
    with_transfers,
)
from jobledger_schemas.terms import Flag, RunEnding

_EXIT = keys("ExitCode ExitSignal")
_CPU = keys("RemoteUserCpu RemoteSysCpu")
_MEMORY = keys("ResidentSetSize ResidentSetSize_RAW")
USAGE_KEYS = _CPU | _MEMORY
_VACATE = keys("VacateReasonCode LastVacateTime")
_SIGNS_OF_LIFE = keys("TerminationPending LastVacateTime")
_PROVISIONED = keys("CpusProvisioned GPUsProvisioned MemoryProvisioned")
_SLOT = _PROVISIONED | keys("MachineAttrCpus0")
_EVIDENCE = _EXIT | USAGE_KEYS | _VACATE | _SLOT | keys("RequeueReason")
_EVIDENCE_OF_A_STOPPED_RUN = _EVIDENCE - _EXIT
_EVIDENCE_IN_AN_AD = USAGE_KEYS | _SLOT
WATCHED_KEYS = _EVIDENCE | keys("ShadowBday JobRunCount WallClockCheckpoint TerminationPending JobFinishedHookDone")


def advance(history: RunHistory, ad: JobAd, scheduler: str, written: set[str], *, leaving: bool) -> Iterator[RunNews]:
    status = ad.status
    if (run := history.presumed_over) and "shadowbday" in written and "lastremotewallclocktime" in written:
        yield history.reopen(run)
    elif run:
        _gather_evidence(run, ad, status, written)
    if "jobruncount" in written:
        history.shown_count = ad.integer("jobruncount") or 0
        if "shadowbday" in written and (birth := ad.time("shadowbday")):
            yield from _start_shadow(history, ad, scheduler, written, birth)
    if (run := history.open) is None:
        return
    _gather_evidence(run, ad, status, written)
    if leaving or (run.shadow_birth is None and status not in ON_A_SLOT):
        yield _close(history, run, ad)
    elif status in TERMINAL and (ad.time("jobfinishedhookdone") or 0) >= run.run.start_time:
        # If the schedd was killed while the job was ending, nothing more is ever written about the shadow.
        yield _close(history, run, ad)
        history.presumed_over = run


def note_lease(history: RunHistory, renewed_at: int | None) -> None:
    """A shadow renews its lease every few minutes, for as long as it is in touch with the job."""
    if (run := history.open) and run.shadow_birth and renewed_at and renewed_at > run.run.start_time:
        run.alive_at = max(run.alive_at or 0, renewed_at)


def agrees_with(history: RunHistory, ad: JobAd) -> bool:
    """After a power cut the schedd may lack records that we have read."""
    same_shadow = history.open is None or history.open.shadow_birth == ad.time("shadowbday")
    return same_shadow and history.shown_count == (ad.integer("jobruncount") or 0)


def catch_up(history: RunHistory, ad: JobAd, scheduler: str) -> Iterator[RunNews]:
    """For an ad that may have changed unseen."""
    yield from unobserved.catch_up(history, mirrored.without_copys_runs(ad), scheduler, _EVIDENCE_IN_AN_AD)
    history.mirrored |= mirrored.last_run_is_copys(ad)


def _start_shadow(history: RunHistory, ad: JobAd, scheduler: str, written: set[str], birth: int) -> Iterator[RunNews]:
    history.attempt = max(history.attempt + 1, history.shown_count)
    # The write counts, not a change: two runs can start in one second.
    if "jobcurrentstartdate" in written:
        if previous := history.open:
            # The schedd starts no shadow beside a living one, so this is the owner's edit, and the job ran on.
            previous.stopped_at = birth if previous.shadow_birth else previous.stopped_at
            yield _close(history, previous, ad)
        start, given = ad.time("jobcurrentstartdate") or birth, resources.allocated(ad, written)
        run = new_run(ad, scheduler, start, history.attempt, given, written, observed=True)
        completions = ad.integer("numjobcompletions") or 0
        begun = OpenRun(run, completions_before=completions, transferred_before=transfers.counters(ad))
        begun.committed_before = ad.number("committedtime") or 0.0
        yield history.begin(begun, history.totals())
    elif reconnected := history.open:
        reconnected.run = replace(reconnected.run, reconnects=history.attempt - reconnected.run.attempt)
        reconnected.shadow_ended = False
        # The new shadow only finishes the paperwork of a program that has exited.
        reconnected.exited_at = reconnected.exit_pending_at
        reconnected.cpu_before_reconnect = _cpu(reconnected, ad)
    else:
        yield from catch_up(history, ad, scheduler)


def _gather_evidence(run: OpenRun, ad: JobAd, status: int, written: set[str]) -> None:
    if "shadowbday" in written:
        birth, run.shadow_birth = run.shadow_birth, ad.time("shadowbday")
        if birth and run.shadow_birth is None and "lastremotewallclocktime" in written:
            _credit(run, birth, ad.number("lastremotewallclocktime"))
            run.shadow_ended = True
    if "wallclockcheckpoint" in written and run.shadow_birth:
        _credit(run, run.shadow_birth, ad.number("wallclockcheckpoint"))
    if not written.isdisjoint(_SIGNS_OF_LIFE):
        # Whatever the ad said before, the program had not exited.
        run.exited_at = None
        run.exit_pending_at = ad.time("lastjobleaserenewal") if ad.is_true("terminationpending") else None
    if "lastvacatetime" in written:
        run.stopped_at = ad.time("lastvacatetime")
    if "vacatereasoncode" in written and ad.get("vacatereasoncode") is None:
        written = written - {"vacatereasoncode"}
    elif "vacatereasoncode" in written:
        run.vacate_code = ad.integer("vacatereasoncode")
    # Only the shadow's first report counts, so the owner cannot edit the allocation down.
    first_report = not written.isdisjoint(_PROVISIONED) and run.fresh.isdisjoint(_PROVISIONED)
    # What a program does on being stopped is no exit of its own.
    run.note_fresh(written & (_EVIDENCE_OF_A_STOPPED_RUN if run.interrupted else _EVIDENCE))
    if first_report:
        given = resources.allocated(ad, run.fresh)
        run.run = replace(run.run, cores=given.cores, gpus=given.gpus, memory_allocated_bytes=given.memory_bytes)
        run.run = replace(run.run, shares=resources.shares_of(ad, given))
    if "jobstatus" in written and status in outcomes.INTERRUPTIONS and run.interrupted is None:
        run.interrupted = outcomes.INTERRUPTIONS[status]
        run.stopped_at = run.stopped_at or ad.time("enteredcurrentstatus")


def _credit(run: OpenRun, birth: int, seconds: float | None) -> None:
    if seconds is not None:
        run.credited_until = birth + round(seconds)


def _close(history: RunHistory, run: OpenRun, ad: JobAd) -> RunNews:
    how = _how_it_ended(run, ad)
    cpu = _cpu(run, ad)
    if cpu is None and how.ended is RunEnding.NOT_STARTED:
        cpu = 0.0
    peak = None if run.fresh.isdisjoint(_MEMORY) else resources.memory_peak_bytes(ad)
    history.credited = ad.number("remotewallclocktime") or 0.0
    end, is_exact = _end_time(run, ad)
    flags = () if is_exact or end is None else (Flag.WALL_ESTIMATED.value,)
    ended = ended_run(replace(run.run, flags=run.run.flags or flags), how, end, cpu, peak)
    ended = with_checkpoints(ended, ad, run.committed_before)
    return history.end(with_transfers(run, ended, ad, reported=run.shadow_ended and how.ended is not RunEnding.LOST))


def _end_time(run: OpenRun, ad: JobAd) -> tuple[int | None, bool]:
    """And whether it is exact; if not, it is the last time that the run is known to have been going."""
    if run.exited_at or run.shadow_ended:
        return run.exited_at or run.credited_until, True
    if ad.status == COMPLETED or (ad.status in TERMINAL and run.shadow_birth and run.interrupted is not RunEnding.HELD):
        # As after `condor_rm -forcex`, which writes no usage.
        return ad.time("enteredcurrentstatus"), True
    return max(filter(None, (run.credited_until, run.stopped_at, run.alive_at)), default=None), False


def _cpu(run: OpenRun, ad: JobAd) -> float | None:
    reported = None if run.fresh.isdisjoint(_CPU) else cpu_of_last_run(ad)
    # A reconnect zeroes the figure until the starter reports again, which it may never do.
    return max((cpu for cpu in (reported, run.cpu_before_reconnect) if cpu is not None), default=None)


def _how_it_ended(run: OpenRun, ad: JobAd) -> Exit:
    on_access_point = ad.universe in ON_THE_ACCESS_POINT
    wrote_exit = not run.fresh.isdisjoint(_EXIT)
    requeued = "requeuereason" in run.fresh
    # On a slot, exit attributes alone prove nothing: a vacate or a self-checkpoint writes them too.
    if (
        ad.status == COMPLETED
        or (ad.integer("numjobcompletions") or 0) > run.completions_before
        or (wrote_exit and (on_access_point or requeued))
    ):
        return outcomes.own_exit(ad)
    if requeued:
        # The local universe does not say with what code.
        return Exit(RunEnding.EXITED)
    if run.interrupted:
        return Exit(run.interrupted)
    if not run.fresh.isdisjoint(_VACATE) or (on_access_point and run.shadow_ended):
        return outcomes.vacated(run.vacate_code)
    return Exit(RunEnding.LOST)
