"""Records what is pruned as a gap, so that reports, audits and backups know of it."""

from collections.abc import Iterable
from datetime import UTC, datetime

from jobledger_schemas.records import GapRecord

PRUNED = "pruned"
MARKED_KINDS = ("jobs", "runs")


def mark_of(kind: str, cutoff: int) -> GapRecord:
    """Returns the gap that says that records of this kind from before the cutoff are pruned."""
    time = datetime.fromtimestamp(cutoff, UTC)
    return GapRecord(id=f"{PRUNED}/{kind}", timestamp=time, cause=PRUNED, end_time=time)


def pruned_before(gaps: Iterable[GapRecord]) -> dict[str, float]:
    """Returns, for each kind of which records were dropped, the time from which it is complete."""
    times = {gap.id: gap.end_time.timestamp() for gap in gaps}
    return {kind: times[f"{PRUNED}/{kind}"] for kind in MARKED_KINDS if f"{PRUNED}/{kind}" in times}
