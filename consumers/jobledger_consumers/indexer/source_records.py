"""Turns a gap or a heartbeat, which is about a source and not about a job, into its record."""

from datetime import UTC, datetime

from jobledger_consumers.ledger.limits import possible_time
from jobledger_consumers.stores.protocols import SourceRecord
from jobledger_schemas.events import Gap, Heartbeat
from jobledger_schemas.records import GapRecord, SchedulerRecord


def source_record_of(event: Gap | Heartbeat) -> SourceRecord:
    if isinstance(event, Heartbeat):
        source = event.position.source
        return SchedulerRecord(
            id=f"{event.scheduler}#{source}",
            timestamp=_instant(event.time),
            system=event.system,
            scheduler=event.scheduler,
            source=source,
            vouched_time=None if event.vouched_time is None else _instant(event.vouched_time),
            oldest_start_time=None if event.oldest_start_time is None else _instant(event.oldest_start_time),
        )
    return GapRecord(
        id=event.id,
        timestamp=_instant(event.end_time),
        scheduler=event.scheduler,
        cause=event.cause,
        start_time=None if event.start_time is None else _instant(event.start_time),
        end_time=_instant(event.end_time),
        missed_events=event.missed_events,
    )


def _instant(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds) if possible_time(seconds) else 0, UTC)
