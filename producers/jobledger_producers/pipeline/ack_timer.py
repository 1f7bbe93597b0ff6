"""Notices a hung sink. A server that accepts the connection and then hangs causes no error."""

import time

from jobledger_producers.source import Sink


class AckTimer:
    """Times how long a sink has had events waiting without acknowledging any."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._acknowledged = sink.acknowledged
        self._since = time.monotonic()

    def seconds(self) -> float:
        """Return that time. It is 0 if nothing waits, or if something was acknowledged since the last call."""
        now = time.monotonic()
        acknowledged = self._sink.acknowledged
        if acknowledged > self._acknowledged or acknowledged == self._sink.sent:
            self._acknowledged = acknowledged
            self._since = now
        return now - self._since
