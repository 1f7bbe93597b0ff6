"""When the startd is asked: for new jobs only, for all of them at once, and beside the agent's loop."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future

from jobledger_producers.htcondor.node.metrics import NodeMetrics
from jobledger_producers.htcondor.node.runs.monitor import Watch
from jobledger_producers.htcondor.node.startd import Slot
from jobledger_runtime.service.logs import OutageLog

_PAUSE_SECONDS = 2
_LONGEST_PAUSE_SECONDS = 60


class StartdLookup:
    def __init__(self, ask: Callable[[], list[Slot]], wake: Callable[[], None], metrics: NodeMetrics) -> None:
        self._ask, self._wake, self._metrics = ask, wake, metrics
        self._outage = OutageLog("the startd")
        self._answer: Future[list[Slot]] | None = None
        # An answer says nothing of a job that came after the question.
        self._asked_about: Sequence[Watch] = ()
        self._pause, self._due = _PAUSE_SECONDS, 0.0

    def ask_if_due(self, waiting: Sequence[Watch], now: float) -> None:
        if waiting and self._answer is None and now >= self._due:
            self._answer, self._asked_about = Future(), waiting
            self._metrics.startd_queries += 1
            threading.Thread(target=self._query, args=(self._answer,), daemon=True).start()

    def answers(self, now: float) -> Iterator[tuple[Watch, list[Slot]]]:
        if self._answer is None or not self._answer.done():
            return
        answer, self._answer = self._answer, None
        error = answer.exception()
        self._pause = min(self._pause * 2, _LONGEST_PAUSE_SECONDS) if error else _PAUSE_SECONDS
        self._due = now + self._pause
        if error:
            self._metrics.startd_failures += 1
            self._outage.report(error)
        else:
            self._outage.clear()
            yield from ((watch, answer.result()) for watch in self._asked_about)

    def _query(self, answer: Future[list[Slot]]) -> None:
        try:
            answer.set_result(self._ask())
        except Exception as error:
            answer.set_exception(error)
        self._wake()
