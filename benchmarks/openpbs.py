"""The time that the OpenPBS hook takes on Python 3.6, and the jobs that `ingest` loads per CPU second.

.venv/bin/python -m benchmarks.openpbs
"""

import statistics
import tempfile
import uuid
from contextlib import closing
from pathlib import Path

from benchmarks.measuring import cpu_of
from tests.servers.kafka import Kafka
from tests.support.command import Jobledger
from tests.support.openpbs import T0, captured_calls, record, replay, write_hook

JOBS, TURNS = 50_000, 5
# Each ends this many jobs after it was queued.
IN_THE_QUEUE = 500


def measure_hook(folder):
    (spool := folder / "spool").mkdir()
    seconds = sorted(replay(write_hook(spool), captured_calls() * 40)["seconds"])
    median, slow = statistics.median(seconds) * 1000, seconds[len(seconds) * 95 // 100] * 1000
    print(f"hook, {len(seconds)} calls: median {median:.2f} ms, 95th percentile {slow:.2f} ms")


def write_log(path, jobs):
    with path.open("w") as file:
        for turn in range(jobs + IN_THE_QUEUE):
            for kind, number in (("Q", turn), ("S", turn - 10), ("E", turn - IN_THE_QUEUE)):
                if 0 <= number < jobs:
                    whose = {"user": f"user{number % 50}", "account": f"grant {number % 7}" if number % 2 else None}
                    file.write(record(kind, f"{number}.pbs1", T0 - 10**7 + number, wall=400 + number % 90, **whose))


def measure_ingest(folder):
    write_log(log := folder / "20260101", JOBS)
    jobledger = Jobledger(folder)

    def ingest(*options):
        assert f"Read {JOBS:,} jobs" in jobledger("ingest", log, *options).stdout

    print_rates("SQLite", [cpu_of(ingest, "--db", f"{turn}.db") for turn in range(TURNS)])
    with closing(Kafka()) as kafka:
        jobledger.configure(kafka={"bootstrap_servers": kafka.address, "prefix": f"bench-{uuid.uuid4().hex[:8]}"})
        jobledger("setup")
        print_rates("Kafka", [cpu_of(ingest) for _ in range(TURNS)])


def print_rates(destination, turns):
    """The best turn is the one that the machine's other tenants disturbed least."""
    best, median, worst = (f"{JOBS / pick(turns):,.0f}" for pick in (min, statistics.median, max))
    print(f"ingest into {destination}, start included: {best} jobs per CPU second", end="; ")
    print(f"median {median}, worst {worst}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        measure_hook(Path(name))
        measure_ingest(Path(name))
