"""The source of a routed pair. The runs that its ad shows are its copy's, which reports them itself."""

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.attributes import Attribute
from jobledger_producers.htcondor.classads.names import IDLE, TERMINAL, keys
from jobledger_producers.htcondor.jobs import routing
from jobledger_producers.htcondor.jobs.runs.history import RunHistory

_ROUNDING_SECONDS = 2
_MATCH_TO_START_SECONDS = 60
# Besides the dates and the wall time, a router overwrites these with its copy's.
_MIRRORED = keys("""
    ShadowBday RemoteUserCpu RemoteSysCpu BytesSent BytesRecvd ResidentSetSize ResidentSetSize_RAW NumJobReconnects
""")


def shows_anothers_runs(history: RunHistory, ad: JobAd, written: set[str] | None) -> bool:
    """`written` is None for an ad that may have changed unseen."""
    if history.open or history.remote or not routing.was_claimed(ad):
        history.mirrored = False
    else:
        ran_here = routing.shows_run_here(ad, written if history.last else None)
        history.mirrored = not (ran_here or routing.has_slot_here(ad))
    if history.mirrored:
        # It may be handed back and run here, with counters that go on from its copy's.
        history.shown_count = ad.integer("jobruncount") or 0
        history.credited = ad.number("remotewallclocktime") or 0.0
    return history.mirrored


def only_stands_for_copy(history: RunHistory, ad: JobAd, *, after_gap: bool) -> bool:
    # A router lets go of a source once it is removed, which a later look cannot tell from letting go before.
    with_router = history.mirrored and (routing.is_claimed(ad) or (after_gap and ad.status in TERMINAL))
    return with_router and history.last is None


def last_run_is_copys(ad: JobAd) -> bool:
    """For a job that ran here before it was routed. A router mirrors the start, but not the match before it."""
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
    wall = max(ad.number("cumulativeslottime") or 0.0, 0.0) / (ad.number("machineattrslotweight0") or 1.0)
    changes: dict[str, float | None] = {"remotewallclocktime": wall}
    if not in_a_run and last_run_is_copys(ad):
        changes |= _last_run_here(ad, wall)
        last_wall = changes["lastremotewallclocktime"] or 0.0
    else:
        last_wall = 0.0 if in_a_run else ad.number("lastremotewallclocktime") or 0.0
    if wall <= last_wall + _ROUNDING_SECONDS:
        changes |= {"jobstartdate": None, "joblaststartdate": None}
    kept = {key: each for key, each in ad.merged().items() if key not in changes}
    kept |= {key: Attribute(key, key, value) for key, value in changes.items() if value is not None}
    return JobAd(ad.cluster_id, ad.proc_id, kept, {}, {})


def _was_routed(ad: JobAd) -> bool:
    return routing.was_claimed(ad) and ad.get("routedtojobid") is not None


def _last_run_here(ad: JobAd, wall: float) -> dict[str, float | None]:
    """The attributes as they stood when that run had ended."""
    matched, stopped = ad.time("lastmatchtime") or 0, ad.time("lastvacatetime") or 0
    dates = filter(None, map(ad.time, ("joblaststartdate", "jobstartdate")))
    start = next((date for date in dates if 0 <= date - matched <= _ROUNDING_SECONDS), matched)
    is_only = (ad.time("jobstartdate") or start) >= start or not 0 <= stopped - start < wall - _ROUNDING_SECONDS
    changes: dict[str, float | None] = dict.fromkeys(_MIRRORED)
    changes |= {"jobstatus": IDLE, "jobcurrentstartdate": start, "joblaststartdate": None}
    if is_only:
        changes |= {"remoteusercpu": ad.number("cumulativeremoteusercpu")}
        changes |= {"remotesyscpu": ad.number("cumulativeremotesyscpu")}
        return changes | {"lastremotewallclocktime": wall, "jobruncount": 1}
    # JobRunCount has the copy's runs too, so this is the fewest that there can have been.
    return changes | {"lastremotewallclocktime": stopped - start, "jobruncount": 2}
