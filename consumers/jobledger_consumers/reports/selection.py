"""The records that one report is about, and the two ways to add them up."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from math import fsum
from typing import NamedTuple

from jobledger_consumers.reports import uneven_runs
from jobledger_consumers.reports.running import IS_RUNNING, RunningRuns
from jobledger_consumers.reports.uneven_runs import Part
from jobledger_consumers.stores.protocols import ReportingStore
from jobledger_consumers.stores.queries import AggregateQuery, Bucket, Condition, Exists, In, Key, LessThan, Split
from jobledger_schemas.records import RunRecord

# Each edge adds clauses to a search, and servers limit those.
MAX_STEPS_AT_ONCE = 62
# Sums differ from store to store in their last digits, by the order of adding.
DECIMALS = 2
_HAS_SHARES = Exists("share_count")
_HAS_RELEASED = Exists("release_time")


class Selection(NamedTuple):
    store: ReportingStore
    by: Sequence[str]
    where: Sequence[In]
    edges: Sequence[int]
    running: RunningRuns
    steps_at_once: int = MAX_STEPS_AT_ONCE

    @property
    def now(self) -> int:
        return self.running.present.time

    def totals(
        self,
        kind: str,
        *where: Condition,
        also_by: Sequence[str] = (),
        sums: Sequence[str] = (),
        peaks: Sequence[str] = (),
        time_field: str = "@timestamp",
    ) -> Iterator[Bucket]:
        """Each record is wholly in one step. Keys go on with `also_by`."""
        divides_runs = kind == "runs" and self._tells_hosts_apart
        undivided = [_HAS_SHARES._replace(is_present=False)] if divides_runs else []
        for first, question in self._questions(kind, (*where, *undivided), also_by, sums):
            for step in self.store.totals(question._replace(peaks=peaks, time_field=time_field)):
                yield step._replace(number=first + step.number)
        question = AggregateQuery(kind, (*self.by, *also_by), (), self.edges, sums, peaks, time_field)
        for run in self._runs(_HAS_SHARES, *where) if divides_runs else ():
            for part, step in uneven_runs.whole_in_a_step(run, question):
                keys = uneven_runs.keys_of(part, question.by) if self._is_on_a_wanted_host(part) else ()
                yield from (step._replace(key=key) for key in keys)

    def shares(self, sums: Sequence[str], also_by: Sequence[str] = ()) -> Iterator[Bucket]:
        """Of runs. A figure that has a rate is shared among the steps by time, and any other is in the run's first."""
        uneven = _HAS_SHARES if self._tells_hosts_apart else _HAS_RELEASED
        for step in chain(self._of_even_runs(uneven, sums, also_by), self._of_uneven_runs(uneven, sums, also_by)):
            # A run that ends at the very start of a step has nothing in it.
            if any(round(figure, DECIMALS) for figure in step.sums.values()):
                yield step

    def _of_even_runs(self, uneven: Exists, sums: Sequence[str], also_by: Sequence[str]) -> Iterator[Bucket]:
        for first, question in self._questions("runs", [uneven._replace(is_present=False)], also_by, sums):
            split = self.store.split_totals(question, self.running.present)
            for (key, number), terms in _terms(split, question, self.now).items():
                yield Bucket(key, first + number, 0, {name: fsum(parts) for name, parts in terms.items()}, {})

    def _of_uneven_runs(self, uneven: Exists, sums: Sequence[str], also_by: Sequence[str]) -> Iterator[Bucket]:
        runs = self._runs(_HAS_SHARES, uneven)
        if others := self.running.other_schedulers:
            runs = chain(runs, self._runs(IS_RUNNING, In("scheduler", others), uneven._replace(is_present=False)))
        parts = (part for run in runs for part in uneven_runs.parts_of(run, sums, self._counted_until(run)))
        return uneven_runs.split_by_time(filter(self._is_on_a_wanted_host, parts), (*self.by, *also_by), self.edges)

    def _counted_until(self, run: RunRecord) -> int | None:
        if run.ended or run.start_time is None:
            return None
        return self.running.counted_until(run, int(run.start_time.timestamp()))

    def _runs(self, *where: Condition) -> Iterator[RunRecord]:
        """On any host."""
        wanted = (condition for condition in self.where if condition.field != "host")
        begun = LessThan("start_time", self.edges[-1])
        return self.store.runs_where((*wanted, *where, begun, In("chargeable", (True,))), self.edges[0])

    @property
    def _tells_hosts_apart(self) -> bool:
        return "host" in (*self.by, *(condition.field for condition in self.where))

    def _is_on_a_wanted_host(self, part: Part) -> bool:
        return all(part.host in condition.values for condition in self.where if condition.field == "host")

    def _questions(
        self, kind: str, where: Sequence[Condition], also_by: Sequence[str], sums: Sequence[str]
    ) -> Iterator[tuple[int, AggregateQuery]]:
        conditions = (*self.where, *where, In("chargeable", (True,)))
        for first in range(0, len(self.edges) - 1, self.steps_at_once):
            edges = self.edges[first : first + self.steps_at_once + 1]
            yield first, AggregateQuery(kind, (*self.by, *also_by), conditions, edges, sums)


def _terms(split: Split, question: AggregateQuery, now: int) -> dict[tuple[Key, int], dict[str, list[float]]]:
    """Usage before a moment is what ended before it and what was under way then. A step is the difference of two."""
    terms: dict[tuple[Key, int], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    steps = range(len(question.edges) - 1)
    # From the first edge after now, what is running stays as it is now.
    next_edge = next((number for number, edge in enumerate(question.edges) if edge > now), None)
    signed = [(step.key, step.number, 1, step.sums) for step in split.steps]
    for key, edge, sums in split.under_way:
        if edge is not None:
            signed += ((key, edge - 1, 1, sums), (key, edge, -1, sums))
        elif next_edge is not None:
            signed.append((key, next_edge - 1, 1, sums))
    for key, number, sign, sums in signed:
        for name, value in sums.items() if number in steps else ():
            terms[key, number][name].append(sign * value)
    return terms
