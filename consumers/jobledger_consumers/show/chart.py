"""A run's CPU and memory over time, drawn in characters."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import fmean

from jobledger_consumers.amounts import duration, size
from jobledger_consumers.show.story import Story
from jobledger_schemas.records import SampleRecord
from jobledger_schemas.terms import Series

_COLUMNS, _ROWS, _RUNS_DRAWN = 60, 4, 3
_LABEL_WIDTH = 12
_BLOCKS, _PLAIN = " ▁▂▃▄▅▆▇█", " ..::++##"


def charts(story: Story, *, blocks: bool) -> Iterator[str]:
    by_run: dict[str, list[SampleRecord]] = defaultdict(list)
    for sample in story.samples:
        by_run[sample.run].append(sample)
    numbers = {run.id: f"run {run.number}" for run in story.runs}
    for run_id, samples in list(by_run.items())[-_RUNS_DRAWN:]:
        seconds = (samples[-1].timestamp - samples[0].timestamp).total_seconds()
        axis = f"{'':<{_LABEL_WIDTH + 2}}{samples[0].timestamp:%H:%M:%S}{f'+{duration(seconds)}':>{_COLUMNS - 8}}"
        # CPU is a rate, so a column shows its mean; of memory it shows the peak.
        for title, series, combine, in_words in (
            ("CPU", Series.CPU_CORES, fmean, lambda cores: f"{cores:.2f} cores"),
            ("Memory", Series.MEMORY_BYTES, max, size),
        ):
            if columns := _columns(samples, series, combine):
                yield from ("", f"{title} of {numbers.get(run_id, 'a run that nobody observed')}")
                yield from _drawn(columns, in_words(max(columns)), _BLOCKS if blocks else _PLAIN)
                yield axis


def _columns(samples: list[SampleRecord], series: str, combine: Callable[[list[float]], float]) -> list[float]:
    """Summed over the run's slots. A column with no sample of its own shows the next, or else the last."""
    by_slot: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    for sample in samples:
        if (value := getattr(sample.values, series)) is not None:
            by_slot[sample.host, sample.slot].append((sample.timestamp.timestamp(), value))
    start, end = samples[0].timestamp.timestamp(), samples[-1].timestamp.timestamp()
    edges = [start + (end - start) * column / _COLUMNS for column in range(_COLUMNS)] + [end]
    columns = [0.0] * _COLUMNS if by_slot else []
    for points in by_slot.values():
        times, values = [time for time, _ in points], [value for _, value in points]
        for column in range(_COLUMNS):
            first, beyond = bisect_right(times, edges[column]) if column else 0, bisect_right(times, edges[column + 1])
            columns[column] += combine(values[first : max(beyond, first + 1)] or values[-1:])
    return columns


def _drawn(columns: list[float], top_label: str, shades: str) -> Iterator[str]:
    steps, top = len(shades) - 1, max(columns)
    heights = [round(value / top * _ROWS * steps) if top > 0 else 0 for value in columns]
    for row in reversed(range(_ROWS)):
        label = top_label if row == _ROWS - 1 else "0" if row == 0 else ""
        cells = "".join(shades[min(max(height - row * steps, 0), steps)] for height in heights)
        yield f"{label:>{_LABEL_WIDTH}} |{cells}".rstrip()
