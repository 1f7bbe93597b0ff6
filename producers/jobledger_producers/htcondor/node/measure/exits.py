"""Learns at once that a process has exited."""

import os
import selectors
from collections.abc import Callable
from functools import partial

from jobledger_producers.htcondor.node.measure.procfs import Process, is_running


class ExitWatcher:
    """Calls a function when a process exits: through a pidfd where Linux has them, or else from `poll`."""

    def __init__(self, selector: selectors.BaseSelector) -> None:
        self._selector = selector
        self._descriptors: dict[Process, int] = {}
        self._polled: dict[Process, Callable[[float], None]] = {}

    def follow(self, process: Process, on_exit: Callable[[float], None]) -> None:
        try:
            descriptor = os.pidfd_open(process.pid)
        except (OSError, AttributeError):
            # It is gone already, or Linux is older than 5.3.
            self._polled[process] = on_exit
            return
        if is_running(process):
            self._descriptors[process] = descriptor
            self._selector.register(descriptor, selectors.EVENT_READ, partial(self._exited, process, on_exit))
        else:
            os.close(descriptor)
            self._polled[process] = on_exit

    def forget(self, process: Process) -> None:
        self._polled.pop(process, None)
        if (descriptor := self._descriptors.pop(process, None)) is not None:
            self._selector.unregister(descriptor)
            os.close(descriptor)

    def poll(self, now: float) -> None:
        for process, on_exit in list(self._polled.items()):
            if not is_running(process):
                self._exited(process, on_exit, now)

    def close(self) -> None:
        for process in list(self._descriptors):
            self.forget(process)

    def _exited(self, process: Process, on_exit: Callable[[float], None], now: float) -> None:
        if process in self._descriptors or process in self._polled:
            self.forget(process)
            on_exit(now)
