"""Runs under a shadow, or under the schedd itself, followed one transaction at a time.

A shadow starts where ShadowBday and JobRunCount are written together. That is a new run if JobCurrentStartDate is
written too, and otherwise a reconnect. A shadow ends where ShadowBday is deleted. The run ends once it has no shadow
and the job has left its slot: across a schedd's restart it has no shadow, but stays at JobStatus 2.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from jobledger_producers.htcondor import outcomes, resources
from jobledger_producers.htcondor.ads import JobAd
from jobledger_producers.htcondor.outcomes import Exit
from jobledger_producers.htcondor.runs import unobserved
from jobledger_producers.htcondor.runs.history import OpenRun, RunHistory, RunNews, cpu_of_last_run, ended_run, new_run
from jobledger_producers.htcondor.vocabulary import (
    COMPLETED,
    HELD,
    ON_A_SLOT,
    ON_THE_ACCESS_POINT,
    REMOVED,
    TERMINAL,
    keys,
)
from jobledger_schemas.terms import RunEnding

_INTERRUPTIONS = {HELD: RunEnding.HELD, REMOVED: RunEnding.REMOVED}
_EXIT = keys("ExitCode ExitSignal")
_CPU = keys("RemoteUserCpu RemoteSysCpu")
_MEMORY = keys("ResidentSetSize ResidentSetSize_RAW")
_VACATE = keys("VacateReasonCode LastVacateTime")
_PROVISIONED = keys("CpusProvisioned GPUsProvisioned MemoryProvisioned")
_SLOT = _PROVISIONED | keys("MachineAttrCpus0")
_EVIDENCE = _EXIT | _CPU | _MEMORY | _VACATE | _SLOT | keys("RequeueReason")
WATCHED_KEYS = _EVIDENCE | keys("ShadowBday JobRunCount WallClockCheckpoint TerminationPending JobFinishedHookDone")


def advance(history: RunHistory, ad: JobAd, scheduler: str, written: set[str], *, leaving: bool) -> Iterator[RunNews]:
    status = ad.status
    if "jobruncount" in written:
        history.shown_count = ad.integer("jobruncount") or 0
        if "shadowbday" in written and (birth := ad.time("shadowbday")):
            yield from _start_shadow(history, ad, scheduler, written, birth)
    if (run := history.open) is None:
        return
    _gather_evidence(run, ad, status, written)
    # If the schedd was killed at the very end, nothing more is written about the shadow.
    forgotten = status == COMPLETED and "jobfinishedhookdone" in written
    if leaving or forgotten or (run.shadow_birth is None and status not in ON_A_SLOT):
        yield _close(history, run, ad)


def agrees_with(history: RunHistory, ad: JobAd) -> bool:
    """After a power cut the schedd may lack records that we have read."""
    same_shadow = history.open is None or history.open.shadow_birth == ad.time("shadowbday")
    return same_shadow and history.shown_count == (ad.integer("jobruncount") or 0)


def catch_up(history: RunHistory, ad: JobAd, scheduler: str) -> Iterator[RunNews]:
    """For an ad that may have changed unseen."""
    yield from unobserved.catch_up(history, ad, scheduler, _EVIDENCE - _EXIT - _VACATE - {"requeuereason"})


def _start_shadow(history: RunHistory, ad: JobAd, scheduler: str, written: set[str], birth: int) -> Iterator[RunNews]:
    history.attempt = max(history.attempt + 1, history.shown_count)
    # The write counts, not a change: two runs can start in one second.
    if "jobcurrentstartdate" in written:
        if history.open:
            yield _close(history, history.open, ad)
        start, given = ad.time("jobcurrentstartdate") or birth, resources.allocated(ad, written)
        run = new_run(ad, scheduler, start, history.attempt, given, observed=True)
        yield history.begin(OpenRun(run, completions_before=ad.integer("numjobcompletions") or 0), history.totals())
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
    if "terminationpending" in written and ad.is_true("terminationpending"):
        run.exit_pending_at = run.exit_pending_at or ad.time("lastjobleaserenewal")
    if "vacatereasoncode" in written and ad.get("vacatereasoncode") is None:
        written = written - {"vacatereasoncode"}
    elif "vacatereasoncode" in written:
        run.vacate_code = ad.integer("vacatereasoncode")
    # Only the shadow's first report counts, so the owner cannot edit the allocation down.
    first_report = not written.isdisjoint(_PROVISIONED) and run.fresh.isdisjoint(_PROVISIONED)
    # What a program does on being stopped is no exit of its own.
    run.fresh |= written & (_EVIDENCE - _EXIT if run.interrupted else _EVIDENCE)
    if first_report:
        given = resources.allocated(ad, run.fresh)
        run.run = replace(run.run, cores=given.cores, gpus=given.gpus, memory_allocated_bytes=given.memory_bytes)
    if "jobstatus" in written and run.interrupted is None:
        run.interrupted = _INTERRUPTIONS.get(status)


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
    return history.end(ended_run(run.run, how, _end_time(run, ad), cpu, peak))


def _end_time(run: OpenRun, ad: JobAd) -> int | None:
    if run.exited_at or run.shadow_ended:
        return run.exited_at or run.credited_until
    if ad.status == COMPLETED or (ad.status in TERMINAL and run.shadow_birth):
        # As after `condor_rm -forcex`, which writes no usage.
        return ad.time("enteredcurrentstatus")
    return run.credited_until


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
