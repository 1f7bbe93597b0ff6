"""Works out until when a run that has not ended is known to have been running. Reports count it up to then.

A source that is read once puts that time in the run's `last_seen_time`. One that is followed puts it in the
`vouched_time` of its heartbeats, for all of its runs.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from jobledger_producers.source import SourceStats
from jobledger_schemas.events import Event, Finished, Heartbeat, JobEvent, RunEnded, RunStarted

# A schedd with running jobs writes at least once an hour.
_QUIET_SECONDS = 2 * 3600
# A log that was only just copied has grown, but its times are old.
_OLD_SECONDS = 86_400


class OpenRuns:
    """The runs that a source which is read once has started and not ended."""

    def __init__(self) -> None:
        self._started: dict[str, RunStarted] = {}
        self._latest_times: dict[str, int] = {}

    def marked(self, events: Sequence[Event]) -> list[Event]:
        """Note the events, and return them with a `last_seen_time` on each start: nobody follows these runs."""
        for event in events:
            if isinstance(event, JobEvent):
                self._note(event)
        return [_seen_at(each, 0) if isinstance(each, RunStarted) else each for each in events]

    def _note(self, event: JobEvent) -> None:
        latest = self._latest_times.setdefault(event.job.scheduler, 0)
        since = event.status.since or 0
        if latest < since <= event.read_time:
            self._latest_times[event.job.scheduler] = since
        if isinstance(event, RunStarted):
            self._started[event.job.id] = event
        elif (started := self._started.get(event.job.id)) and _ends(event, started):
            del self._started[event.job.id]

    def as_last_seen(self, stats: SourceStats) -> Iterator[RunStarted]:
        """Yield each open run's start again, with the latest time that its scheduler's log has shown."""
        # The source's own latest time is of no use if it holds several schedulers.
        of_the_log = stats.latest_time if len(self._latest_times) == 1 else None
        for event in self._started.values():
            yield _seen_at(replace(event, ad=None), max(self._latest_times[event.job.scheduler], of_the_log or 0))


def _seen_at(event: RunStarted, time: int) -> RunStarted:
    run = event.run
    return replace(event, run=replace(run, last_seen_time=max(time, run.last_seen_time or 0, run.start_time)))


def _ends(event: JobEvent, started: RunStarted) -> bool:
    """Tell whether the event ends that run. The end of an earlier run can come late, and does not."""
    return isinstance(event, Finished) or (
        isinstance(event, RunEnded) and event.run.start_time >= started.run.start_time
    )


def with_vouched_time(heartbeat: Heartbeat, latest_time: int | None, grown_at: float | None) -> Heartbeat:
    """Say until when the open runs were running: now if the log is alive, else the latest time in the log.

    `grown_at` is when the log last had something new, or None until it has all been read.
    """
    now = int(heartbeat.time)
    is_alive = grown_at is not None and now - grown_at < _QUIET_SECONDS and now - (latest_time or 0) < _OLD_SECONDS
    oldest = heartbeat.oldest_start_time or now
    return replace(heartbeat, vouched_time=now if is_alive else latest_time or oldest, oldest_start_time=oldest)


def merged_heartbeat(heartbeat: Heartbeat, latest_of_each_log: Iterable[Heartbeat]) -> Heartbeat:
    """Widen a heartbeat to cover all live logs of its scheduler, because their heartbeats share one record."""
    record = heartbeat.scheduler, heartbeat.position.source
    alike = [each for each in latest_of_each_log if (each.scheduler, each.position.source) == record]
    alive = [each for each in alike if each.vouched_time == int(each.time)]
    covered = alive or [max(alike, key=lambda each: each.vouched_time or 0)]
    return replace(
        heartbeat,
        vouched_time=max(each.vouched_time or 0 for each in covered),
        oldest_start_time=min(each.oldest_start_time or 0 for each in covered),
    )
