"""This module draws a run's CPU and memory over time, in characters."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import tzinfo
from itertools import pairwise
from statistics import fmean

from jobledger_consumers.amounts import duration, size
from jobledger_consumers.show.details import JobDetails
from jobledger_schemas.records import SampleRecord
from jobledger_schemas.terms import Series

_COLUMNS, _ROWS = 60, 4
_MAX_RUNS = 3
_LABEL_WIDTH = 12
_BLOCKS, _ASCII = " ▁▂▃▄▅▆▇█", " ..::++##"


def charts(details: JobDetails, zone: tzinfo, *, blocks: bool) -> Iterator[str]:
    by_run: dict[str, list[SampleRecord]] = defaultdict(list)
    for sample in details.samples:
        by_run[sample.run].append(sample)
    numbers = {run.id: f"run {run.number}" for run in details.runs}
    for run_id, samples in list(by_run.items())[-_MAX_RUNS:]:
        seconds = (samples[-1].timestamp - samples[0].timestamp).total_seconds()
        start = samples[0].timestamp.astimezone(zone)
        axis = f"{'':<{_LABEL_WIDTH + 2}}{start:%H:%M:%S}{f'+{duration(seconds)}':>{_COLUMNS - 8}}"
        # CPU is a rate, so a column shows its mean; of memory it shows the peak.
        for title, series, combine, describe in (
            ("CPU", Series.CPU_CORES, fmean, lambda cores: f"{cores:.2f} cores"),
            ("Memory", Series.MEMORY_BYTES, max, size),
        ):
            if values := columns(samples, series, combine, _COLUMNS):
                yield from ("", f"{title} of {numbers.get(run_id, 'a run that nobody observed')}")
                yield from _draw(values, describe(max(values)), _BLOCKS if blocks else _ASCII)
                yield axis


def columns(
    samples: list[SampleRecord], series: str, combine: Callable[[Sequence[float]], float], count: int
) -> list[float]:
    """Returns each column's sum over the run's slots. A column with no sample shows the next, or else the last."""
    by_slot: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    for sample in samples:
        if (value := getattr(sample.values, series)) is not None:
            by_slot[sample.host, sample.slot].append((sample.timestamp.timestamp(), value))
    start, end = samples[0].timestamp.timestamp(), samples[-1].timestamp.timestamp()
    ends = [start + (end - start) * column / count for column in range(1, count)] + [end]
    sums = [0.0] * count if by_slot else []
    for points in by_slot.values():
        times, values = zip(*points, strict=True)
        bounds = [0, *(bisect_right(times, each) for each in ends)]
        for column, (first, beyond) in enumerate(pairwise(bounds)):
            sums[column] += combine(values[first : max(beyond, first + 1)] or values[-1:])
    return sums


def _draw(columns: list[float], top_label: str, shades: str) -> Iterator[str]:
    steps, top = len(shades) - 1, max(columns)
    heights = [round(value / top * _ROWS * steps) if top > 0 else 0 for value in columns]
    for row in reversed(range(_ROWS)):
        label = {_ROWS - 1: top_label, 0: "0"}.get(row, "")
        cells = "".join(shades[min(max(height - row * steps, 0), steps)] for height in heights)
        yield f"{label:>{_LABEL_WIDTH}} |{cells}".rstrip()
