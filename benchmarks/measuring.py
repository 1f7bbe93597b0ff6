"""What the benchmarks read of a process, and how they print a figure."""

import os
import resource
import time
from contextlib import suppress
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


def report(what, figure, unit):
    print(f"{what}: {figure:.{0 if figure >= 50 else 2}f}{unit}", flush=True)
