"""Works out what a month has used as far as the store knows now, with the runs that `prune` has dropped."""

from collections.abc import Iterator, Sequence

from jobledger_consumers.billing.documents import read_parts
from jobledger_consumers.billing.months import UsageLine
from jobledger_consumers.billing.pruned import by_summarised_time, is_superseded, summaries_in, usage_between
from jobledger_consumers.billing.usage import LINE_KEY, SUMMED_FIELDS, Usage
from jobledger_consumers.reports.open_runs import OpenRuns
from jobledger_consumers.reports.selection import Selection
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import Bucket, LessThan


class LiveUsage:
    """Gives one month at a time, so that years of closed months need no more memory than one.

    `by` are the fields of LINE_KEY that are to be told apart. A store adds up by a few several times as fast.
    """

    def __init__(self, store: Store, now: int, by: Sequence[str] = LINE_KEY) -> None:
        self._store = store
        self._by = by
        self._open_runs = OpenRuns(store, now)
        self._summaries = summaries_in(store)

    def of(self, month: str, start: int, end: int) -> Usage:
        while True:
            usage = Usage()
            for bucket in self._not_summarised(start, end):
                usage.add_bucket(bucket)
            if not is_superseded(self._store, self._summaries):
                break
            # A prune has begun meanwhile, and may have dropped runs before they were counted.
            self._summaries = summaries_in(self._store)
        for summary in self._summaries:
            usage.add_lines(read_parts(self._store, summary.line_parts.get(month, ()), UsageLine))
        return usage.merged(self._by)

    def _not_summarised(self, start: int, end: int) -> Iterator[Bucket]:
        """The store adds up the time after the last cutoff. The few runs that are left from before are fetched."""
        cutoff = min(max([start, *(summary.cutoff for summary in self._summaries)]), end)
        if start < cutoff:
            old_runs = self._store.runs_where([LessThan("start_time", cutoff)], start)
            for since, runs in by_summarised_time(self._store, self._summaries, old_runs):
                yield from usage_between(runs, (start, end), since, cutoff, self._open_runs)
        if cutoff < end:
            selection = Selection(self._store, self._by, (), (cutoff, end), self._open_runs)
            for bucket in selection.prorated_totals(SUMMED_FIELDS):
                values = dict(zip(self._by, bucket.key, strict=True))
                yield bucket._replace(key=tuple(map(values.get, LINE_KEY)))
