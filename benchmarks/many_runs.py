"""`jobledger ingest` into SQLite of one job with ten times the runs: its CPU, beside an earlier commit.

    .venv/bin/python -m benchmarks.many_runs

The queue log has only this job, which is evicted from each run but the last. The CPU of a start is left out.
"""

import sqlite3
from contextlib import closing

from benchmarks import releases
from benchmarks.measuring import cpu_of, report
from benchmarks.rig import Rig
from tests.support.queue_logs import QueueLog

START, FEW, MANY = 1, 1000, 10_000
RUN_SECONDS = 100


def write_log(folder, runs):
    log = QueueLog(folder)
    job = log.submit(1)
    for number in range(1, runs + 1):
        start = number * 2 * RUN_SECONDS
        log.start(job, start)
        log.use_cpu(job, RUN_SECONDS // 2)
        (log.evict if number < runs else log.complete)(job, start + RUN_SECONDS)
    return log.path


def cpu_of_ingest(jobledger, runs):
    database = jobledger.folder / f"{runs}.db"
    seconds = cpu_of(jobledger, "ingest", write_log(jobledger.folder / f"spool{runs}", runs), "--db", database)
    with closing(sqlite3.connect(database)) as connection:
        stored = connection.execute("SELECT count(*), sum(wall_seconds) FROM runs").fetchone()
    assert stored == (runs, runs * RUN_SECONDS)
    return seconds


def main():
    with Rig() as rig:
        for name, jobledger in releases.both(rig).items():
            # The first also compiles the code.
            _, start, few, many = (cpu_of_ingest(jobledger, runs) for runs in (START + 1, START, FEW, MANY))
            print(f"{name}, CPU: {few - start:.1f} s for {FEW:,} runs, {many - start:.1f} s for {MANY:,}")
            report(f"{name}, CPU for ten times the runs", (many - start) / (few - start), " times")


if __name__ == "__main__":
    main()
