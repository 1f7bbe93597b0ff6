"""Where several sources each know part of a run or of an end, the whole that they give together.

The state keeps each view as it came, and the whole is made anew from them, so their order cannot matter.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter, sub
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from jobledger_consumers.ledger.state import AdSource, JobState, Sighting
from jobledger_schemas.events import End, Job, Share
from jobledger_schemas.terms import Flag

# These say one thing together: a run that was removed has no exit code, whatever another source shows.
_VERDICT = ("ended", "exit_code", "exit_signal")
_OF_WALL = (Flag.WALL_ESTIMATED.value, Flag.WALL_INCONSISTENT.value)
# Two sources date one end this far apart at most, unless one of them heard of it late.
_SAME_END_SECONDS = 120

# Cores, GPUs and memory.
_Amounts = tuple[int, ...]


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
        state.description = replace(state.description, job=_whole_job([view.job for view in views]))
    if state.ending and state.ending.stamp == best.stamp:
        state.ending = replace(state.ending, end=_whole_end([view.end for view in views]))
    ads = [view.ad for view in views if view.ad]
    if ads and state.ad_source and state.ad_source.stamp == best.stamp:
        attributes = {name: value for ad in reversed(ads) for name, value in ad.attributes.items()}
        state.ad = attributes | {name: value for ad in reversed(ads) for name, value in ad.bookkeeping.items()}
        state.ad_source = AdSource(best.stamp, len(attributes), any(ad.truncated for ad in ads))


def _whole_job(jobs: list[Job]) -> Job:
    labels = {name: value for job in reversed(jobs) for name, value in job.labels.items()}
    return replace(jobs[0], **_missing(jobs), labels=labels, flags=_union(job.flags for job in jobs))


def _whole_end(ends: list[End]) -> End:
    agreeing = [end for end in ends if end.outcome is ends[0].outcome]
    seen = [end for end in ends if Flag.END_NOT_SEEN not in end.flags] or ends
    return replace(ends[0], **_missing(agreeing) | {"time": _earliest(end.time for end in seen)})


def _whole_run(views: list[Sighting]) -> Sighting:
    if len(views) == 1:
        return views[0]
    views = sorted(views, key=lambda view: (view.ended is not None, view.trust, view.attempt), reverse=True)
    allocation = _allocation(views)
    # The size of its nodes is in doubt only if no view knows it.
    is_size_known = any(view.cores is not None and Flag.CORES_MISSING not in view.flags for view in views)
    settled = {*_OF_WALL, *([Flag.CORES_MISSING.value] if is_size_known else [])}
    if any(view.ended is not None and Flag.END_NOT_SEEN not in view.flags for view in views):
        views = [view for view in views if Flag.END_NOT_SEEN not in view.flags]
    known = {name: value for name, value in _missing(views).items() if name not in _VERDICT}
    known["attempt"] = max(view.attempt for view in views)
    # A source that repeats itself gives the time of the repeat.
    known["end_time"] = _earliest(view.end_time for view in views)
    known["wall_seconds"], doubts = _wall(views)
    others = tuple(flag for view in views for flag in view.flags if flag not in settled)
    known["flags"] = _union((others, doubts))
    return replace(views[0], **known | allocation)


def _wall(views: list[Sighting]) -> tuple[float | None, tuple[str, ...]]:
    """A measured figure beats an estimate, whoever gives it. Of two estimates, the smaller knows of a suspension."""
    timed = [view for view in views if view.wall_seconds is not None]
    stated = [view for view in timed if Flag.WALL_ESTIMATED not in view.flags] or timed
    if not stated:
        return None, ()
    first_end = _earliest(view.end_time for view in stated) or 0
    prompt = [view for view in stated if (view.end_time or 0) <= first_end + _SAME_END_SECONDS]
    sound = (view for view in prompt if set(view.flags).isdisjoint(_OF_WALL))
    wall = next(sound, min(prompt, key=lambda view: view.wall_seconds or 0)).wall_seconds
    return wall, tuple(flag for view in prompt if view.wall_seconds == wall for flag in view.flags if flag in _OF_WALL)


def _allocation(views: list[Sighting]) -> dict[str, Any]:
    """The largest, however trusted: a source may show only what was asked for, or what was left at the end."""
    largest = max(
        views,
        key=lambda view: (
            view.cores or 0,
            view.gpus or 0,
            len(view.hosts),
            view.memory_allocated_bytes or 0,
            len(view.shares),
        ),
    )
    releases = [view.shares for view in views if any(share.seconds is not None for share in view.shares)]
    amounts = {name: getattr(largest, name) for name in ("cores", "gpus", "memory_allocated_bytes")}
    known = {name: amount for name, amount in amounts.items() if amount is not None}
    hosts = largest.hosts or next((view.hosts for view in views if view.hosts), ())
    return known | {"hosts": hosts, "shares": _after_releases(largest, releases) if releases else largest.shares}


def _after_releases(run: Sighting, releases: list[tuple[Share, ...]]) -> tuple[Share, ...]:
    """Each view shows that from some moment on, a host gave no more than so much. All of them hold together."""
    limits: dict[str | None, list[tuple[float, _Amounts]]] = defaultdict(list)
    for shares in releases:
        for host, parts in _by_host(shares).items():
            for moment in {part.seconds for part in parts if part.seconds is not None}:
                limits[host].append(
                    (moment, _sum(part for part in parts if part.seconds is None or part.seconds > moment))
                )
    whole = []
    for host, parts in _by_host(run.shares or _equal_shares(run)).items():
        held = _sum(parts)
        for moment, most in sorted(limits[host]):
            left = tuple(map(min, held, most))
            whole += [_share(host, tuple(map(sub, held, left)), moment)] if left != held else []
            held = left
        whole += [_share(host, held, None)] if any(held) else []
    return tuple(whole)


def _equal_shares(run: Sighting) -> list[Share]:
    amounts = [(total or 0) // max(len(run.hosts), 1) for total in (run.cores, run.gpus, run.memory_allocated_bytes)]
    cores_left = (run.cores or 0) - amounts[0] * len(run.hosts)
    return [Share(host, amounts[0] + (index < cores_left), *amounts[1:]) for index, host in enumerate(run.hosts)]


def _by_host(shares: Iterable[Share]) -> dict[str | None, list[Share]]:
    parts = defaultdict(list)
    for share in shares:
        parts[share.host].append(share)
    return parts


def _sum(shares: Iterable[Share]) -> _Amounts:
    amounts = [(share.cores, share.gpus or 0, share.memory_bytes or 0) for share in shares]
    return tuple(map(sum, zip((0, 0, 0), *amounts, strict=True)))


def _share(host: str | None, amounts: _Amounts, seconds: float | None) -> Share:
    cores, gpus, memory_bytes = amounts
    return Share(host, cores, gpus, memory_bytes, seconds)


def _missing(views: Sequence[Struct]) -> dict[str, Any]:
    """Each field that the first view lacks, from the first that has it."""
    lacking = [name for name in views[0].__struct_fields__ if getattr(views[0], name) is None]
    return {name: value for view in views[:0:-1] for name in lacking if (value := getattr(view, name)) is not None}


def _earliest(times: Iterable[int | None]) -> int | None:
    return min(filter(None, times), default=None)


def _union(flags: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(sorted({flag for of_one in flags for flag in of_one}))
