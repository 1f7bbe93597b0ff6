"""The hook, called as the starter calls it, on the oldest Python that it must run on."""

import os
import re
import socket
import subprocess
import threading
from functools import cache
from pathlib import Path

from jobledger_producers.htcondor.node import protocol
from jobledger_producers.htcondor.node.hook.files import hook_text
from tests.servers.machine import old_python
from tests.support.worker_node import write_program

ADS = Path(__file__).parent.parent / "data/starter"


@cache
def job_ad(name="23.9.6-update-running.ad", **changes):
    text = (ADS / name).read_text()
    for attribute, value in changes.items():
        text = re.sub(rf"(?m)^{attribute} = .*\n", "", text) + f"{attribute} = {value}\n"
    return text


def write_hook(folder, settings, chained=None):
    return write_program(folder / "hook", hook_text(settings, old_python("3.9"), chained and str(chained)))


def call_hook(hook, ad, scratch, *arguments, **options):
    environment = {"PATH": os.defpath, "_CONDOR_SCRATCH_DIR": str(scratch), "CONDOR_PRIVATE_INHERIT": "CANARYKEY"}
    return subprocess.run(
        [hook, *arguments],
        input=ad.encode(errors="surrogateescape"),
        env=environment,
        capture_output=True,
        timeout=120,
        check=False,
        **options,
    )


class Listener:
    """In place of the agent, which would believe no hook that a test starts. It keeps what it hears."""

    def __init__(self, path, answers):
        self.answers, self.lines = answers, []
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(str(path))
        self._socket.listen()
        threading.Thread(target=self._serve, daemon=True).start()

    @property
    def messages(self):
        return [protocol.read_message(line) for line in self.lines]

    def close(self):
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _serve(self):
        try:
            while True:
                connection, _ = self._socket.accept()
                with connection, connection.makefile("rb") as heard:
                    for answer, line in zip(self.answers, heard, strict=False):
                        self.lines.append(line)
                        connection.sendall(answer)
        except OSError:
            return
