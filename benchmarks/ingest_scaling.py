"""`jobledger ingest` into SQLite with ten times the jobs: its CPU, less its start, and its peak memory.

.venv/bin/python -m benchmarks.ingest_scaling
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import load, openpbs
from benchmarks.measuring import report
from tests.support.command import Jobledger

START, FEW, MANY = 10, 4000, 40_000
FORMATS = {"history": load.write_history, "job_queue.log": load.write_queue_log, "20260101": openpbs.write_log}
# A child's peak counts that of the process that forked it, so a small one stands between.
_MEASURED = """import os, resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)"""


def ingest(name, jobs):
    """CPU seconds and peak megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        FORMATS[name](Path(folder, name), jobs)
        environment = Jobledger(Path(folder)).environment | {"JOBLEDGER_CONFIG": os.devnull}
        command = [sys.executable, "-c", _MEASURED, sys.executable, "-m", "jobledger", "ingest", name]
        return tuple(map(float, subprocess.check_output(command, env=environment, cwd=folder).split()))


def main():
    for name in FORMATS:
        (start, _), (few, less), (many, more) = (ingest(name, jobs) for jobs in (START, FEW, MANY))
        print(f"{name}: {MANY / many:,.0f} jobs per CPU second; {less:.0f} MB for {FEW:,}, {more:.0f} MB for {MANY:,}")
        report("CPU for ten times the jobs", (many - start) / (few - start), " times")


if __name__ == "__main__":
    main()
