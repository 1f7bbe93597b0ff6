"""Reads a source once, to its end."""

import time
from collections.abc import Callable

from jobledger_producers.pipeline.ack_timer import AckTimer
from jobledger_producers.pipeline.announce_window import AnnounceWindow
from jobledger_producers.pipeline.open_runs import OpenRuns
from jobledger_producers.source import Sink, Source
from jobledger_runtime.errors import InputError, UnavailableError

_IDLE_SECONDS = 0.1
_TIMEOUT_SECONDS = 30


def read_once(source: Source, sink: Sink, on_progress: Callable[[], None]) -> None:
    """Send all of a source's events, and return when they are durable. Raises UnavailableError if the sink hangs."""
    window = AnnounceWindow.of_one_reading(time.time())
    open_runs = OpenRuns()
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
