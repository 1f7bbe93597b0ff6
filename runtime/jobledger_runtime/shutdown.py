"""Stopping a service cleanly."""

import signal
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from types import FrameType


class StopRequest:
    """True once the service should finish its current step and stop."""

    def __init__(self) -> None:
        self._requested = False

    def __bool__(self) -> bool:
        return self._requested

    def set(self) -> None:
        self._requested = True

    def sleep(self, seconds: float) -> None:
        """Wait that long, or until a stop is requested."""
        deadline = time.monotonic() + seconds
        while not self._requested and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))


def stop_on_signals() -> StopRequest:
    """SIGTERM or SIGINT asks for a stop; the same signal again ends the process at once."""
    request = StopRequest()

    def handle(number: int, _frame: FrameType | None) -> None:
        request.set()
        signal.signal(number, signal.SIG_DFL)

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
