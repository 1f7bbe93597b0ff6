"""What the benchmarks read of a process, and how they print a figure."""

import resource
import time
from pathlib import Path


def cpu_seconds(pid):
    """Of a process that is running, with all its threads."""
    # Linux gives each process a clock, numbered like this.
    return time.clock_gettime((~pid << 3) | 2)


def cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_of(command, *arguments):
    """Of the processes that the call runs to their end."""
    began = cpu_of_children()
    command(*arguments)
    return cpu_of_children() - began


def peak_megabytes(pid):
    """The most that it has had resident."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def report(what, figure, unit):
    print(f"{what}: {figure:.{0 if figure >= 50 else 2}f}{unit}", flush=True)
