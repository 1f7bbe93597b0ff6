"""The servers and services of one benchmark, which all end with it."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from tests.servers import search
from tests.support.command import Jobledger


def elasticsearch():
    return search.elasticsearch("8.19.20")


class Rig(ExitStack):
    def own(self, closable):
        return self.enter_context(closing(closable))

    def servers(self, *starters):
        """Started side by side."""
        with ThreadPoolExecutor() as threads:
            starting = [threads.submit(lambda start=start: self.own(start())) for start in starters]
        return [server.result() for server in starting]

    def jobledger(self):
        return self.own(Jobledger(Path(self.enter_context(tempfile.TemporaryDirectory()))))


def confirm(what, is_so):
    """Prints a result that must be right, and fails the benchmark if it is not."""
    print(what, flush=True)
    if not is_so:
        raise SystemExit("That result is wrong.")
