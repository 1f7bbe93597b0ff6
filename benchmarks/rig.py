"""The servers and services of one benchmark, which all end with it."""

import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from tests.servers import search
from tests.support.command import Jobledger


def elasticsearch():
    return search.elasticsearch("8.19.20")


class Rig(ExitStack):
    def __enter__(self):
        # The servers have sessions of their own, and would outlive a benchmark that is simply terminated.
        self.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        return super().__enter__()

    def own(self, closable):
        return self.enter_context(closing(closable))

    def servers(self, *starters):
        """Started side by side."""
        with ThreadPoolExecutor() as threads:
            starting = [threads.submit(lambda start=start: self.own(start())) for start in starters]
        return [server.result() for server in starting]

    def jobledger(self):
        return self.own(Jobledger(Path(self.enter_context(tempfile.TemporaryDirectory()))))


def _status(pid):
    """The name, and the fields of proc(5)'s stat from the state on."""
    name, _, fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").partition("(")[2].rpartition(")")
    return name, fields.split()


def family(pid):
    """The name of that process and of each one below it, by pid."""
    children = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            children.setdefault(int(_status(entry.name)[1][1]), []).append(int(entry.name))
    members, names = [pid], {}
    for member in members:
        members += children.get(member, ())
        with suppress(OSError):
            names[member] = _status(member)[0]
    return names


def cpu_of_ended_children(pid):
    return sum(map(int, _status(pid)[1][13:15])) / os.sysconf("SC_CLK_TCK")


def confirm(what, is_so):
    """Prints a result that must be right, and fails the benchmark if it is not."""
    print(what, flush=True)
    if not is_so:
        raise SystemExit("That result is wrong.")
