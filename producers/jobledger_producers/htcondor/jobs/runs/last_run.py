"""What an ad alone says about a job's last run: when it started, and when and how it ended."""

from math import inf

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import EARLIEST_TIME, ON_A_SLOT, REMOVED, TERMINAL
from jobledger_producers.htcondor.jobs import holds, outcomes
from jobledger_producers.htcondor.jobs.outcomes import Exit, has_completed
from jobledger_producers.htcondor.jobs.runs.figures import ROUNDING_SECONDS, cpu_of_last_run
from jobledger_schemas.terms import Flag, RunEnding

_STOPPING_SECONDS = 3600


def shadows_started(ad: JobAd) -> int:
    """JobRunCount, or the best stand-in: `condor_history -attributes` prints only some attributes."""
    if ad.get("jobruncount"):
        return max(ad.integer("jobruncount") or 0, 0)
    counted = max(ad.integer("numshadowstarts") or 0, ad.integer("numjobstarts") or 0, 0)
    # A whole ad has NumJobStarts from its submit.
    if counted or ad.get("numjobstarts"):
        return counted
    has_usage = any(map(ad.number, ("remotewallclocktime", "committedtime"))) or cpu_of_last_run(ad)
    has_start = ad.get("remotewallclocktime") is None and _stated_start(ad)
    return 1 if has_usage or has_start else 0


def start_time(ad: JobAd) -> int | None:
    """When the last run started. None if there was none, or if its date is missing or cannot be used."""
    start = _stated_start(ad)
    return None if start and _hides_earlier_runs(ad, start) else start


def has_sound_dates(ad: JobAd) -> bool:
    """Whether the ad has the count of its runs, and dates of the first and the last that can be true."""
    is_whole = all(map(ad.get, ("jobruncount", "jobstartdate", "remotewallclocktime")))
    start = _stated_start(ad)
    return is_whole and start is not None and start == ad.time("jobcurrentstartdate")


def end_time(ad: JobAd, start: int, *, is_only_run: bool) -> tuple[int | None, Flag | None]:
    """When the last run ended, and a flag if that is in doubt. No run outlasts its job, whatever the owner has set."""
    credited, entered = credited_end(ad, start, is_only_run=is_only_run), end_of_job(ad)
    if ad.status not in TERMINAL or entered is None:
        return credited, None
    if credited is None:
        estimate = _end_with_job(ad, entered)
        return estimate, Flag.WALL_ESTIMATED if estimate else None
    if credited > max(entered, ad.time("jobfinishedhookdone") or 0) + _STOPPING_SECONDS:
        return None, Flag.USAGE_IMPOSSIBLE
    return credited, None


def credited_end(ad: JobAd, start: int, *, is_only_run: bool) -> int | None:
    """The end that follows from the wall time that the schedd credited for the run."""
    was_reconnected = ad.integer("numjobreconnects") or (is_only_run and (ad.integer("jobruncount") or 0) > 1)
    # The last shadow's time is then only a part of the run, and when that shadow began is gone from the ad.
    if was_reconnected and has_completed(ad):
        return _end_by_completion(ad, start, is_only_run=is_only_run)
    if was_reconnected and (vacated := ad.time("lastvacatetime") or 0) >= start:
        return vacated
    seconds = ad.number("lastremotewallclocktime")
    if seconds is None and is_only_run:
        seconds = ad.number("remotewallclocktime")
    return None if seconds is None else start + round(seconds)


def how_it_ended(ad: JobAd, start: int, end: int | None) -> Exit:
    if has_completed(ad):
        return outcomes.own_exit(ad)
    entered = ad.time("enteredcurrentstatus")
    if ad.status in outcomes.INTERRUPTIONS and entered and end and entered <= end + ROUNDING_SECONDS:
        return Exit(outcomes.INTERRUPTIONS[ad.status])
    if (ad.time("lastvacatetime") or 0) >= start:
        return outcomes.stopped_in(ad, was_held=holds.was_stopped_by_a_hold(ad))
    return Exit(RunEnding.UNKNOWN)


def end_of_job(ad: JobAd) -> int | None:
    return ad.time("enteredcurrentstatus") or ad.time("completiondate")


def _stated_start(ad: JobAd) -> int | None:
    current, first = ad.time("jobcurrentstartdate") or 0, ad.time("jobstartdate") or 0
    # The last start is before the first only if the owner has edited it. The first stands in only for a lone run.
    if current < first and ad.get("joblaststartdate") and ad.status in TERMINAL:
        return None
    start = max(current, first)
    return start if start >= EARLIEST_TIME else None


def _hides_earlier_runs(ad: JobAd, start: int) -> bool:
    """Whether the ad has the wall time of several runs, and the date of only the last."""
    if ad.status not in TERMINAL or ad.get("jobstartdate") or ad.get("joblaststartdate"):
        return False
    has_count = any(map(ad.get, ("jobruncount", "numshadowstarts", "numjobstarts")))
    may_have_rerun = not has_count or shadows_started(ad) > 1
    wall = ad.number("remotewallclocktime") or 0
    return may_have_rerun and start + wall > (end_of_job(ad) or inf) + ROUNDING_SECONDS


def _end_with_job(ad: JobAd, entered: int) -> int | None:
    """The job's end, if its last run went on until then. A removed job may have waited for days since that run."""
    if has_completed(ad) and ad.status == REMOVED:
        return ad.time("completiondate") or entered
    return entered if has_completed(ad) or ad.integer("lastjobstatus") in ON_A_SLOT else None


def _end_by_completion(ad: JobAd, start: int, *, is_only_run: bool) -> int | None:
    """CommittedTime is the whole of a lone run that completed, however many shadows it had."""
    committed = ad.number("committedtime")
    if committed and is_only_run and ad.get("checkpointnumber") is None:
        return start + round(committed)
    return ad.time("completiondate") or ad.time("enteredcurrentstatus")
