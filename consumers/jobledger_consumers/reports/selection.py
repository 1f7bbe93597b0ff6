"""This module queries the records that one report is about. Only chargeable records are ever counted."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from math import fsum
from typing import NamedTuple

from jobledger_consumers.ledger.tariff import MIXED
from jobledger_consumers.reports.open_runs import IS_CHARGEABLE, IS_RUNNING, OpenRuns
from jobledger_consumers.reports.run_slices import RunSlice, in_one_step, keys_of, slices_of, split_by_time
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import AggregateQuery, Bucket, Condition, Exists, In, Key, LessThan, Split
from jobledger_runtime.timezones import END_OF_TIME
from jobledger_schemas.records import RunRecord

# Each edge adds clauses to a search, and servers limit those.
MAX_STEPS_AT_ONCE = 62
# Sums differ from store to store in their last digits, by the order of adding.
DECIMALS = 2
_HAS_SHARES = Exists("share_count")


class Selection(NamedTuple):
    """The records that pass a report's filters, grouped by its fields and cut into steps at its edges."""

    store: Store
    by: Sequence[str]
    where: Sequence[In]
    edges: Sequence[int]
    open_runs: OpenRuns
    steps_at_once: int = MAX_STEPS_AT_ONCE

    def totals(
        self,
        kind: str,
        *where: Condition,
        also_by: Sequence[str] = (),
        sums: Sequence[str] = (),
        peaks: Sequence[str] = (),
        time_field: str = "@timestamp",
    ) -> Iterator[Bucket]:
        """Adds up jobs or runs, each wholly in the step of its time. Keys end with the fields in `also_by`."""
        query = AggregateQuery(kind, (*self.by, *also_by), where, self.edges, sums, peaks, time_field)
        divides_runs = kind == "runs" and self._tells_hosts_apart
        undivided = [_HAS_SHARES._replace(is_present=False)] if divides_runs else []
        for first, batch in self._batches(query._replace(where=(*where, *undivided))):
            for bucket in self.store.totals(batch):
                yield bucket._replace(number=first + bucket.number)
        if divides_runs:
            for run in self._runs(_HAS_SHARES, *where):
                for piece, bucket in in_one_step(run, query):
                    if self._is_on_a_wanted_host(piece):
                        yield from (bucket._replace(key=key) for key in keys_of(piece, query.by))

    def prorated_totals(self, sums: Sequence[str], also_by: Sequence[str] = ()) -> Iterator[Bucket]:
        """Adds up runs. A figure that has a rate is shared among the steps by time, and any other is in the first."""
        query = AggregateQuery("runs", (*self.by, *also_by), (), self.edges, sums)
        # A store takes each run to be on one host, and to use its hardware evenly from start to end.
        needs_slicing = _HAS_SHARES if self._tells_hosts_apart else Exists("release_time")
        is_plain = needs_slicing._replace(is_present=False)
        runs = self._runs(_HAS_SHARES, needs_slicing)
        from_store = self._prorated_by_store(query._replace(where=[is_plain]))
        unconfirmed: Iterable[RunRecord] = ()
        if schedulers := self.open_runs.unconfirmed_schedulers:
            unconfirmed = self._runs(IS_RUNNING, In("scheduler", schedulers), is_plain)
        if "tariff" in query.by:
            # Only its shares say what a run with a mixed tariff paid for what.
            place = query.by.index("tariff")
            from_store = (bucket for bucket in from_store if bucket.key[place] != MIXED)
            unconfirmed = (run for run in unconfirmed if run.tariff != MIXED)
            runs = chain(runs, self._runs(_HAS_SHARES, In("tariff", (MIXED,)), is_plain))
        runs = chain(runs, unconfirmed)
        slices = (piece for run in runs for piece in slices_of(run, sums, self.open_runs.counted_until(run)))
        from_slices = split_by_time(filter(self._is_on_a_wanted_host, slices), query.by, self.edges)
        for bucket in chain(from_store, from_slices):
            # A run that ends at the very start of a step has nothing in it.
            if any(round(figure, DECIMALS) for figure in bucket.sums.values()):
                yield bucket

    def count_runs(self, *where: Condition, also_by: Sequence[str] = ()) -> Counter[Key]:
        """Counts, for each key, the runs that overlap the whole period."""
        start, end = self.edges[0], self.edges[-1]
        searches: list[tuple[tuple[int, int], Sequence[Condition]]] = [((start, end), [])]
        if end < END_OF_TIME:
            # A later run with no known start belongs wholly to its own time.
            searches.append(((end, END_OF_TIME), [Exists("start_time"), LessThan("start_time", end)]))
        if 0 < start < self.open_runs.present.time:
            # An open run has the time of its start, which may be long before the period.
            searches.append(((0, start), [IS_RUNNING]))
        counts: Counter[Key] = Counter()
        for edges, overlaps in searches:
            for bucket in self._replace(edges=edges).totals("runs", *where, *overlaps, also_by=also_by):
                counts[bucket.key] += bucket.records
        return counts

    def _prorated_by_store(self, query: AggregateQuery) -> Iterator[Bucket]:
        present = self.open_runs.present
        for first, batch in self._batches(query):
            for bucket in _usage_by_step(self.store.split_totals(batch, present), batch.edges, present.time):
                yield bucket._replace(number=first + bucket.number)

    def _runs(self, *where: Condition) -> Iterator[RunRecord]:
        """Fetches runs whatever their host, because a filter on hosts applies to their slices."""
        wanted = (condition for condition in self.where if condition.field != "host")
        begun = LessThan("start_time", self.edges[-1])
        return self.store.runs_where((*wanted, *where, begun, IS_CHARGEABLE), self.edges[0])

    @property
    def _tells_hosts_apart(self) -> bool:
        return "host" in (*self.by, *(condition.field for condition in self.where))

    def _is_on_a_wanted_host(self, piece: RunSlice) -> bool:
        return all(piece.host in condition.values for condition in self.where if condition.field == "host")

    def _batches(self, query: AggregateQuery) -> Iterator[tuple[int, AggregateQuery]]:
        """Adds the filters, and yields the query for a few steps at a time, with the number of the first."""
        where = (*self.where, *query.where, IS_CHARGEABLE)
        for first in range(0, len(self.edges) - 1, self.steps_at_once):
            yield first, query._replace(where=where, edges=self.edges[first : first + self.steps_at_once + 1])


def _usage_by_step(split: Split, edges: Sequence[int], now: int) -> Iterator[Bucket]:
    """A step has the runs that ended in it, plus what was under way at its end, less what was at its start."""
    terms: dict[tuple[Key, int], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(key: Key, number: int, sums: dict[str, float], sign: int = 1) -> None:
        if 0 <= number < len(edges) - 1:
            for name, value in sums.items():
                terms[key, number][name].append(sign * value)

    for bucket in split.steps:
        add(bucket.key, bucket.number, bucket.sums)
    for key, edge, sums in split.under_way:
        if edge is None:
            # What is under way now stands in for the end of the step that holds now.
            add(key, bisect_right(edges, now) - 1, sums)
        else:
            add(key, edge - 1, sums)
            add(key, edge, sums, sign=-1)
    for (key, number), of_step in terms.items():
        yield Bucket(key, number, 0, {name: fsum(values) for name, values in of_step.items()}, {})
