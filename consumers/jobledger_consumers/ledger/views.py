"""Where several sources each know part of a run or of an end, the whole that they give together.

The state keeps each view as it came, and the whole is made anew from them, so their order cannot matter.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from jobledger_consumers.ledger.state import AdSource, JobState, Sighting

# These say one thing together: a run that was removed has no exit code, whatever another source shows.
_VERDICT = ("ended", "exit_code", "exit_signal")


def completed_runs(sightings: list[Sighting]) -> list[Sighting]:
    """The sightings, in their order, with the views of each run made one."""
    if not any(each.trust for each in sightings):
        return sightings
    runs = [each for each in sightings if not each.trust]
    for _, in_that_second in groupby((each for each in sightings if each.trust), attrgetter("start_time")):
        views = [list(group) for _, group in groupby(in_that_second, attrgetter("attempt"))]
        if len(views) > 1 and not views[0][0].attempt:
            # A view that does not know its attempt is of the last run to start in its second.
            uncounted = views.pop(0)
            views[-1] += uncounted
        runs += map(_whole_run, views)
    return sorted(runs, key=attrgetter("start_time", "attempt"))


def complete_end(state: JobState) -> None:
    """Where the state holds the most trusted view of the end, fill in what only the others know."""
    views = state.end_views
    if len(views) < 2:
        return
    best = views[0]
    if state.description and state.description.stamp == best.stamp:
        jobs = [view.job for view in views]
        labels = {name: value for job in reversed(jobs) for name, value in job.labels.items()}
        job = replace(best.job, **_missing(jobs), labels=labels, flags=_union(job.flags for job in jobs))
        state.description = replace(state.description, job=job)
    if state.ending and state.ending.stamp == best.stamp:
        agreeing = [view.end for view in views if view.end.outcome is best.end.outcome]
        known = _missing(agreeing) | {"time": _earliest(view.end.time for view in views)}
        state.ending = replace(state.ending, end=replace(best.end, **known))
    ads = [view.ad for view in views if view.ad]
    if ads and state.ad_source and state.ad_source.stamp == best.stamp:
        attributes = {name: value for ad in reversed(ads) for name, value in ad.attributes.items()}
        state.ad = attributes | {name: value for ad in reversed(ads) for name, value in ad.bookkeeping.items()}
        state.ad_source = AdSource(best.stamp, len(attributes), any(ad.truncated for ad in ads))


def _whole_run(views: list[Sighting]) -> Sighting:
    views = sorted(views, key=lambda view: (view.ended is not None, view.trust, view.attempt), reverse=True)
    known = {name: value for name, value in _missing(views).items() if name not in _VERDICT}
    known["attempt"] = max(view.attempt for view in views)
    known["hosts"] = next((view.hosts for view in views if view.hosts), ())
    # A source that repeats itself gives the time of the repeat.
    known["end_time"] = _earliest(view.end_time for view in views)
    known["shares"] = next((view.shares for view in views if view.shares), ())
    known["flags"] = _union(view.flags for view in views)
    return replace(views[0], **known)


def _missing(views: Sequence[Struct]) -> dict[str, Any]:
    """Each field that the first view lacks, from the first that has it."""
    lacking = [name for name in views[0].__struct_fields__ if getattr(views[0], name) is None]
    return {name: value for view in views[:0:-1] for name in lacking if (value := getattr(view, name)) is not None}


def _earliest(times: Iterable[int | None]) -> int | None:
    return min(filter(None, times), default=None)


def _union(flags: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(sorted({flag for of_one in flags for flag in of_one}))
