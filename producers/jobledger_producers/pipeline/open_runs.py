"""How long a run that has not ended is known to have gone on. A report counts it up to then, and no further."""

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
        """Those events, in which each start has a `last_seen_time`, to show that nobody follows the run."""
        self._note(events)
        return [_seen_at(each, 0) if isinstance(each, RunStarted) else each for each in events]

    def _note(self, events: Sequence[Event]) -> None:
        for event in events:
            if not isinstance(event, JobEvent):
                continue
            if (
                self._latest_times.setdefault(event.job.scheduler, 0)
                < (since := event.status.since or 0)
                <= event.read_time
            ):
                self._latest_times[event.job.scheduler] = since
            if isinstance(event, RunStarted):
                self._started[event.job.id] = event
            elif (started := self._started.get(event.job.id)) and _ends(event, started):
                del self._started[event.job.id]

    def as_last_seen(self, stats: SourceStats) -> Iterator[RunStarted]:
        """Each start again, with the latest time that its scheduler's log has shown."""
        of_the_log = stats.latest_time if len(self._latest_times) == 1 else None
        for event in self._started.values():
            yield _seen_at(replace(event, ad=None), max(self._latest_times[event.job.scheduler], of_the_log or 0))


def _seen_at(event: RunStarted, time: int) -> RunStarted:
    run = event.run
    return replace(event, run=replace(run, last_seen_time=max(time, run.last_seen_time or 0, run.start_time)))


def _ends(event: JobEvent, started: RunStarted) -> bool:
    """An earlier run's figures can come late."""
    return isinstance(event, Finished) or (
        isinstance(event, RunEnded) and event.run.start_time >= started.run.start_time
    )


def vouching(heartbeat: Heartbeat, latest_time: int | None, grown_at: float | None) -> Heartbeat:
    """A log that is alive vouches for the present, and any other for its latest time.

    `grown_at` is when the log last had something new, or None until it has all been read.
    """
    now = int(heartbeat.time)
    is_alive = grown_at is not None and now - grown_at < _QUIET_SECONDS and now - (latest_time or 0) < _OLD_SECONDS
    oldest = heartbeat.oldest_start_time or now
    return replace(heartbeat, vouched_time=now if is_alive else latest_time or oldest, oldest_start_time=oldest)


def joined(heartbeat: Heartbeat, latest_of_each_log: Iterable[Heartbeat]) -> Heartbeat:
    """A scheduler's event logs share one record, so each of their heartbeats speaks for all that are alive."""
    place = heartbeat.scheduler, heartbeat.position.source
    alike = [each for each in latest_of_each_log if (each.scheduler, each.position.source) == place]
    alive = [each for each in alike if each.vouched_time == int(each.time)]
    speaking = alive or [max(alike, key=lambda each: each.vouched_time or 0)]
    return replace(
        heartbeat,
        vouched_time=max(each.vouched_time or 0 for each in speaking),
        oldest_start_time=min(each.oldest_start_time or 0 for each in speaking),
    )
