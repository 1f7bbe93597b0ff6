"""Stopping a service cleanly, and telling systemd where it stands."""

import signal
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from types import FrameType

from jobledger_runtime.service.health import HEALTH
from jobledger_runtime.service.systemd import Systemd


class StopRequest:
    """True once the service should finish its current step and stop."""

    def __init__(self, announce: Callable[[str], None] = lambda _state: None) -> None:
        self._announce = announce
        self._requested = False

    def __bool__(self) -> bool:
        return self._requested

    def note_started(self) -> None:
        """The settings are sound and the work begins, though its servers may be away."""
        if not self._requested:
            self._announce("READY=1")

    def set(self) -> None:
        if not self._requested:
            self._requested = HEALTH.is_stopping = True
            self._announce("STOPPING=1")

    def sleep(self, seconds: float) -> None:
        """Wait that long, or until a stop is requested."""
        deadline = time.monotonic() + seconds
        while not self._requested and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))


def stop_on_signals() -> StopRequest:
    """SIGTERM or SIGINT asks for a stop; the same signal again ends the process at once."""
    request = StopRequest(Systemd().tell)

    def handle(number: int, _frame: FrameType | None) -> None:
        signal.signal(number, signal.SIG_DFL)
        request.set()

    signal.signal(signal.SIGTERM, handle)
    signal.signal(signal.SIGINT, handle)
    return request


def run_together(parts: Iterable[Callable[[], None]], stop: StopRequest) -> None:
    """The first part in this thread and each other in its own. When one ends all stop, and its error is raised."""

    def run(part: Callable[[], None]) -> None:
        try:
            part()
        finally:
            stop.set()

    first, *others = parts
    with ThreadPoolExecutor(len(others) or 1) as threads:
        outcomes = [threads.submit(run, part) for part in others]
        run(first)
    for outcome in outcomes:
        outcome.result()
