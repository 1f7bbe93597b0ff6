"""A real schedd that is kept busy by thousands of queued jobs, each of which fails as soon as it starts.

They are vanilla jobs that run /bin/false, each with a shadow and a starter, as fast as the machine can take them.
"""

import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import cpu_seconds, family
from tests.servers.machine import wait_for

# HTCondor's own intervals: at the test pool's, walking the queue would drown what a job costs.
CONFIGURATION = """
SCHEDD_INTERVAL = 300
SCHEDD_MIN_INTERVAL = 5
NEGOTIATOR_INTERVAL = 60
UPDATE_INTERVAL = 300
MAX_HISTORY_LOG = 2000000000
"""
# Eight run at a time in the pool's 32 cores.
_DESCRIPTION = "should_transfer_files = NO\ntransfer_executable = false\nexecutable = /bin/false\nrequest_cpus = 4"
_WARM_UP_JOBS = 30


class Turn(NamedTuple):
    """What the schedd's own process did, without its shadows."""

    jobs: int
    seconds: float
    cpu: float
    reads: int
    writes: int

    @property
    def milliseconds_a_job(self):
        return self.cpu / self.jobs * 1000


def total(turns):
    return Turn(*map(sum, zip(*turns, strict=True)))


def there_and_back(cases, rounds):
    """Every other round is reversed, so that a drift favours no case."""
    return [case for number in range(rounds) for case in (reversed(cases) if number % 2 else cases)]


def schedd_of(pool):
    # The first, since a child that answers a query has the same name.
    return next(pid for pid, name in family(pool._master.pid).items() if name == "condor_schedd")


class Burst:
    def __init__(self, pool, queued):
        self._pool, self._queued = pool, queued
        self.schedd = schedd_of(pool)
        self._history, self._read, self._ended, self._submitted = pool.queue_log.with_name("history"), 0, 0, 0
        self._submitted = self.ended()
        warm = self._submitted + min(_WARM_UP_JOBS, queued)
        self.refill()
        wait_for(lambda: self.ended() >= warm, "the first jobs to fail")

    def ended(self):
        """By the history, which no flush delay holds back."""
        if self._history.exists():
            with self._history.open("rb") as file:
                file.seek(self._read)
                for line in file:
                    if line.endswith(b"\n"):
                        self._read += len(line)
                        self._ended += line.startswith(b"*** ")
        return self._ended

    def refill(self):
        """So that each turn meets a queue of the same length."""
        if missing := self._queued - (self._submitted - self.ended()):
            self._pool.submit("alice", "burst", f"{_DESCRIPTION}\nqueue {missing}")
            self._submitted += missing

    def turn(self, seconds):
        before = self._reading()
        time.sleep(seconds)
        turn = Turn(*(now - then for now, then in zip(self._reading(), before, strict=True)))
        assert turn.jobs, "no job ended in a whole turn"
        assert self._ended < self._submitted, "the queue ran empty: queue more jobs"
        return turn

    def _reading(self):
        counters = dict(line.split(": ") for line in Path(f"/proc/{self.schedd}/io").read_text().splitlines())
        return Turn(
            self.ended(), time.monotonic(), cpu_seconds(self.schedd), int(counters["syscr"]), int(counters["syscw"])
        )
