"""The agent in this process, with real jobs and its real socket. The test plays starter, hook and startd."""

import json
import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from jobledger_producers.htcondor.node.measure.procfs import stat_of
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_producers.htcondor.node.source import NodeSource
from jobledger_producers.htcondor.node.startd import Slot, StartdAnswer
from jobledger_producers.htcondor.node.starters import Starter
from jobledger_runtime.errors import UnavailableError
from jobledger_schemas import decode
from jobledger_schemas.codec import encode
from tests.servers.machine import wait_for

JOB_ID = "ep1@ap.example.org#1.0#1798174066"
SLOT_AD = {
    "Name": "slot1_1@node.example.org",
    "JobId": "1.0",
    "GlobalJobId": JOB_ID,
    "JobStart": 1798174067,
    "RemoteUser": "alice@example.org",
    "RemoteScheddName": "ep1@ap.example.org",
    "Activity": "Busy",
    "DiskUsage": 1,
}


def this_process_as_starter(_pid, _uid):
    return Starter(stat_of(os.getpid()).process, "slot1_1")


class Node:
    def __init__(self, socket_path, cgroup_root):
        self._socket_path, self.cgroup_root = socket_path, cgroup_root
        self.job = subprocess.Popen(["sleep", "900"])
        self.startd_is_up, self.source, self.samples = True, None, []
        self.slot, self.startd_pid = dict(SLOT_AD), os.getppid()

    def start(self, checkpoint=None, **settings):
        if self.source:
            self.source.close()
        settings = NodeSettings(**{"socket": self._socket_path, "interval_seconds": 1} | settings)
        self.source = NodeSource(settings, self._ask_startd, self.cgroup_root)
        if checkpoint:
            self.source.restore(checkpoint)

    def close(self):
        self.end_job()
        if self.source:
            self.source.close()

    def end_job(self):
        self.job.kill()
        self.job.wait()

    def replace_job(self, *command):
        self.end_job()
        self.job = subprocess.Popen(command)
        wait_for(lambda: stat_of(self.job.pid).name == Path(command[0]).name, "the job to start")

    def send(self, *lines):
        """The answer to each, without the greeting."""
        answers = []
        with socket.socket(socket.AF_UNIX) as agent, agent.makefile() as replies:
            agent.connect(str(self._socket_path))
            for line in lines:
                with suppress(ConnectionError):
                    agent.sendall(line)
                answers.append([reply.strip() for reply in iter(replies.readline, "\n")][1:])
        return answers

    def hello(self, **ad):
        ad = {name: str(value) for name, value in ({"jobpid": self.job.pid} | ad).items()}
        return message(kind="hello", ad=ad)

    def call(self, ad=None, **report):
        return self.send(self.hello(**ad or {}), message(kind="report", **report))

    def wait_for_samples(self, condition):
        def read():
            # Through the codec, which refuses what a consumer would.
            self.samples += [decode(encode(sample)) for sample in self.source.read() or []]
            return self.samples and condition(self.samples)

        wait_for(read, lambda: f"other samples than {self.samples}")
        assert not self.source.stats.failed_jobs
        return self.samples

    def wait_for_startd(self):
        """Until the agent has taken in an answer that was asked for after now."""
        agent, began = self.source._agent, time.monotonic()
        agent._has_questions.set()
        wait_for(lambda: all(each.stall_detector.slot_read_at > began for each in agent.monitors.values()), "an answer")

    def wait_for_final(self):
        return self.wait_for_samples(lambda samples: samples[-1].summary and samples[-1].summary.final)[-1]

    def _ask_startd(self):
        if not self.startd_is_up:
            raise UnavailableError("No startd", "Start it.")
        return StartdAnswer(self.startd_pid, [Slot.of(self.slot)])


def message(**fields):
    return json.dumps({"version": 1} | fields).encode() + b"\n"
