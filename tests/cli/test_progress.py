"""Long commands show progress on a real terminal, and their output still goes where it is sent."""

import os
import pty
import subprocess
import sys
from contextlib import suppress


def on_a_terminal(jobledger, *arguments):
    """What the terminal got, which is standard error; and standard output, which is a pipe."""
    ours, theirs = pty.openpty()
    environment = jobledger.environment | {"TERM": "xterm", "COLUMNS": "100"}
    command = [sys.executable, "-m", "jobledger", *map(str, arguments)]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": theirs}
    with subprocess.Popen(command, cwd=jobledger.folder, env=environment, **options) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
        os.close(ours)
        return shown.decode(), process.stdout.read().decode()


def test_progress_is_on_the_terminal_and_the_findings_are_in_the_pipe(jobledger, log):
    log.run_through(1, TotalSubmitProcs=1)
    shown, _ = on_a_terminal(jobledger, "ingest", log.path)
    assert "job_queue.log" in shown
    log.run_through(2)
    shown, piped = on_a_terminal(jobledger, "audit", log.history)
    assert ("2 checked, 1 different" in shown, "#2.0#" in shown) == (True, False)
    plain = jobledger("audit", log.history, status=1)
    assert (plain.stdout, plain.stderr, "#2.0#" in piped) == (piped, "", True)
    shown, _ = on_a_terminal(jobledger, "wait", "1")
    assert "1 of 1 finished" in shown
