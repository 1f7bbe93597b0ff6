"""Asks the startd about all jobs at once, without blocking the agent's loop."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

from jobledger_producers.htcondor.node.metrics import NodeMetrics
from jobledger_producers.htcondor.node.runs.monitor import RunMonitor
from jobledger_producers.htcondor.node.startd import StartdAnswer
from jobledger_runtime.service.logs import OutageLog

_PAUSE_SECONDS = 1
_MAX_PAUSE_SECONDS = 60


class StartdLookup:
    """Runs one query of the startd at a time in a thread, and backs off while they fail."""

    def __init__(self, ask: Callable[[], StartdAnswer], wake: Callable[[], None], metrics: NodeMetrics) -> None:
        self._ask, self._wake, self._metrics = ask, wake, metrics
        self._outage = OutageLog("the startd")
        self._response: Future[StartdAnswer] | None = None
        # A response says nothing of a job that came after the query.
        self._asked_about: list[RunMonitor] = []
        self.is_wanted = False
        self._pause, self._due = _PAUSE_SECONDS, 0.0

    def ask_if_due(self, running: Iterable[RunMonitor], now: float) -> None:
        if self.is_wanted and self._response is None and now >= self._due and (monitors := list(running)):
            self._response, self._asked_about, self.is_wanted = Future(), monitors, False
            self._metrics.startd_queries += 1
            threading.Thread(target=self._query, args=(self._response,), daemon=True).start()

    def results(self, now: float) -> Iterator[tuple[RunMonitor, StartdAnswer]]:
        """Each monitor that a finished query was about, with the startd's answer."""
        if self._response is None or not self._response.done():
            return
        response, self._response = self._response, None
        error = response.exception()
        self._pause = min(self._pause * 2, _MAX_PAUSE_SECONDS) if error else _PAUSE_SECONDS
        self._due = now + self._pause
        if error:
            self._metrics.startd_failures += 1
            self.is_wanted = True
            self._outage.report(error)
        else:
            self._outage.clear()
            yield from ((monitor, response.result()) for monitor in self._asked_about)

    def _query(self, response: Future[StartdAnswer]) -> None:
        try:
            response.set_result(self._ask())
        except Exception as error:
            response.set_exception(error)
        self._wake()
