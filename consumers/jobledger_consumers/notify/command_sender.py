"""Delivers a notification as the standard input of a program."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO

from jobledger_consumers.notify.sender import EXCERPT_LENGTH, DeliveryFailure, with_excerpt
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_runtime.errors import SettingsError


class CommandSender:
    """Runs the program once for each attempt. No shell is involved, and nothing of a job is in its arguments."""

    def __init__(self, endpoint: WebhookSettings) -> None:
        if shutil.which(endpoint.command[0]) is None:
            raise SettingsError(
                f"The webhook {endpoint.name} cannot run {endpoint.command[0]}",
                "Give an executable file first in command, and each argument as a word of its own.",
            )
        self._command = endpoint.command
        self._seconds = endpoint.timeout_seconds
        # Settings that are given this way may be secrets.
        ours = {name for name in os.environ if name.startswith("JOBLEDGER_")} - {"JOBLEDGER_CONFIG"}
        self._environment = {name: value for name, value in os.environ.items() if name not in ours}
        self._running: set[subprocess.Popen[bytes]] = set()

    def deliver(self, webhook_id: str, notice_type: str, body: bytes) -> DeliveryFailure | None:
        environment = self._environment | {"WEBHOOK_ID": webhook_id, "WEBHOOK_TYPE": notice_type}
        try:
            # Files, because a pipe would hold us for as long as any child of the program keeps it open.
            with TemporaryFile() as record, TemporaryFile() as output:
                record.write(body + b"\n")
                record.seek(0)
                program = subprocess.Popen(
                    self._command, stdin=record, stdout=output, stderr=output, env=environment, start_new_session=True
                )
                return self._outcome(program, output)
        except OSError as error:
            return DeliveryFailure(f"it cannot be started: {error.strerror}", is_outage=True)

    def close(self) -> None:
        for program in self._running.copy():
            _kill(program)

    def _outcome(self, program: "subprocess.Popen[bytes]", output: IO[bytes]) -> DeliveryFailure | None:
        self._running.add(program)
        try:
            status = program.wait(self._seconds)
        except subprocess.TimeoutExpired:
            _kill(program)
            program.wait()
            return DeliveryFailure(f"it was killed after {self._seconds:g} s")
        finally:
            self._running.discard(program)
        if status == 0:
            return None
        output.seek(max(output.seek(0, os.SEEK_END) - EXCERPT_LENGTH, 0))
        ended = f"it exited with {status}" if status > 0 else f"it died of signal {-status}"
        return DeliveryFailure(with_excerpt(ended, output.read(EXCERPT_LENGTH)))


def _kill(program: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(program.pid, signal.SIGKILL)
