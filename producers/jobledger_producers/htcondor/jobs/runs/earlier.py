"""What an ad alone says about the runs before a job's last: only their number and their totals."""

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import PARALLEL_UNIVERSE
from jobledger_producers.htcondor.jobs import outcomes, resources, routing
from jobledger_producers.htcondor.jobs.runs import figures, last_run, transfers
from jobledger_producers.htcondor.jobs.runs.state import TrackedRuns
from jobledger_schemas.events import EarlierRuns


def earlier_runs(runs: TrackedRuns, ad: JobAd, start: int, shadows: int, birth: int | None) -> EarlierRuns | None:
    """The ad's totals, less the run that began at `start`. `birth` is that of its shadow, if it is not credited yet."""
    known, previous_start = runs.totals(), ad.time("joblaststartdate")
    first_start = known.start_time if known else ad.time("jobstartdate")
    if previous_start is None and (first_start in (None, start) or (shadows == 1 and known is None)):
        return None
    wall = _wall_seconds(runs, ad, first_start, start, birth)
    if known is None and not wall and routing.predates_copy(ad, previous_start):
        return None
    if routing.predates_copy(ad, first_start):
        first_start = ad.time("qdate")
    count = max(_count(ad, first_start, start, shadows), known.count if known else 1)
    earlier = EarlierRuns(count, first_start, wall, _cpu_seconds(ad))
    return transfers.of_earlier(earlier, ad, runs.totals_if_all_ended())


def with_checkpoints(earlier: EarlierRuns, ad: JobAd, start: int) -> EarlierRuns:
    """What is committed beyond a last run that completed was saved by those before it."""
    if not (committed := figures.checkpointed_seconds(ad)):
        return earlier
    end = last_run.credited_end(ad, start, is_only_run=False) if outcomes.has_completed(ad) else None
    saved = min(committed - ((end or start) - start), earlier.wall_seconds or 0.0)
    return replace(earlier, saved_seconds=saved) if saved > 0 else earlier


def with_core_seconds(earlier: EarlierRuns, ad: JobAd) -> EarlierRuns:
    """CumulativeSlotTime is in core seconds where a slot's weight is its cores, as it is by default."""
    # A restart of the schedd leaves the counters short, and a copy's are not all its own.
    if ad.integer("numjobreconnects") or routing.source_of(ad) or ad.universe == PARALLEL_UNIVERSE:
        return earlier
    weight, total = ad.number("machineattrslotweight0"), ad.number("cumulativeslottime")
    # The last run is in that total only once its shadow has ended.
    last_wall = 0.0 if ad.time("shadowbday") else ad.number("lastremotewallclocktime")
    if not total or last_wall is None or not weight or weight != resources.allocated(ad).cores:
        return earlier
    return replace(earlier, core_seconds=max(total - weight * last_wall, 0.0))


def _count(ad: JobAd, first_start: int | None, start: int, shadows: int) -> int:
    previous_start = ad.time("joblaststartdate")
    # A crash can hide a reconnect from the counters, but not move the start dates.
    if previous_start is not None and previous_start == first_start != start:
        return 1
    return shadows - 1 - max(ad.integer("numjobreconnects") or 0, 0)


def _cpu_seconds(ad: JobAd) -> float | None:
    total = figures.cpu_of_all_runs(ad)
    return None if total is None else max(total - (figures.cpu_of_last_run(ad) or 0.0), 0.0)


def _wall_seconds(runs: TrackedRuns, ad: JobAd, first_start: int | None, start: int, birth: int | None) -> float | None:
    total, known = ad.number("remotewallclocktime"), runs.totals()
    if total is None:
        return None
    if known and known.wall_seconds:
        # What we have measured can be more than the schedd credited, which undercounts across its restarts.
        total += known.wall_seconds - runs.credited
    return max(_less_last_run(total, ad, first_start, start, birth), 0.0)


def _less_last_run(total: float, ad: JobAd, first_start: int | None, start: int, birth: int | None) -> float:
    """How much of a reconnected run the schedd has credited is unknown; in doubt this charges less."""
    credited_until = birth or last_run.end_time(ad, start, is_only_run=False)[0] or start
    at_least, vacated = total - (credited_until - start), ad.time("lastvacatetime")
    was_reconnected = birth is not None and birth > start
    if was_reconnected and first_start and vacated and (ad.time("joblaststartdate") or start) <= vacated <= start:
        return max(at_least, min(total, float(vacated - first_start)))
    return at_least
