"""Reading a source once, to its end."""

import time
from collections.abc import Callable

from jobledger_producers.pipeline.ack_timer import AckTimer
from jobledger_producers.pipeline.announce_window import AnnounceWindow
from jobledger_producers.pipeline.open_runs import OpenRuns
from jobledger_producers.source import Sink, Source
from jobledger_runtime.errors import InputError, UnavailableError

_IDLE_SECONDS = 0.1
_PATIENCE_SECONDS = 30


def read_once(source: Source, sink: Sink, on_progress: Callable[[], None]) -> None:
    """Returns when all of it is durable. Gives up on a sink that stays stuck."""
    exhausted, damage, horizon, silence = False, None, AnnounceWindow.of_one_reading(time.time()), AckTimer(sink)
    open_runs = OpenRuns()
    while not exhausted or sink.acknowledged < sink.sent:
        events = None
        if not exhausted and not sink.is_full:
            try:
                events = source.read()
            except InputError as error:
                # What came before the damage must still arrive.
                damage = error
            exhausted = events is None
            # The time that a slow read took is not the sink's.
            silence.seconds()
            if events is None:
                sink.send(list(open_runs.as_last_seen(source.stats)))
            else:
                sink.send(horizon.marked(open_runs.marked(events)))
            on_progress()
        sink.poll(_IDLE_SECONDS if events is None and sink.acknowledged < sink.sent else 0)
        if silence.seconds() > _PATIENCE_SECONDS:
            raise sink.problem or UnavailableError(f"No answer from {sink}", "Check the server, and try again.")
    if damage:
        raise damage
