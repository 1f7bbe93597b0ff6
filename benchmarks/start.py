"""The CPU that `jobledger --help` takes.

.venv/bin/python -m benchmarks.start
"""

import statistics
import tempfile
from pathlib import Path

from benchmarks.measuring import cpu_of, report
from tests.support.command import Jobledger


def main():
    with tempfile.TemporaryDirectory() as folder:
        jobledger = Jobledger(Path(folder))
        report("--help", statistics.median(cpu_of(jobledger, "--help") for _ in range(21)) * 1000, " ms")


if __name__ == "__main__":
    main()
