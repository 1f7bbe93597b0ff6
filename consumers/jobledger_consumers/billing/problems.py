"""Finds what stands in the way of closing a month. Each problem is a sentence that may stay on a statement for good."""

from collections import Counter
from collections.abc import Iterator
from datetime import tzinfo

from jobledger_consumers.amounts import counted, local_time
from jobledger_consumers.reports.open_runs import OpenRuns
from jobledger_consumers.reports.queues import SILENT_SECONDS
from jobledger_consumers.reports.selection import Selection
from jobledger_consumers.reports.warnings import gap_warnings, silence_warnings
from jobledger_consumers.stores.policies import (
    is_priced_otherwise,
    policy_for_reading,
    policy_versions,
    unfinished_reprocess,
)
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.prune_marks import pruned_before
from jobledger_consumers.stores.queries import Condition, Exists
from jobledger_schemas.records import GapRecord, SchedulerRecord
from jobledger_schemas.terms import Flag

# Before the first month to be closed, a scheduler that has been silent for this long is taken to be retired.
_RETIRED_SECONDS = 31 * 86_400
_YEAR_SECONDS = 365 * 86_400
_MAX_OWNERS_LISTED = 10
# Such runs were stored before the policy had prices, and so have no flag.
_NEVER_PRICED = (
    Exists("tariff", is_present=False),
    Exists("rates.cost", is_present=False),
    Exists("cost", is_present=False),
)


def problems_of(
    store: Store, month: str, period: tuple[int, int], zone: tzinfo, now: int, *, is_first: bool
) -> Iterator[str]:
    """Words the month's problems. `is_first` says that the month before it is not closed."""
    start, end = period
    if now < end:
        yield f"{month} is not over: it has usage only up to {local_time(now, zone)}."
    if is_first and end < now - _YEAR_SECONDS and end < (first_time := store.first_time() or 0) - _YEAR_SECONDS:
        yield f"{month} is over a year before the first record, which is of {local_time(first_time, zone)}."
    gaps = list(store.records(GapRecord))
    if start < (cutoff := pruned_before(gaps).get("runs", 0)):
        yield f"The runs that ended before {local_time(cutoff, zone)} are pruned, so usage may be missing before then."
    yield from gap_warnings(gaps, period, zone)
    # A silence that began earlier is on the statement of the month before, and must not hold up every later one.
    heard_since = start - _RETIRED_SECONDS if is_first else start
    heartbeats = (each for each in store.records(SchedulerRecord) if each.timestamp.timestamp() >= heard_since)
    yield from silence_warnings(heartbeats, end if end <= now else now - SILENT_SECONDS, zone)
    if unfinished_reprocess(store):
        yield "A `jobledger reprocess` is not finished, so some runs may be charged by an earlier policy."
    elif not policy_versions(store) and is_priced_otherwise(store):
        yield "The store does not hold the policy that its runs were priced by: `jobledger reprocess` has not run."
    if policy_for_reading(store).has_prices:
        yield from _unpriced_runs(Selection(store, ["owner"], (), period, OpenRuns(store, now)))


def _unpriced_runs(selection: Selection) -> Iterator[str]:
    """The owners have a sentence of their own, which the page of another group leaves out."""

    def flagged(*where: Condition) -> Counter[object]:
        counts = selection.count_runs(Exists("flags"), *where, also_by=["flags"])
        return Counter({owner: count for (owner, flag), count in counts.items() if flag == Flag.COST_INCOMPLETE})

    never_priced: Counter[object] = Counter(
        {owner: count for (owner,), count in selection.count_runs(*_NEVER_PRICED).items()}
    )
    counted_twice = flagged(*_NEVER_PRICED) if never_priced else Counter()
    if runs := flagged() + never_priced - counted_twice:
        yield f"The month has {counted(runs.total(), 'unpriced run')}, with some or all of the cost unknown."
        ranked = sorted(runs.items(), key=lambda each: (-each[1], str(each[0])))
        owners = [f"{owner or 'no known owner'} ({count:,})" for owner, count in ranked[:_MAX_OWNERS_LISTED]]
        if others := len(ranked) - len(owners):
            owners.append(counted(others, "other owner"))
        yield f"The unpriced runs belong to {', '.join(owners)}."
