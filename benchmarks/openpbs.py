"""The time that the OpenPBS hook takes on Python 3.6, and the jobs that `ingest` loads per CPU second.

.venv/bin/python -m benchmarks.openpbs
"""

import resource
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.command import Jobledger
from tests.support.openpbs import T0, captured_calls, pbs_source, record, replay, write_hook

JOBS = 20_000
# Each ends this many jobs after it was queued.
IN_THE_QUEUE = 500


def measure_hook(folder):
    (spool := folder / "spool").mkdir()
    seconds = sorted(replay(write_hook(spool), captured_calls() * 40)["seconds"])
    median, slow = statistics.median(seconds) * 1000, seconds[len(seconds) * 95 // 100] * 1000
    print(f"hook, {len(seconds)} calls: median {median:.2f} ms, 95th percentile {slow:.2f} ms")


def write_log(path):
    with path.open("w") as file:
        for turn in range(JOBS + IN_THE_QUEUE):
            for kind, number in (("Q", turn), ("S", turn - 10), ("E", turn - IN_THE_QUEUE)):
                if 0 <= number < JOBS:
                    whose = {"user": f"user{number % 50}", "account": f"grant {number % 7}" if number % 2 else None}
                    file.write(record(kind, f"{number}.pbs1", T0 - 10**7 + number, wall=400 + number % 90, **whose))


def cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_ingest(folder):
    write_log(log := folder / "20260101")
    began, source = time.process_time(), pbs_source([log])
    for _ in iter(source.read, None):
        pass
    print(f"reading alone: {source.tally.jobs / (time.process_time() - began):,.0f} jobs per CPU second")
    began = cpu_of_children()
    assert f"Read {JOBS:,} jobs" in Jobledger(folder)("ingest", log).stdout
    print(f"ingest into SQLite, start included: {JOBS / (cpu_of_children() - began):,.0f} jobs per CPU second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        measure_hook(Path(name))
        measure_ingest(Path(name))
