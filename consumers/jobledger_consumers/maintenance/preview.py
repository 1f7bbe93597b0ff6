"""Works out what `reprocess` would change for each group and month, and writes nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, tzinfo
from math import fsum

from jobledger_consumers.billing.closing import closed_months
from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.policy import Policy
from jobledger_consumers.maintenance.reprocess import BATCH_SIZE, Plan
from jobledger_consumers.reports.open_runs import OpenRuns
from jobledger_consumers.reports.report import Column, Report, Row, Unit, days_or_months
from jobledger_consumers.reports.run_slices import RunSlice, slices_of, split_by_time
from jobledger_consumers.reports.selection import DECIMALS
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.policies import latest
from jobledger_consumers.stores.protocols import Store
from jobledger_runtime.timezones import start_of_day
from jobledger_schemas.records import RunRecord

_KEYS = [Column("month", "month", Unit.PERIOD), Column("group", "group", Unit.TEXT)]
_FIGURES = [
    Column("core_seconds", "core hours", Unit.HOURS),
    Column("gpu_seconds", "GPU hours", Unit.HOURS),
    Column("hs23_seconds", "HS23 hours", Unit.HOURS),
    Column("cost", "cost", Unit.MONEY),
]
_NAMES = [column.name for column in _FIGURES]


def preview(
    store: Store, plan: Plan, zone: tzinfo, now: int, on_progress: Callable[[int], None] = lambda _jobs: None
) -> Report:
    """Returns the usage as it would be, less the usage as it is stored, for each month and group where they differ."""
    policy = latest(plan.versions)
    open_runs = OpenRuns(store, now)
    changes: dict[tuple[str, str], dict[str, float]] = defaultdict(lambda: dict.fromkeys(_NAMES, 0.0))
    jobs: set[str] = set()
    for number, batch in enumerate(batched(store.job_ids(plan.since), BATCH_SIZE)):
        on_progress(number * BATCH_SIZE)
        old, new = _changed_runs(store, batch, policy)
        jobs.update(run.job for run in new)
        for sign, runs in ((-1, old), (1, new)):
            charged = (run for run in runs if run.chargeable)
            slices = [piece for run in charged for piece in slices_of(run, _NAMES, open_runs.counted_until(run))]
            for month, group, name, amount in _by_month(slices, zone):
                changes[month, group][name] += sign * amount
    rounded = {key: _rounded(figures) for key, figures in sorted(changes.items())}
    changed = {key: figures for key, figures in rounded.items() if any(figures.values())}
    rows: list[Row] = [{"month": month, "group": group or None, **changed[month, group]} for month, group in changed]
    total: Row = {**_rounded({name: fsum(each[name] for each in changes.values()) for name in _NAMES})}
    warnings = [
        f"{month} is closed. Its statement would stay, and the next open month's would have this as an adjustment."
        for month in closed_months(store)
        if any(row["month"] == month for row in rows)
    ]
    scope = f"Jobs whose runs would change: {len(jobs):,}. Months are in {zone}. Nothing was written."
    return Report(
        title="What reprocess would add, or take away",
        scope=scope,
        keys=_KEYS,
        figures=_FIGURES,
        charted=[],
        rows=rows,
        total=total,
        warnings=warnings,
        currency=policy.settings.currency,
        if_empty="No group's hours or cost would change.",
    )


def _changed_runs(store: Store, job_ids: Sequence[str], policy: Policy) -> tuple[list[RunRecord], list[RunRecord]]:
    """Returns the stored runs that would be replaced, and the runs that would be written in their place."""
    derived = (derive(job.state, policy) for job in store.fetch(job_ids).values())
    runs = [run for records in derived if records for run in records.runs]
    stored = store.look_up(RunRecord, {run.id: run.job for run in runs})
    new = [run for run in runs if stored.get(run.id) != run]
    return [stored[run.id] for run in new if run.id in stored], new


def _by_month(slices: Sequence[RunSlice], zone: tzinfo) -> Iterator[tuple[str, str, str, float]]:
    """Yields a month, a group, the name of a figure, and its amount."""
    if not slices:
        return
    first = datetime.fromtimestamp(min(piece.start for piece in slices), zone).date().replace(day=1)
    end = max(piece.end for piece in slices)
    months, edges = [], [start_of_day(first, zone)]
    for month, following in days_or_months(first, "month"):
        months.append(month)
        edges.append(start_of_day(following, zone))
        if edges[-1] > end:
            break
    for bucket in split_by_time(slices, ["group"], edges):
        for name, amount in bucket.sums.items():
            yield months[bucket.number], str(bucket.key[0] or ""), name, amount


def _rounded(figures: dict[str, float]) -> dict[str, float]:
    # Adding 0 turns -0.0 into 0.0.
    return {name: round(amount, DECIMALS) + 0 for name, amount in figures.items()}
