"""The hook on Python 3.9, with ads that real starters wrote."""

import os
import signal
import socket
import subprocess
import threading
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from jobledger_producers.htcondor.node import protocol
from jobledger_producers.htcondor.node.runs.scripts import read_result
from jobledger_producers.htcondor.node.settings import NodeSettings
from tests.servers.machine import old_python, wait_for
from tests.support.hooks import Listener, call_hook, job_ad, write_hook
from tests.support.worker_node import write_program

pytestmark = pytest.mark.slow


class Slot:
    def __init__(self, folder, socket_path):
        self.folder = folder
        self.scratch = folder / "scratch"
        self.scratch.mkdir()
        self.settings = NodeSettings(socket=socket_path)
        self.agent = Listener(socket_path, [protocol.instructions(run_scripts=True), protocol.final_reply({})])

    def call(self, ad=None, *arguments, chained=None, settings=None, **options):
        hook = write_hook(self.folder, replace(self.settings, **settings or {}), chained)
        done = call_hook(hook, ad or self.ad(), self.scratch, *arguments, **options)
        assert done.returncode == 0
        return done

    def ad(self, **changes):
        return job_ad(Iwd=f'"{self.scratch}"', **changes)

    def script(self, name, body):
        return write_program(self.folder / name, f"#!/bin/sh\n{body}\n")

    def results(self):
        return {name: read_result(result) for name, result in self.agent.messages[-1].scripts.items()}


@pytest.fixture
def slot(tmp_path, socket_path):
    slot = Slot(tmp_path, socket_path)
    yield slot
    slot.agent.close()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_these_tests_use_the_python_of_el9():
    assert subprocess.check_output([old_python("3.9"), "-V"], text=True).startswith("Python 3.9.")


@pytest.mark.parametrize(("name", "pid"), [("23.9.6-update-running.ad", 10754), ("25.14.1-update-running.ad", 17272)])
def test_it_tells_of_the_job_but_not_of_its_environment_or_arguments(slot, name, pid):
    slot.call(job_ad(name, Args='"CANARYARGUMENT"', Odd='"\udcff\u2028"'))
    hello, _ = slot.agent.messages
    assert (hello.ad.keys(), hello.value("jobpid")) == ({"jobpid", "diskusage"}, pid)
    assert b"CANARY" not in b"".join(slot.agent.lines)
    assert not list(slot.scratch.iterdir())


@pytest.mark.parametrize("ad", [job_ad("23.9.6-rerun-update-before-start.ad"), "\0rubbish"])
def test_it_says_nothing_before_the_job_has_started(slot, ad):
    slot.call(ad)
    assert not slot.agent.lines


@pytest.mark.parametrize("answers", [[], [b"\xff\n\n"], [b"welcome\n\n"], [protocol.refusal("too_often")]])
def test_it_exits_quietly_whatever_the_agent_says(slot, answers):
    slot.agent.answers = answers
    assert slot.call().stdout == b""


def test_it_ignores_what_a_newer_agent_adds(slot):
    slot.agent.answers[0] = b"jobledger 1\nwelcome\nsomething new\n\n"
    slot.call()
    assert len(slot.agent.messages) == 2


def test_its_own_time_limit_ends_it_wherever_it_is_stuck(slot):
    hook = write_hook(slot.folder, slot.settings)
    hook.write_text(hook.read_text().replace("OWN_SECONDS = 20", "OWN_SECONDS = 1"))
    with subprocess.Popen([hook], stdin=subprocess.PIPE) as waiting_for_its_ad:
        assert waiting_for_its_ad.wait(120) == -signal.SIGALRM


def test_an_agent_that_takes_no_more_calls_is_given_up_before_that_limit(slot):
    path = slot.settings.socket_path.with_name("full")
    hook = write_hook(slot.folder, replace(slot.settings, socket=path))
    hook.write_text(hook.read_text().replace("WAIT_SECONDS = 5", "WAIT_SECONDS = 1"))
    with socket.socket(socket.AF_UNIX) as agent, socket.socket(socket.AF_UNIX) as earlier:
        agent.bind(str(path))
        agent.listen(0)
        earlier.connect(str(path))
        done = call_hook(hook, slot.ad(), slot.scratch)
    assert (done.returncode, done.stderr) == (0, b"jobledger's hook gave up: BlockingIOError\n")


def test_a_script_gets_the_ad_the_pid_and_the_scratch_folder_but_nothing_of_the_starters(slot):
    body = 'echo "pid $1"; echo "lines $(wc -l)"; pwd > ../where; env > ../env; ls -l /proc/$$/fd > ../descriptors'
    ad = slot.ad(Large=f'"{"x" * 300_000}"')
    with socket.socket(socket.AF_UNIX) as starters:
        slot.call(ad, settings={"scripts": (slot.script("probe.sh", body),)}, pass_fds=[starters.fileno()])
    assert slot.results() == {"probe": ({"pid": 10754, "lines": ad.count("\n")}, None)}
    assert Path((slot.folder / "where").read_text().strip()) == slot.scratch
    assert "JOB_PID=10754" in (slot.folder / "env").read_text()
    assert "CANARY" not in (slot.folder / "env").read_text()
    assert "socket:" not in (slot.folder / "descriptors").read_text()


def test_a_bad_script_costs_only_its_own_values(slot):
    bodies = {
        "good": r"printf '\357\273\277a 1\r\n'",
        "fails": "echo b 1; exit 3",
        "crashes": "echo c 1; kill -SEGV $$",
        "floods": "yes d 1",
        "rubbish": r"printf 'e 1\n\377\000\n'",
    }
    scripts = [slot.script(name, body) for name, body in bodies.items()]
    os.mkfifo(slot.scratch / "own.sh", 0o755)
    settings = {"scripts": (*scripts, slot.folder / "missing"), "user_scripts": True}
    slot.call(slot.ad(MetricsScript='"own.sh"'), settings=settings)
    results = slot.results()
    assert {name: values for name, (values, _) in results.items() if values} == {"good": {"a": 1}, "rubbish": {"e": 1}}
    assert results.pop("good")[1] is None
    for name, words in {
        "fails": "code 3",
        "crashes": "signal 11",
        "floods": "more than 8192 bytes",
        "rubbish": "line 2",
        "missing": "not found",
        "MetricsScript": "could not be run",
    }.items():
        assert words in results[name][1]


def test_a_script_that_hangs_is_killed_with_its_children(slot):
    hangs = slot.script("hangs", "trap '' ALRM TERM; echo a 1; sleep 900 & echo $$ $! > ../pids; wait")
    slot.call(settings={"scripts": (hangs,), "script_timeout_seconds": 2})
    assert slot.results() == {"hangs": ({}, "it ran past its time limit")}
    wait_for(lambda: all(has_ended(int(pid)) for pid in (slot.folder / "pids").read_text().split()), "both to go")


def test_a_script_need_not_wait_for_what_it_left_behind(slot):
    slot.call(settings={"scripts": (slot.script("leaves", "sleep 900 & echo child $!"),)})
    ((values, problem),) = slot.results().values()
    assert problem is None
    wait_for(lambda: has_ended(int(values["child"])), "its child to go")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ('"tools/my own.sh"', ({"own": 1}, None)),
        ("own", ({}, "MetricsScript is not a file's name in double quotes")),
    ],
)
def test_a_users_script(slot, value, expected):
    slot.script("scratch/my own.sh", "echo own 1")
    slot.call(slot.ad(metricsscript=value), settings={"user_scripts": True})
    assert slot.results() == {"MetricsScript": expected}


def test_by_default_a_users_script_is_not_run_and_the_record_says_why(slot):
    slot.script("scratch/own.sh", "touch ../ran; echo own 1")
    slot.call(slot.ad(metricsscript='"own.sh"'))
    why = "this node does not run users' scripts; its admin can set [node] user_scripts"
    assert (slot.results(), (slot.folder / "ran").exists()) == ({"MetricsScript": ({}, why)}, False)


def test_scripts_wait_until_the_agent_says_so(slot):
    slot.agent.answers[0] = protocol.instructions(run_scripts=False)
    slot.call(settings={"scripts": (slot.script("probe", "touch ran"),)})
    assert slot.results() == {}
    assert not (slot.scratch / "ran").exists()


def test_the_watched_file_is_looked_at_and_never_opened(slot):
    (slot.scratch / "out.log").write_text("12345")
    os.mkfifo(slot.scratch / "pipe")
    (slot.scratch / "loop").symlink_to("loop")
    for name in ("out.log", "pipe", "loop", "none"):
        slot.call(slot.ad(MetricsWatchFile=f'"{name}"'))
    assert [report.watched.size for report in slot.agent.messages[1::2]] == [5, 0, None, None]


@pytest.mark.parametrize("agent_is_there", [True, False])
def test_the_sites_hook_gets_what_the_starter_gave(slot, agent_is_there):
    old = slot.script("old", f'cat > {slot.folder}/ad; echo "$1 $CONDOR_PRIVATE_INHERIT"')
    settings = {} if agent_is_there else {"socket": slot.settings.socket_path.with_name("none")}
    for ad in (slot.ad(Large=f'"{"x" * 300_000}"'), job_ad("23.9.6-rerun-update-before-start.ad")):
        assert slot.call(ad, "word", chained=old, settings=settings).stdout == b"word CANARYKEY\n"
        assert (slot.folder / "ad").read_text() == ad
    assert len(slot.agent.messages) == 2 * agent_is_there


def test_a_broken_hook_of_the_site_does_not_stop_ours(slot):
    slot.call(chained=slot.folder / "missing")
    assert len(slot.agent.messages) == 2


def test_it_chirps_only_plain_values_under_its_own_names(slot):
    slot.agent.answers[1] = protocol.final_reply({"ChirpJobledgerA": "1.5", "Other": "1", "ChirpJobledgerB": "true"})
    heard = []

    def answer(starter):
        connection, _ = starter.accept()
        with connection, connection.makefile() as lines:
            for line in lines:
                heard.append(line.strip())
                connection.sendall(b"0\n")

    with socket.create_server(("127.0.0.1", 0)) as starter:
        (slot.scratch / ".chirp.config").write_text(f"127.0.0.1 {starter.getsockname()[1]} abc\n")
        threading.Thread(target=answer, args=(starter,), daemon=True).start()
        slot.call()
    assert heard == ["cookie abc", *(f"set_job_attr_delayed ChirpJobledger{each}" for each in ("A 1.5", "B true"))]


@pytest.mark.parametrize("swap", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("/dev/zero")])
def test_a_job_that_swaps_the_chirp_file_cannot_hold_the_hook(slot, swap):
    slot.agent.answers[1] = protocol.final_reply({"ChirpJobledgerA": "1"})
    swap(slot.scratch / ".chirp.config")
    assert slot.call().stderr == b"jobledger's hook gave up: ValueError\n"
