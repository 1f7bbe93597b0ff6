"""Real process trees, compared with what their processes measured themselves."""

import os
import signal
import subprocess
import sys

import pytest

from jobledger_producers.htcondor.node.measure.processes import ProcessTree
from jobledger_producers.htcondor.node.measure.procfs import ProcessTable, is_running, stat_of
from tests.servers.machine import wait_for

PROGRAM = """
import os, sys, time
def burn():
    while time.process_time() < 0.4:
        pass
    print(os.getpid(), time.process_time(), flush=True)
open("/proc/self/comm", "w").write("a) Z 1 (b")
if not os.fork():
    burn()
    os._exit(0)
os.wait()
if not os.fork():
    if not os.fork():
        held = b"x" * 100_000_000
        burn()
        time.sleep(900)
    os._exit(0)
os.wait()
burn()
time.sleep(900)
"""


def test_children_that_ended_and_orphans_count_once_and_for_good():
    job = subprocess.Popen([sys.executable, "-IS", "-c", PROGRAM], stdout=subprocess.PIPE, start_new_session=True)
    table, tree, leader = ProcessTable(), ProcessTree(), stat_of(job.pid).process

    def read():
        table.refresh()
        return tree.read(table.family(leader, ()))

    try:
        read()
        used = {int(pid): float(seconds) for pid, seconds in (job.stdout.readline().split() for _ in range(3))}
        values = read()
        assert values["cpu_seconds"] == pytest.approx(sum(used.values()), rel=0.1)
        assert values["memory_bytes"] == pytest.approx(105e6, rel=0.1)
        assert values["processes"] == 2

        (orphan,) = (stat.process for pid in used if pid != job.pid and (stat := stat_of(pid)))
        os.kill(orphan.pid, signal.SIGKILL)
        wait_for(lambda: not is_running(orphan), "the orphan to go")
        later = read()
        assert later["cpu_seconds"] == pytest.approx(values["cpu_seconds"], rel=0.1)
        assert (later["processes"], later["memory_bytes"] < 20e6) == (1, True)
    finally:
        os.killpg(job.pid, signal.SIGKILL)
        job.communicate()
    assert "processes" not in read()
