"""Chooses the rules by which a job's runs are followed, and applies them."""

from msgspec.structs import replace

from jobledger_producers.htcondor.jobs import routing
from jobledger_producers.htcondor.jobs.observation import RECHECKED, SUBMITTED, Observation
from jobledger_producers.htcondor.jobs.runs import grid, routed, shadow
from jobledger_producers.htcondor.jobs.runs.state import RunChange, TrackedRuns


def update(runs: TrackedRuns, seen: Observation, scheduler: str, previous_status: int) -> list[RunChange]:
    """Brings a job's runs up to date with its ad, and gives each start and end that this shows, in order."""
    if seen.kind is SUBMITTED:
        # Whatever a new job's ad says of runs, its owner put there.
        runs.count_from(seen.ad)
        return []
    was_mirrored = runs.mirrored
    runs.mirrored = routed.shows_copys_runs(runs, seen)
    if runs.mirrored:
        # It may be handed back and run here, with counters that go on from its copy's.
        runs.count_from(seen.ad)
        return []
    runs.remote = grid.runs_remotely(runs, seen.ad)
    if runs.remote:
        return list(grid.update(runs, seen, scheduler))
    changes: list[RunChange] = []
    if _has_missed_runs(runs, seen, was_mirrored=was_mirrored):
        changes += shadow.catch_up(runs, seen.ad, scheduler)
    if seen.ad.status != previous_status:
        seen = replace(seen, written=seen.written | {"jobstatus"})
    return [*changes, *shadow.update(runs, seen, scheduler)]


def _has_missed_runs(runs: TrackedRuns, seen: Observation, *, was_mirrored: bool) -> bool:
    """Whether the job may have run here without our seeing it."""
    if seen.follows_gap or (seen.kind is RECHECKED and not shadow.agrees_with(runs, seen.ad)):
        return True
    # A job that we took for routed has run here after all, and not from this transaction on.
    starts_now = seen.is_live and "jobruncount" in seen.written
    return was_mirrored and not starts_now and routing.shows_run_here(seen.ad)
