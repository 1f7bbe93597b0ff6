"""This module works out a pool's means and peaks. A mean is over the time that was watched, and no other."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import fsum
from operator import attrgetter
from typing import NamedTuple

from jobledger_consumers.ledger.figures import ratio
from jobledger_consumers.reports.kinds import RawRow
from jobledger_schemas.records import ReadingRecord

_CAPACITIES = ("cores", "gpus", "memory_bytes")
_LEVELS = (*(f"used_{name}" for name in _CAPACITIES), "wanted_cores", "idle_jobs", "drained_cores", "backfill_cores")


class Stretch(NamedTuple):
    """A reading, and how many seconds of one step it stands for."""

    reading: ReadingRecord
    seconds: int


def stretches_by_step(readings: Iterable[ReadingRecord], edges: Sequence[int]) -> dict[int, list[Stretch]]:
    """Shares one pool's readings among the steps. No second is in two stretches.

    Intervals overlap if two producers have different ones. Each reading then gets what the earlier ones have left.
    """
    steps = defaultdict(list)
    reached = edges[0]
    for reading in sorted(readings, key=attrgetter("start_time")):
        start = int(reading.start_time.timestamp())
        reached, end = max(reached, start), min(start + reading.interval_seconds, edges[-1])
        while reached < end:
            step = bisect_right(edges, reached) - 1
            until = min(end, edges[step + 1])
            steps[step].append(Stretch(reading, until - reached))
            reached = until
    return steps


def figures_of(stretches: Sequence[Stretch], length: int) -> RawRow:
    """Returns the figures of a step that lasts so many seconds. One that no reading has is left out."""
    watched = sum(each.seconds for each in stretches)
    figures: dict[str, float | None] = {"watched_fraction": ratio(watched, length)}
    for name in (*_CAPACITIES, *_LEVELS):
        known = [(value, seconds) for reading, seconds in stretches if (value := getattr(reading, name)) is not None]
        if known:
            mean = fsum(value * seconds for value, seconds in known) / sum(seconds for _, seconds in known)
            peak = max(value for value, _ in known)
            figures |= {name: mean} if name in _CAPACITIES else {f"mean_{name}": mean, f"peak_{name}": peak}
    return figures | {"used_fraction": ratio(figures.get("mean_used_cores"), figures.get("cores"))}
