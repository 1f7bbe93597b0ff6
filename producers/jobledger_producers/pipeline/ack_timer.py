"""How long a sink has kept events waiting. A server that takes the connection and then hangs gives no error."""

import time

from jobledger_producers.source import Sink


class AckTimer:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._acknowledged = sink.acknowledged
        self._since = time.monotonic()

    def seconds(self) -> float:
        """0 if nothing waits, or if something was acknowledged since the last call."""
        now, acknowledged = time.monotonic(), self._sink.acknowledged
        if acknowledged > self._acknowledged or acknowledged == self._sink.sent:
            self._acknowledged, self._since = acknowledged, now
        return now - self._since
