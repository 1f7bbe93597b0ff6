"""Keeps the usage of the runs that `prune` drops, so that dropping them changes no bill.

A summary stands for all that its jobs used before its cutoff. Whatever the store has of that is passed over, whether it
is still there because `prune` was killed, or is there again from history or a backup.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from hashlib import blake2b

from msgspec import Struct

from jobledger_consumers.billing.calendar import closings_in, edges_of, month_after, months_from
from jobledger_consumers.billing.documents import BILLING_VERSION, numbered, read_parts, write_parts
from jobledger_consumers.billing.erasing import add_bill
from jobledger_consumers.billing.usage import LINE_KEY, SUMMED_FIELDS, Usage
from jobledger_consumers.reports.open_runs import OpenRuns
from jobledger_consumers.reports.run_slices import slices_of, split_by_time
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.erasures import finished_erasures
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import Bucket, Exists, LessThan
from jobledger_runtime.timezones import zone_named
from jobledger_schemas.records import RunRecord

SUMMARY = "pruned"
# The summaries' lists of jobs are read once for so many runs.
_RUNS_AT_ONCE = 50_000


class PruneSummary(Struct, frozen=True, kw_only=True):
    """The document `pruned/N`. It has only the usage that no earlier summary has."""

    version: int
    cutoff: int
    # By month. The lines are not rounded, or the errors of daily summaries would add up to an adjustment.
    line_parts: dict[str, list[str]]
    # Digests of the jobs' ids.
    job_parts: list[str]


def summaries_in(store: Store) -> list[PruneSummary]:
    return numbered(store, SUMMARY, PruneSummary)


def is_superseded(store: Store, summaries: Sequence[PruneSummary]) -> bool:
    """Returns whether the store has a summary after these."""
    return store.document(f"{SUMMARY}/{len(summaries) + 1}") is not None


def summarise(store: Store, job_ids: Collection[str], cutoff: int) -> set[str]:
    """Stores the usage of these jobs' runs from before the cutoff, and returns the jobs whose runs may now be dropped.

    The store must have a closing.
    """
    closings = closings_in(store)
    zone = zone_named(closings[-1].timezone)
    months = months_from("1970-01", month_after(f"{datetime.fromtimestamp(cutoff, zone):%Y-%m}"))
    edges = edges_of(months, closings, zone)
    while True:
        erasures = finished_erasures(store)
        summaries = summaries_in(store)
        old_runs = store.runs_where([Exists("ended"), LessThan("@timestamp", cutoff)], 0)
        usage: dict[str, Usage] = defaultdict(Usage)
        found: set[str] = set()
        new: set[str] = set()
        for since, runs in by_summarised_time(store, summaries, (run for run in old_runs if run.job in job_ids)):
            found.update(run.job for run in runs)
            new.update(run.job for run in runs if since <= _seconds(run.timestamp))
            for bucket in usage_between(runs, edges, since, cutoff):
                usage[months[bucket.number]].add_bucket(bucket)
        if not new:
            return found
        if add_bill(store, SUMMARY, len(summaries) + 1, partial(_summary, store, cutoff, usage, new), erasures):
            return found


def _summary(store: Store, cutoff: int, usage: dict[str, Usage], job_ids: Iterable[str]) -> PruneSummary:
    """Stores each month's lines and the jobs' digests, and returns the document that names them."""
    return PruneSummary(
        version=BILLING_VERSION,
        cutoff=cutoff,
        line_parts={month: write_parts(store, usage[month].exact_lines()) for month in sorted(usage)},
        job_parts=write_parts(store, sorted(map(_digest, job_ids))),
    )


def by_summarised_time(
    store: Store, summaries: Sequence[PruneSummary], runs: Iterable[RunRecord]
) -> Iterator[tuple[int, list[RunRecord]]]:
    """Groups runs by the time before which their job's usage is in a summary. For a job that is in none, it is 0."""
    for batch in batched(runs, _RUNS_AT_ONCE):
        digests = [_digest(run.job) for run in batch]
        times = dict.fromkeys(digests, 0)
        earliest = min(_seconds(run.start_time or run.timestamp) for run in batch)
        for summary in summaries:
            if summary.cutoff > earliest:
                for digest in times.keys() & read_parts(store, summary.job_parts, str):
                    times[digest] = max(times[digest], summary.cutoff)
        groups = defaultdict(list)
        for digest, run in zip(digests, batch, strict=True):
            groups[times[digest]].append(run)
        yield from groups.items()


def usage_between(
    runs: Iterable[RunRecord], edges: Sequence[int], start: int, end: int, open_runs: OpenRuns | None = None
) -> Iterator[Bucket]:
    """Shares what the runs used from `start` until `end` among the steps between the edges."""
    slices = (
        piece
        for run in runs
        if run.chargeable
        for piece in slices_of(run, SUMMED_FIELDS, open_runs.counted_until(run) if open_runs else None)
    )
    return split_by_time(slices, LINE_KEY, [min(max(edge, start), end) for edge in edges])


def _digest(job_id: str) -> str:
    return blake2b(job_id.encode(), digest_size=8).hexdigest()


def _seconds(moment: datetime | None) -> int:
    return int(moment.timestamp()) if moment else 0
