"""`jobledger ingest` into SQLite of one job with ten times the runs: its CPU, less its start.

    .venv/bin/python -m benchmarks.many_runs

The queue log has only this job, which is evicted from each run but the last.
"""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.measuring import cpu_of, report
from tests.support.command import Jobledger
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


def cpu_of_ingest(runs):
    with tempfile.TemporaryDirectory() as name, closing(Jobledger(Path(name))) as jobledger:
        database = Path(name, "jobs.db")
        seconds = cpu_of(jobledger, "ingest", write_log(Path(name, "spool"), runs), "--db", database)
        with closing(sqlite3.connect(database)) as connection:
            stored = connection.execute("SELECT count(*), sum(wall_seconds) FROM runs").fetchone()
        assert stored == (runs, runs * RUN_SECONDS)
        return seconds


def main():
    start, few, many = map(cpu_of_ingest, (START, FEW, MANY))
    print(f"CPU: {few - start:.1f} s for {FEW:,} runs, {many - start:.1f} s for {MANY:,}")
    report("CPU for ten times the runs", (many - start) / (few - start), " times")


if __name__ == "__main__":
    main()
