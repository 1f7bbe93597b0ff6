"""Reads a source once, to its end."""

import time
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from jobledger_producers.pipeline.ack_timer import AckTimer
from jobledger_producers.pipeline.announce_window import AnnounceWindow
from jobledger_producers.source import Sink, Source, SourceStats
from jobledger_runtime.errors import InputError, UnavailableError
from jobledger_schemas.events import NEWS_SECONDS, Event, Finished, JobEvent, RunEnded, RunStarted

_IDLE_SECONDS = 0.1
_TIMEOUT_SECONDS = 30


def read_once(source: Source, sink: Sink, on_progress: Callable[[], None]) -> None:
    """Send all of a source's events, and return when they are durable. Raises UnavailableError if the sink hangs."""
    # Nothing reconstructed is announced: files that are read once, such as epoch history, may show part of a job.
    window = AnnounceWindow(observed=time.time() - NEWS_SECONDS, reconstructed=float("inf"))
    open_runs = _OpenRuns()
    ack_timer = AckTimer(sink)
    damage = None

    def poll(seconds: float) -> None:
        sink.poll(seconds)
        if ack_timer.seconds() > _TIMEOUT_SECONDS:
            raise sink.problem or UnavailableError(f"No answer from {sink}", "Check the server, and try again.")

    while True:
        while sink.is_full:
            poll(_IDLE_SECONDS)
        try:
            events = source.read()
        except InputError as error:
            # What came before the damage must still arrive.
            damage = error
            events = None
        # If nothing is waiting, this restarts the timer: the time that a slow read took is not the sink's.
        ack_timer.seconds()
        if events is None:
            break
        sink.send(window.marked(open_runs.marked(events)))
        on_progress()
        poll(0)

    sink.send(list(open_runs.as_last_seen(source.stats)))
    on_progress()
    poll(0)
    while sink.acknowledged < sink.sent:
        poll(_IDLE_SECONDS)
    if damage:
        raise damage


class _OpenRuns:
    """Gives the runs that have not ended a `last_seen_time`, up to which reports count them."""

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
