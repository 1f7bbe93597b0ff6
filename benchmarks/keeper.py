"""Ends every process that a benchmark started, however the benchmark ends.

The command forks twice. The first process only stands for the benchmark, towards the shell and its signals. The second
is the keeper, which adopts every orphan below it, and has a session of its own so that it outlives a `kill -9` of the
command's whole group. The third is the benchmark.
"""

import ctypes
import os
import signal
import threading
import time
from contextlib import suppress

from benchmarks.measuring import family

# For an interrupted benchmark to stop its servers and remove their files.
GRACE_SECONDS = 60
_PR_SET_CHILD_SUBREAPER = 36


def go_on_under_keeper():
    """Returns only in the benchmark's process. Call it before any thread starts."""
    watched, held = os.pipe()
    if keeper := os.fork():
        os._exit(_wait_for_keeper(keeper, os.fdopen(held, "wb")))
    os.close(held)
    os.setsid()
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))):
        raise SystemExit("This system lets no process adopt orphans, so a benchmark could leave its servers running.")
    # A shell ignores SIGINT in what it starts in the background.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if benchmark := os.fork():
        threading.Thread(target=_interrupt_once_closed, args=(watched, benchmark), daemon=True).start()
        os._exit(_keep(benchmark))
    os.close(watched)
    os.setpgid(0, 0)


def _wait_for_keeper(keeper, pipe):
    """The pipe's end tells the keeper to stop. SIGKILL closes it too."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # As under nohup.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: pipe.close())
    return _exit_status(os.waitpid(keeper, 0)[1])


def _interrupt_once_closed(pipe, benchmark):
    os.read(pipe, 1)
    with suppress(ProcessLookupError):
        os.killpg(benchmark, signal.SIGINT)
    time.sleep(GRACE_SECONDS)
    os.kill(benchmark, signal.SIGKILL)


def _keep(benchmark):
    ended = None
    while ended != benchmark:
        ended, status = os.wait()
    while left := family(os.getpid()).keys() - {os.getpid()}:
        for pid in left:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        os.wait()
    return _exit_status(status)


def _exit_status(status):
    """As a shell would give it."""
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code
