"""This module words the warnings that a reader must see before trusting a report."""

from collections.abc import Collection, Iterable, Iterator
from datetime import tzinfo

from jobledger_consumers.amounts import counted, local_time
from jobledger_consumers.ledger.samples import SAMPLE_FLAGS
from jobledger_consumers.reports.kinds import ReportKind
from jobledger_consumers.reports.open_runs import IS_RUNNING
from jobledger_consumers.reports.queues import SILENT_SECONDS
from jobledger_consumers.reports.selection import Selection
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.prune_marks import PRUNED, pruned_before
from jobledger_consumers.stores.queries import Exists
from jobledger_schemas.records import GapRecord, SchedulerRecord
from jobledger_schemas.terms import Flag

_MAX_GAPS_LISTED = 10
_PRUNED = {"jobs": "failures and holds are missing", "runs": "usage is missing"}
_FLAG_MEANINGS: dict[str, str] = {
    Flag.WALL_MISSING: "whose wall time is unknown, and not counted",
    Flag.WALL_ESTIMATED: "whose wall time is estimated",
    Flag.WALL_INCONSISTENT: "whose stated wall time contradicts its start and end",
    Flag.CPU_MISSING: "whose CPU time is unknown, and not counted",
    Flag.CORES_MISSING: "with unknown cores, and so no core hours",
    Flag.RUNS_RECONSTRUCTED: "standing for others that nobody observed, on no known host",
    Flag.USAGE_IMPOSSIBLE: "of which a figure that cannot be true is left out",
    Flag.SCORE_MISSING: "with no score, and so no HS23 hours",
    Flag.COST_INCOMPLETE: "with some or all of the cost unknown",
}


def missing_record_warnings(
    store: Store, period: tuple[int, int], now: int, schedulers: Collection[str], zone: tzinfo
) -> Iterator[str]:
    """Warns of pruned records, gaps and silent schedulers. If `schedulers` names any, only they matter."""

    def matters(record: GapRecord | SchedulerRecord) -> bool:
        return record.scheduler is None or not schedulers or record.scheduler in schedulers

    start, end = period
    gaps = list(store.records(GapRecord))
    for kind, cutoff in pruned_before(gaps).items():
        if start < cutoff:
            yield f"The {kind} that ended before {local_time(cutoff, zone)} are pruned, so {_PRUNED[kind]} before then."
    yield from gap_warnings(filter(matters, gaps), period, zone)
    heartbeats = filter(matters, store.records(SchedulerRecord))
    yield from silence_warnings(heartbeats, min(end, now - SILENT_SECONDS), zone)


def _overlaps(gap: GapRecord, start: int, end: int) -> bool:
    has_begun = gap.start_time is None or gap.start_time.timestamp() < end
    return gap.cause != PRUNED and has_begun and gap.end_time.timestamp() >= start


def gap_warnings(gaps: Iterable[GapRecord], period: tuple[int, int], zone: tzinfo) -> Iterator[str]:
    """Warns of those gaps that overlap the period."""
    gaps = [gap for gap in gaps if _overlaps(gap, *period)]
    for gap in gaps[:_MAX_GAPS_LISTED]:
        since = local_time(gap.start_time.timestamp(), zone) if gap.start_time else "an unknown time"
        until = local_time(gap.end_time.timestamp(), zone)
        yield f"Jobs of {gap.scheduler or 'any scheduler'} may be missing: there is a gap from {since} to {until}."
    if len(gaps) > _MAX_GAPS_LISTED:
        yield f"The period has {counted(len(gaps) - _MAX_GAPS_LISTED, 'more gap')}; `jobledger export gaps` lists them."


def silence_warnings(heartbeats: Iterable[SchedulerRecord], expected: int, zone: tzinfo) -> Iterator[str]:
    """Warns of each scheduler whose last heartbeat is from before `expected`."""
    latest: dict[str, float] = {}
    for each in heartbeats:
        latest[each.scheduler] = max(latest.get(each.scheduler, 0), each.timestamp.timestamp())
    for name, time in latest.items():
        if time < expected:
            yield f"{name} has been silent since {local_time(time, zone)}, so its later jobs and ends may be missing."


def run_warnings(selection: Selection, kind: ReportKind) -> Iterator[str]:
    """Warns of runs that are open, left out or flagged. The selection must not group by any field."""
    open_runs = selection.count_runs(IS_RUNNING, also_by=["scheduler"])
    running = sum(open_runs[name,] for name in selection.open_runs.present.schedulers)
    if running:
        yield f"Still running: {counted(running, 'run')}, counted up to now but with no CPU time yet."
    if unended := open_runs.total() - running:
        yield f"Not ended: {counted(unended, 'run')}, counted up to when last known to be running, with no CPU time."
    for reason, where in kind.left_out:
        if count := selection.count_runs(*where).total():
            yield f"Left out: {counted(count, 'run')} {reason}."
    flagged = selection.count_runs(Exists("flags"), also_by=["flags"])
    for flag, count in sorted((str(flag), count) for (flag,), count in flagged.items()):
        if flag not in SAMPLE_FLAGS:
            meaning = f" {_FLAG_MEANINGS[flag]}" if flag in _FLAG_MEANINGS else ""
            yield f"Flagged {flag}: {counted(count, 'run')}{meaning}."
