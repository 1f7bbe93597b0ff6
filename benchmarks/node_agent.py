"""What the agent costs on a real startd with 256 running jobs, at its own and HTCondor's default timers.

    .venv/bin/python -m benchmarks.node_agent [--bindings]

It measures for five minutes, in which each job is sampled five times. The jobs have no cgroups, so they are read
through /proc: three processes each. With --bindings, the agent finds no condor_status on its PATH.
"""

import os
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

from tests.servers.condor import Pool
from tests.servers.kafka import Kafka
from tests.servers.machine import wait_for
from tests.support.command import Jobledger
from tests.support.worker_node import node_settings, start_agent

JOBS = 256
SECONDS = 300


def cpu_seconds(process):
    """With the programs that it has run."""
    return sum(process.cpu_times()[:4])


def main():
    with ExitStack() as stack:
        kafka = stack.enter_context(closing(Kafka()))
        jobledger = stack.enter_context(closing(Jobledger(Path(stack.enter_context(tempfile.TemporaryDirectory())))))

        def prepare(pool):
            jobledger.configure(kafka={"bootstrap_servers": kafka.address}, node=node_settings(pool))
            pool.add_configuration(f"NUM_CPUS = {JOBS}\nMEMORY = {JOBS * 128}\nUPDATE_INTERVAL = 300\n")

        pool = stack.enter_context(closing(Pool(prepare)))
        jobledger("setup")
        agent = start_agent(jobledger, pool, **({"PATH": os.defpath} if "--bindings" in sys.argv else {}))
        stack.callback(agent.kill)
        process = psutil.Process(agent.process.pid)
        at_start = cpu_seconds(process)
        pool.write("job.sh", "#!/bin/sh\nsleep 3000 | cat\n")
        pool.submit("alice", "many", f"should_transfer_files = NO\nexecutable = job.sh\nqueue {JOBS}")
        wait_for(lambda: time.sleep(5) or agent.metric("jobledger_node_jobs") == JOBS, "all jobs", 900)
        queries = agent.metric("jobledger_node_startd_queries_total")
        print(f"taking up {JOBS} jobs: {cpu_seconds(process) - at_start:.1f} s of CPU, {queries:.0f} startd queries")

        counters = ("jobledger_node_samples_total", "jobledger_node_startd_queries_total")
        counted, before = [agent.metric(name) for name in counters], cpu_seconds(process)
        time.sleep(SECONDS)
        used = cpu_seconds(process) - before
        samples, asked = (agent.metric(name) - earlier for name, earlier in zip(counters, counted, strict=True))
        peak = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        print(f"{SECONDS} s with {len(psutil.pids())} processes in all: {samples:.0f} samples, {asked:.0f} queries")
        print(f"CPU: {used / SECONDS:.2%} of a core. Peak resident memory: {peak * 1024 / 1e6:.0f} MB")
        print(f"still waiting for Kafka: {agent.metric('jobledger_node_queued_samples'):.0f}")


if __name__ == "__main__":
    main()
