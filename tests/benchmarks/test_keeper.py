"""A benchmark's servers end with it."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers.machine import wait_for

PROJECT = Path(__file__).parents[2]
# It starts a server, which has a child, in a session of their own, and does not stop them.
CARELESS = """
import os, subprocess, sys
try:
    server = subprocess.Popen("sleep 300 & echo $$ $!; wait", shell=True, start_new_session=True, stdout=-1, text=True)
    print(os.getpid(), server.stdout.readline().strip(), flush=True)
    sys.exit(int(sys.stdin.readline()))
finally:
    print("tidied")
"""


@pytest.fixture
def benchmark(tmp_path):
    shutil.copytree(PROJECT / "benchmarks", tmp_path / "benchmarks")
    (tmp_path / "benchmarks/careless.py").write_text(CARELESS)
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.careless", "--an", "option"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(PROJECT)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # The tests may have been started with some of these ignored.
        preexec_fn=lambda: [signal.signal(each, signal.SIG_DFL) for each in (signal.SIGINT, signal.SIGHUP)],
    ) as command:
        command.pids = [int(pid) for pid in command.stdout.readline().split()]
        assert len(running(command.pids)) == 3
        yield command


def running(pids):
    return [pid for pid in pids if Path(f"/proc/{pid}").exists()]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda how: how.name)
def test_after_a_signal_it_tidies_up_and_nothing_is_left(benchmark, how):
    benchmark.send_signal(how)
    assert (benchmark.wait(), running(benchmark.pids), benchmark.stdout.read()) == (130, [], "tidied\n")


@pytest.mark.parametrize(("line", "status"), [("0\n", 0), ("no number\n", 1)])
def test_nothing_is_left_after_its_end_or_an_exception(benchmark, line, status):
    benchmark.communicate(line)
    assert (benchmark.returncode, running(benchmark.pids)) == (status, [])


def test_nothing_is_left_if_the_commands_whole_group_is_killed(benchmark):
    os.killpg(benchmark.pid, signal.SIGKILL)
    assert benchmark.stdout.read() == "tidied\n"
    wait_for(lambda: not running(benchmark.pids), "the server's end")


def test_nothing_is_left_if_the_benchmark_itself_is_killed_as_for_lack_of_memory(benchmark):
    os.kill(benchmark.pids[0], signal.SIGKILL)
    assert (benchmark.wait(), running(benchmark.pids)) == (137, [])
