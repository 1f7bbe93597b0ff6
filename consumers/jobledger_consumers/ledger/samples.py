"""Turns a worker node's samples into records of their own, and their summaries into a job's or a run's `metrics`."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from math import fsum, inf
from operator import attrgetter

import msgspec

from jobledger_consumers.ledger.limits import possible_time
from jobledger_consumers.ledger.precedence import winner
from jobledger_consumers.ledger.state import SampleSummary
from jobledger_schemas.events import Sample, SeriesTotals
from jobledger_schemas.records import Metrics, SampleRecord, SampleValues, SeriesSummary
from jobledger_schemas.terms import Flag

SAMPLE_FLAGS = frozenset({Flag.STALLED.value, Flag.SCRIPT_FAILED.value})
_MAX_SUMMARIES_OF_AN_OWNER = 256
_MAX_BYTES_BEFORE_THE_JOB = 512 * 1024
# More than an agent ever sends. With the other limits, it keeps a job's document small enough to be written.
_MAX_SUMMARY_BYTES = 32 * 1024
# Without help from the schedd, a node gives a run's start by its own clock, and as of when the job reached it.
CLOCK_SLACK_SECONDS = 2
_MAX_CLOCK_LAG_SECONDS = 60
_summary_key = attrgetter("owner", "run_start_time", "summary.first_time", "host", "slot")


def sample_record(sample: Sample) -> SampleRecord:
    run = f"{sample.id}#{sample.run_start_time}"
    milliseconds = round(sample.time * 1000) if possible_time(sample.time + 1) and sample.time > 0 else 0
    return SampleRecord(
        id=f"{run}#{milliseconds:013}.{_source(sample.owner, sample.host, sample.slot)}",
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


def with_owner(sample: SampleRecord, owner: str) -> SampleRecord:
    """The record that the same sample would have under another owner."""
    sample_id = f"{sample.id.rpartition('.')[0]}.{_source(owner, sample.host, sample.slot)}"
    return msgspec.structs.replace(sample, id=sample_id, owner=owner)


def _source(owner: str, host: str, slot: str) -> str:
    return f"{zlib.crc32(f'{owner} {host} {slot}'.encode()):08x}"


def run_sampled(start_time: int, runs: Mapping[str, tuple[float, float | None]]) -> str | None:
    """Which of the runs, each given with its start and end, a node means by that start: the one that began nearest."""
    distances = {
        run: abs(start - start_time)
        for run, (start, end) in reversed(list(runs.items()))
        if start - _MAX_CLOCK_LAG_SECONDS <= start_time <= (inf if end is None else end + CLOCK_SLACK_SECONDS)
    }
    # Of two runs that start in one second, only the later lasts long enough to be sampled.
    return min(distances, key=distances.__getitem__, default=None)


def summary_of(sample: Sample) -> SampleSummary | None:
    if sample.summary is None:
        return None
    return SampleSummary(sample.owner, sample.run_start_time, sample.host, sample.slot, sample.time, sample.summary)


def merge_summary(known: list[SampleSummary], offered: SampleSummary, owner: str | None = None) -> list[SampleSummary]:
    """A job's summaries with one more, within the limits on their number and size.

    `owner` is the job's. Samples can come before their job, and until then any name may be the true one.
    """
    if len(msgspec.json.encode(offered)) > _MAX_SUMMARY_BYTES or owner not in (None, offered.owner):
        return known
    by_key = {_summary_key(each): each for each in known}
    by_key[_summary_key(offered)] = winner(by_key.get(_summary_key(offered)), offered)
    kept = sorted(by_key.values(), key=_summary_key)
    # The limit is for each owner, so that samples in another's name push out none of the job's own.
    for oldest in [each for each in kept if each.owner == offered.owner][:-_MAX_SUMMARIES_OF_AN_OWNER]:
        kept.remove(oldest)
    return kept if owner else _within_size_limit(kept)


def _within_size_limit(summaries: list[SampleSummary]) -> list[SampleSummary]:
    """The owner whose summaries take the most room gives up the oldest, until all fit."""
    sizes = [len(msgspec.json.encode(each)) for each in summaries]
    while sum(sizes) > _MAX_BYTES_BEFORE_THE_JOB:
        by_owner: Counter[str] = Counter()
        for each, size in zip(summaries, sizes, strict=True):
            by_owner[each.owner] += size
        index = [each.owner for each in summaries].index(max(by_owner, key=by_owner.__getitem__))
        del summaries[index], sizes[index]
    return summaries


def metrics_of(summaries: Sequence[SampleSummary], wall_seconds: float | None) -> Metrics | None:
    """The `metrics` of a job or a run with these summaries and this wall time."""
    if not summaries:
        return None
    totals = [each.summary for each in sorted(summaries, key=attrgetter("time"))]
    seconds = round(fsum(_covered_seconds(summaries)), 3)
    return Metrics(
        samples=sum(each.samples for each in totals),
        sampled_seconds=seconds,
        sampled_fraction=round(min(seconds / wall_seconds, 1.0), 4) if wall_seconds else None,
        series=_added_up(each.series for each in totals),
        scripts=_added_up(each.scripts for each in totals),
        script_problems={name: why for each in totals for name, why in sorted(each.script_problems.items())},
    )


def flags_of(summaries: Iterable[SampleSummary]) -> Iterator[str]:
    for each in summaries:
        if each.summary.stalled:
            yield Flag.STALLED.value
        if each.summary.script_problems:
            yield Flag.SCRIPT_FAILED.value


def _covered_seconds(summaries: Sequence[SampleSummary]) -> Iterator[float]:
    """The nodes of a parallel run are sampled side by side, which must not count as more time."""
    reached = -inf
    for start, end in sorted((each.summary.first_time, each.time) for each in summaries):
        yield max(end - max(start, reached), 0.0)
        reached = max(reached, end)


def _added_up(oldest_first: Iterable[Mapping[str, SeriesTotals]]) -> dict[str, SeriesSummary]:
    by_name: dict[str, list[SeriesTotals]] = defaultdict(list)
    for series in oldest_first:
        for name, totals in series.items():
            if totals.count > 0:
                by_name[name].append(totals)
    summaries = {}
    for name, parts in sorted(by_name.items()):
        count = sum(part.count for part in parts)
        mean = fsum(part.total for part in parts) / count
        summaries[name] = SeriesSummary(count, mean, max(part.peak for part in parts), parts[-1].last)
    return summaries
