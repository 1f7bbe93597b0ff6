"""Works out what months have used as far as the store knows now, with the runs that `prune` has dropped."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

from jobledger_consumers.billing.documents import count_of, read_parts
from jobledger_consumers.billing.months import UsageLine
from jobledger_consumers.billing.pruned import SUMMARY, Summary, by_summarised_time, summaries_in, usage_between
from jobledger_consumers.billing.usage import LINE_KEY, SUMMED_FIELDS, Usage
from jobledger_consumers.reports.open_runs import OpenRuns
from jobledger_consumers.reports.selection import Selection
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import Bucket, LessThan


def live_usage(store: Store, months: Sequence[str], edges: Sequence[int], now: int) -> dict[str, Usage]:
    """Returns the usage of each of these consecutive months."""
    while True:
        summaries = summaries_in(store)
        usage = {month: Usage() for month in months}
        for bucket in _not_summarised(store, summaries, edges, OpenRuns(store, now)):
            usage[months[bucket.number]].add_bucket(bucket)
        # Otherwise a prune has begun meanwhile, and may have dropped runs before they were counted.
        if count_of(store, SUMMARY) == len(summaries):
            break
    for summary in summaries:
        for month in usage.keys() & summary.line_parts:
            usage[month].add_lines(read_parts(store, summary.line_parts[month], UsageLine))
    return usage


def _not_summarised(
    store: Store, summaries: Sequence[Summary], edges: Sequence[int], open_runs: OpenRuns
) -> Iterator[Bucket]:
    """The store adds up the time after the last cutoff. The few runs that are left of the time before are fetched."""
    cutoff = min(max([edges[0], *(summary.cutoff for summary in summaries)]), edges[-1])
    if cutoff > edges[0]:
        old_runs = store.runs_where([LessThan("start_time", cutoff)], edges[0])
        for since, runs in by_summarised_time(store, summaries, old_runs):
            yield from usage_between(runs, edges, since, cutoff, open_runs)
    following = bisect_right(edges, cutoff)
    for bucket in Selection(store, LINE_KEY, (), [cutoff, *edges[following:]], open_runs).prorated_totals(
        SUMMED_FIELDS
    ):
        yield bucket._replace(number=following - 1 + bucket.number)
