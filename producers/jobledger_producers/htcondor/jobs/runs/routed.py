"""The source of a routed pair. The runs that its ad shows are its copy's, which reports them itself."""

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.attributes import Attribute
from jobledger_producers.htcondor.classads.names import IDLE, TERMINAL, keys
from jobledger_producers.htcondor.jobs import routing
from jobledger_producers.htcondor.jobs.observation import Observation
from jobledger_producers.htcondor.jobs.runs.figures import ROUNDING_SECONDS
from jobledger_producers.htcondor.jobs.runs.state import TrackedRuns

_MATCH_TO_START_SECONDS = 60
# Besides the dates and the wall time, a router overwrites these with its copy's.
_MIRRORED = keys("""
    ShadowBday RemoteUserCpu RemoteSysCpu BytesSent BytesRecvd ResidentSetSize ResidentSetSize_RAW NumJobReconnects
""")


def shows_copys_runs(runs: TrackedRuns, seen: Observation) -> bool:
    """Whether what the ad says of runs is a router's mirror of the copy, and so must not be charged."""
    ad = seen.ad
    if runs.open or runs.remote or not routing.was_claimed(ad) or routing.has_slot_here(ad):
        return False
    # The signs of a run that we have seen stay in the ad, so after one only new signs count.
    return not routing.shows_run_here(ad, seen.written if runs.last and not seen.follows_gap else None)


def only_stands_for_copy(runs: TrackedRuns, seen: Observation) -> bool:
    """Whether the job is with a router and has never run here, so that it is not charged at all."""
    # A router lets go of a source once it is removed, which a later snapshot cannot tell from letting go before.
    ended_unseen = seen.follows_gap and seen.ad.status in TERMINAL
    with_router = runs.mirrored and (routing.is_claimed(seen.ad) or ended_unseen)
    return with_router and runs.last is None


def last_run_is_copys(ad: JobAd) -> bool:
    """Whether a job that ran here has since run as a copy. A router mirrors the start, but not the match before it."""
    matched, start = ad.time("lastmatchtime"), ad.time("jobcurrentstartdate")
    if not (matched and start and _was_routed(ad) and ad.number("cumulativeslottime")) or routing.has_slot_here(ad):
        return False
    stopped = ad.time("lastvacatetime") or 0
    return matched <= stopped < start or start > matched + _MATCH_TO_START_SECONDS


def without_copys_runs(ad: JobAd, *, in_a_run: bool = False) -> JobAd:
    """The ad of a job that was routed and also ran here, as it would be with only its runs here.

    A router does not mirror CumulativeSlotTime, which is wall time by the slot's weight.
    """
    in_a_run |= routing.has_slot_here(ad)
    if not (_was_routed(ad) and (in_a_run or ad.number("cumulativeslottime"))):
        return ad
    changes = _attributes_of_runs_here(ad, in_a_run=in_a_run)
    kept = {key: each for key, each in ad.merged().items() if key not in changes}
    kept |= {key: Attribute(key, key, value) for key, value in changes.items() if value is not None}
    return JobAd(ad.cluster_id, ad.proc_id, kept)


def _attributes_of_runs_here(ad: JobAd, *, in_a_run: bool) -> dict[str, float | None]:
    """The values to put in place of the mirrored ones; None deletes an attribute."""
    wall = max(ad.number("cumulativeslottime") or 0.0, 0.0) / (ad.number("machineattrslotweight0") or 1.0)
    changes: dict[str, float | None] = {"remotewallclocktime": wall}
    if in_a_run:
        last_wall = None
    elif last_run_is_copys(ad):
        changes |= _last_run_here(ad, wall)
        last_wall = changes["lastremotewallclocktime"]
    else:
        last_wall = ad.number("lastremotewallclocktime")
    if wall <= (last_wall or 0.0) + ROUNDING_SECONDS:
        # No time is left for earlier runs here, so the earlier dates are a copy's.
        changes |= {"jobstartdate": None, "joblaststartdate": None}
    return changes


def _was_routed(ad: JobAd) -> bool:
    return routing.was_claimed(ad) and ad.get("routedtojobid") is not None


def _last_run_here(ad: JobAd, wall: float) -> dict[str, float | None]:
    """The attributes as they stood when that run had ended."""
    matched, stopped = ad.time("lastmatchtime") or 0, ad.time("lastvacatetime") or 0
    dates = filter(None, map(ad.time, ("joblaststartdate", "jobstartdate")))
    start = next((date for date in dates if 0 <= date - matched <= ROUNDING_SECONDS), matched)
    is_only = (ad.time("jobstartdate") or start) >= start or not 0 <= stopped - start < wall - ROUNDING_SECONDS
    changes: dict[str, float | None] = dict.fromkeys(_MIRRORED)
    changes |= {"jobstatus": IDLE, "jobcurrentstartdate": start, "joblaststartdate": None}
    if is_only:
        changes |= {"remoteusercpu": ad.number("cumulativeremoteusercpu")}
        changes |= {"remotesyscpu": ad.number("cumulativeremotesyscpu")}
        return changes | {"lastremotewallclocktime": wall, "jobruncount": 1}
    # JobRunCount has the copy's runs too, so this is the fewest that there can have been.
    return changes | {"lastremotewallclocktime": stopped - start, "jobruncount": 2}
