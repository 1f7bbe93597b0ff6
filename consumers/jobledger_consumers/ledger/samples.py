"""From samples to their own records, and from a job's watches to its summary."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from math import fsum, inf

import msgspec

from jobledger_consumers.ledger.limits import possible_time
from jobledger_consumers.ledger.state import Watch
from jobledger_schemas.events import Sample, SeriesTotals
from jobledger_schemas.records import Metrics, SampleRecord, SampleValues, SeriesSummary
from jobledger_schemas.terms import Flag

SAMPLE_FLAGS = frozenset({Flag.STALLED.value, Flag.SCRIPT_FAILED.value})


def sample_record(sample: Sample) -> SampleRecord:
    run = f"{sample.id}#{sample.run_start_time}"
    milliseconds = round(sample.time * 1000) if possible_time(sample.time + 1) and sample.time > 0 else 0
    source = zlib.crc32(f"{sample.owner} {sample.host} {sample.slot}".encode())
    return SampleRecord(
        id=f"{run}#{milliseconds:013}.{source:08x}",
        timestamp=datetime.fromtimestamp(milliseconds / 1000, UTC),
        job=sample.id,
        run=run,
        owner=sample.owner,
        host=sample.host,
        slot=sample.slot,
        stalled=sample.stalled,
        values=msgspec.convert(sample.values, SampleValues),
        script_values=sample.script_values,
    )


def metrics_of(watches: Sequence[Watch], wall_seconds: float | None) -> Metrics | None:
    if not watches:
        return None
    summaries = [watch.summary for watch in sorted(watches, key=lambda watch: watch.time)]
    seconds = round(fsum(_covered_spans(watches)), 3)
    return Metrics(
        samples=sum(summary.samples for summary in summaries),
        sampled_seconds=seconds,
        sampled_fraction=round(min(seconds / wall_seconds, 1.0), 4) if wall_seconds else None,
        series=_added_up(summary.series for summary in summaries),
        scripts=_added_up(summary.scripts for summary in summaries),
        script_problems={name: why for each in summaries for name, why in sorted(each.script_problems.items())},
    )


def flags_of(watches: Iterable[Watch]) -> Iterator[str]:
    for watch in watches:
        if watch.summary.stalled:
            yield Flag.STALLED.value
        if watch.summary.script_problems:
            yield Flag.SCRIPT_FAILED.value


def _covered_spans(watches: Sequence[Watch]) -> Iterator[float]:
    """The nodes of a parallel run are watched side by side, which must not count as more time."""
    reached = -inf
    for start, end in sorted((watch.summary.first_time, watch.time) for watch in watches):
        yield max(end - max(start, reached), 0.0)
        reached = max(reached, end)


def _added_up(oldest_first: Iterable[Mapping[str, SeriesTotals]]) -> dict[str, SeriesSummary]:
    by_name: dict[str, list[SeriesTotals]] = defaultdict(list)
    for series in oldest_first:
        for name, totals in series.items():
            if totals.count > 0:
                by_name[name].append(totals)
    return {name: _summary(by_name[name]) for name in sorted(by_name)}


def _summary(parts: list[SeriesTotals]) -> SeriesSummary:
    count = sum(part.count for part in parts)
    mean = fsum(part.total for part in parts) / count
    return SeriesSummary(count, mean, max(part.peak for part in parts), parts[-1].last)
