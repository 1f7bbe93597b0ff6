"""What a reader must know before trusting a report's period."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, tzinfo

from jobledger_consumers.amounts import counted
from jobledger_consumers.ledger.samples import SAMPLE_FLAGS
from jobledger_consumers.maintenance.retention.marks import PRUNED, pruned_before
from jobledger_consumers.reports.kinds import Kind
from jobledger_consumers.reports.running import IS_RUNNING
from jobledger_consumers.reports.selection import Selection
from jobledger_consumers.stores.protocols import ReadableStore
from jobledger_consumers.stores.queries import Condition, Exists, Key, LessThan
from jobledger_runtime.timezones import END_OF_TIME
from jobledger_schemas.records import GapRecord, SchedulerRecord
from jobledger_schemas.terms import Flag

_SILENT_SECONDS = 600
_MAX_GAPS_TOLD = 10
_PRUNED = {"jobs": "failures and holds are missing", "runs": "usage is missing"}
_MEANINGS: dict[str, str] = {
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


def about_feeds(
    store: ReadableStore, start: int, end: int, now: int, schedulers: Collection[str], zone: tzinfo
) -> Iterator[str]:
    """Of those schedulers, or of all if none is named."""

    def is_concerned(scheduler: str | None) -> bool:
        return scheduler is None or not schedulers or scheduler in schedulers

    all_gaps = list(store.records(GapRecord))
    for kind, cutoff in pruned_before(all_gaps).items():
        if start < cutoff:
            yield f"The {kind} that ended before {in_zone(cutoff, zone)} are pruned, so {_PRUNED[kind]} before then."
    gaps = [
        gap
        for gap in all_gaps
        if gap.cause != PRUNED
        and is_concerned(gap.scheduler)
        and gap.end_time.timestamp() >= start
        and (not gap.start_time or gap.start_time.timestamp() < end)
    ]
    for gap in gaps[:_MAX_GAPS_TOLD]:
        since = in_zone(gap.start_time.timestamp(), zone) if gap.start_time else "an unknown time"
        until = in_zone(gap.end_time.timestamp(), zone)
        yield f"Jobs of {gap.scheduler or 'any scheduler'} may be missing: there is a gap from {since} to {until}."
    if len(gaps) > _MAX_GAPS_TOLD:
        yield f"The period has {counted(len(gaps) - _MAX_GAPS_TOLD, 'more gap')}; `jobledger export gaps` lists them."
    heard: dict[str, float] = {}
    for each in store.records(SchedulerRecord):
        heard[each.scheduler] = max(heard.get(each.scheduler, 0), each.timestamp.timestamp())
    for scheduler, time in heard.items():
        if is_concerned(scheduler) and time < min(end, now - _SILENT_SECONDS):
            yield f"{scheduler} has been silent since {in_zone(time, zone)}, so its later jobs and ends may be missing."


def about_runs(selection: Selection, kind: Kind) -> Iterator[str]:
    start, end = selection.edges[0], selection.edges[-1]
    begun = LessThan("start_time", end)
    # A running run has the time of its start, which may be long before.
    earlier, later = (selection._replace(by=(), edges=edges) for edges in ((0, start), (start, END_OF_TIME)))
    parts: list[tuple[Selection, Condition]] = [(later, begun)]
    parts += [(earlier, IS_RUNNING)] if 0 < start < selection.now else []

    def runs(*where: Condition, by: Sequence[str] = ()) -> Counter[Key]:
        found: Counter[Key] = Counter()
        for part, own in parts:
            for step in part.totals("runs", *where, own, also_by=by):
                found[step.key] += step.records
        return found

    running = runs(IS_RUNNING, by=["scheduler"])
    if going := sum(count for (name,), count in running.items() if name in selection.running.present.schedulers):
        yield f"Still running: {counted(going, 'run')}, counted up to now but with no CPU time yet."
    if unended := running.total() - going:
        yield f"Not ended: {counted(unended, 'run')}, counted up to when last known to be running, with no CPU time."
    if kind.left_out and (left_out := runs(*kind.left_out[0]).total()):
        yield f"Left out: {counted(left_out, 'run')} {kind.left_out[1]}."
    for flag, count in sorted((str(flag), count) for (flag,), count in runs(Exists("flags"), by=["flags"]).items()):
        if flag not in SAMPLE_FLAGS:
            yield f"Flagged {flag}: {counted(count, 'run')}{f' {_MEANINGS[flag]}' if flag in _MEANINGS else ''}."


def in_zone(seconds: float, zone: tzinfo) -> str:
    return f"{datetime.fromtimestamp(seconds, zone):%Y-%m-%d %H:%M:%S}".removesuffix(":00").removesuffix(" 00:00")
