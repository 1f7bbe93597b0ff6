"""Leads from the total that `report` gives for a month to APEL's. Each term is worked out from the records."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, tzinfo
from math import fsum
from typing import NamedTuple

from jobledger_consumers.grid.messages import Summary
from jobledger_consumers.grid.summaries import MonthTotals, Omission
from jobledger_consumers.reports.open_runs import IS_CHARGEABLE, OpenRuns
from jobledger_consumers.reports.run_slices import slices_of, split_by_time
from jobledger_consumers.reports.selection import Selection
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import (
    IS_IN_QUEUE,
    AnyOf,
    AtLeast,
    Bucket,
    FinishedJob,
    In,
    JobQuery,
    LessThan,
)
from jobledger_runtime.timezones import END_OF_TIME, month_period

_FIGURES = ("core_seconds", "hs23_seconds")
_JOBS_AT_ONCE = 500
# Terms are printed in hundredths of an hour.
_UNIT_SECONDS = 36


class Term(NamedTuple):
    """One line of the reconciliation, in seconds."""

    words: str
    core: float
    hs23: float

    def negated(self) -> "Term":
        return Term(self.words, -self.core, -self.hs23)


class Reconciliation:
    """Notes which of a month's jobs also ran outside it, and then works out the terms."""

    def __init__(self, store: Store, month: str, now: int) -> None:
        self._store, self._month = store, month
        self._start, self._end = month_period(month, UTC)
        self._open_runs = OpenRuns(store, now)
        self._crossing: list[str] = []

    def add(self, job: FinishedJob) -> None:
        for run in job.runs:
            if (run.start_time or run.latest_time) < self._start or run.latest_time >= self._end:
                self._crossing.append(job.id)
                return

    def terms(self, totals: MonthTotals, zone: tzinfo) -> list[Term]:
        """The first is `report`'s total in that zone, and the last is APEL's, which is the sum of all before it."""
        own = self._reported(zone)
        in_utc = own if month_period(self._month, zone) == (self._start, self._end) else self._reported(UTC)
        outside = self._usage(self._crossing, (0, self._start, self._end, END_OF_TIME))
        omitted = ((each, totals.left_out[each]) for each in Omission if each in totals.left_out)
        apel = _apel_total(totals.summaries())
        terms = [
            own,
            Term("the month in UTC", in_utc.core - own.core, in_utc.hs23 - own.hs23),
            _term("jobs that had not ended by the month's end", self._usage_of_unfinished()).negated(),
            _term("what the month's jobs used outside it", (each for each in outside if each.number != 1)),
            *(Term(f"jobs {why.value}", -jobs.core_seconds, -jobs.hs23_seconds) for why, jobs in omitted),
            Term(
                "cores unknown or given back early, and rounding",
                apel.core - totals.core_seconds,
                apel.hs23 - totals.hs23_seconds,
            ),
        ]
        rest = apel.core - fsum(each.core for each in terms), apel.hs23 - fsum(each.hs23 for each in terms)
        return [*terms, Term("other: jobs pruned, ended before their runs, or changed just now", *rest), apel]

    def _reported(self, zone: tzinfo) -> Term:
        selection = Selection(self._store, (), (), month_period(self._month, zone), self._open_runs)
        return _term(f"jobledger report --month {self._month} ({zone})", selection.prorated_totals(_FIGURES))

    def _usage_of_unfinished(self) -> Iterator[Bucket]:
        ends_later = AnyOf((IS_IN_QUEUE, AtLeast("@timestamp", self._end)))
        query = JobQuery([IS_CHARGEABLE, ends_later, AtLeast("run_count", 1), LessThan("start_time", self._end)])
        return self._usage([job.id for job in self._store.newest_traits(query)], (self._start, self._end))

    def _usage(self, job_ids: Sequence[str], edges: Sequence[int]) -> Iterator[Bucket]:
        """Shares these jobs' runs among the steps, as `report` does."""
        batches = batched(job_ids, _JOBS_AT_ONCE)
        runs = (run for batch in batches for run in self._store.runs_where([In("job", batch)], 0))
        slices = (piece for run in runs for piece in slices_of(run, _FIGURES, self._open_runs.counted_until(run)))
        return split_by_time(slices, (), edges)


def table_of(terms: Sequence[Term]) -> Iterator[str]:
    """Prints the terms in hours, without those that are 0. The printed figures add up exactly."""
    cores, scores = _rounded([each.core for each in terms]), _rounded([each.hs23 for each in terms])
    first, *steps, last = zip((each.words for each in terms), cores, scores, strict=True)
    yield f"{'core hours':>16} {'HS23 hours':>17}"
    for sign, (words, core, hs23) in (("", first), *(("+", each) for each in steps if any(each[1:])), ("", last)):
        yield f"{core / 100:{sign}16,.2f} {hs23 / 100:{sign}17,.2f}  {words}"


def _rounded(seconds: Sequence[float]) -> list[int]:
    """Rounds a column of terms. The largest step takes what is lost in that, so both totals are exact."""
    first, *steps, last = (round(each / _UNIT_SECONDS) for each in seconds)
    largest = max(range(len(steps)), key=lambda index: abs(seconds[index + 1]))
    steps[largest] += last - first - sum(steps)
    return [first, *steps, last]


def _apel_total(summaries: Sequence[Summary]) -> Term:
    core = sum(each.wall * each.processors for each in summaries)
    hs23 = sum(each.normalised_wall * each.processors for each in summaries)
    return Term("APEL: wall time times processors", core, hs23)


def _term(words: str, buckets: Iterable[Bucket]) -> Term:
    sums = [bucket.sums for bucket in buckets]
    return Term(words, *(fsum(each.get(name, 0) for each in sums) for name in _FIGURES))
