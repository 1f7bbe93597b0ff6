"""Stops a service cleanly, and notifies systemd when it is ready and when it is stopping."""

import logging
import os
import signal
import socket
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from types import FrameType

from jobledger_runtime.service.health import HEALTH


class StopRequest:
    """A flag that is true once the service should finish its current step and stop."""

    def __init__(self, systemd_address: str = "") -> None:
        self._systemd_address = systemd_address
        self._requested = False

    def __bool__(self) -> bool:
        return self._requested

    def note_started(self) -> None:
        """Report that the settings are accepted and the work begins, though its servers may be unreachable."""
        if not self._requested:
            self._notify_systemd("READY=1")

    def set(self) -> None:
        if not self._requested:
            self._requested = HEALTH.is_stopping = True
            self._notify_systemd("STOPPING=1")

    def sleep(self, seconds: float) -> None:
        """Wait that long, or until a stop is requested."""
        deadline = time.monotonic() + seconds
        while not self._requested and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))

    def _notify_systemd(self, state: str) -> None:
        address = self._systemd_address
        if not address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(5)
                # An @ marks an abstract socket.
                channel.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)
        except OSError as error:
            logging.getLogger(__name__).warning("Cannot send %s to systemd at %s: %s", state, address, error)


def stop_on_signals() -> StopRequest:
    """Return a request that SIGTERM or SIGINT sets. The same signal again ends the process at once."""
    # Removed from the environment, because a child that inherited it could speak for the service.
    request = StopRequest(os.environ.pop("NOTIFY_SOCKET", ""))

    def handle(number: int, _frame: FrameType | None) -> None:
        signal.signal(number, signal.SIG_DFL)
        request.set()

    signal.signal(signal.SIGTERM, handle)
    signal.signal(signal.SIGINT, handle)
    return request


def run_together(parts: Iterable[Callable[[], None]], stop: StopRequest) -> None:
    """Run the first part in this thread and each other in its own. When one ends, all stop, and its error is raised."""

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
