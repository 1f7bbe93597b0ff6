"""What a job costs Kafka's disk and the search server's CPU at a steady rate, beside an earlier commit.

    .venv/bin/python -m benchmarks.steady_load [--rate 12] [--producers 30] [--jobs 60] [--warm-up 6000]

Each release reads the same generated queue logs, and its own Kafka clients send the events to its own `consume`. Events
of one second of a log are sent together, and so a job's submission, start and end are written apart. The releases take
turns of a few seconds, on one broker and one Elasticsearch, which an `ingest` has warmed up. The server's CPU leaves
out its compiler's threads. Other load hides a difference, because a consumer that is held up makes larger batches.
"""

import argparse
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from benchmarks import load, releases
from benchmarks.measuring import cpu_seconds, family, report
from benchmarks.rig import Rig, confirm, elasticsearch
from tests.servers.kafka import Kafka

TURN_JOBS = 120
JOBS_PER_HOUR = 200
# For the last refresh of a turn.
SETTLING_SECONDS = 1.5


class Release:
    def __init__(self, rig, name, jobledger, servers, logs):
        self.name, (self._kafka, self._server) = name, servers
        jobledger.configure(
            kafka={"bootstrap_servers": self._kafka.address, "prefix": name},
            elasticsearch={"url": self._server.url, "prefix": name},
        )
        jobledger("setup")
        self._consumer = jobledger.start("consume")
        command = [sys.executable, Path(__file__).with_name("steady_load_schedds.py"), self._kafka.address, name, *logs]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._schedds = rig.enter_context(subprocess.Popen(command, env=jobledger.environment, **pipes))
        self.send(0, 0)

    def send(self, share, seconds):
        """Takes that long to send the events up to that share of all, and waits until they are searchable."""
        print(share, seconds, file=self._schedds.stdin, flush=True)
        sent = int(self._schedds.stdout.readline())
        self._consumer.wait_for_metric("jobledger_store_events_total", lambda stored: stored >= sent)
        time.sleep(SETTLING_SECONDS)

    def topic_bytes(self):
        return sum(file.stat().st_size for file in self._kafka._home.glob(f"data/{self.name}.events-*/*.log"))

    def writes(self):
        """How many documents it has written, and in how many requests."""
        stats = self._server.ask("GET", f"/{self.name}-*/_stats/indexing,bulk")["_all"]["primaries"]
        return stats["indexing"]["index_total"], stats["bulk"]["total_operations"]


def cpu_without_compiler(pids):
    seconds = sum(map(cpu_seconds, pids))
    for thread in (thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir()):
        with suppress(OSError):
            if "CompilerThre" in (thread / "comm").read_text():
                seconds -= int((thread / "schedstat").read_text().split()[0]) / 1e9
    return seconds


def write_logs(folder, producers, jobs):
    # Writes to the index of a past month take further requests.
    start = int(datetime.now(UTC).replace(day=1, hour=0).timestamp())
    for number in range(1, producers + 1):
        lives = load.job_lives(jobs, number, f"ap{number}.example.org", start, JOBS_PER_HOUR)
        (log := folder / f"job_queue.{number}.log").write_bytes(b"".join(piece for piece, _ in lives))
        yield log


def warm_up(jobledger, server, jobs):
    load.write_history(history := jobledger.folder / "history", jobs)
    jobledger.configure(elasticsearch={"url": server.url, "prefix": "warm"})
    jobledger("ingest", history)
    server.drop_indices("warm")


def measure(rig, servers, size):
    server, jobs = servers[1], size.producers * size.jobs
    warm_up(scratch := rig.jobledger(), server, size.warm_up)
    logs = list(write_logs(scratch.folder, size.producers, size.jobs))
    both = [Release(rig, name, jobledger, servers, logs) for name, jobledger in releases.both(rig).items()]
    pids, cpu, turns = list(family(server._server.pid)), Counter(), max(jobs // TURN_JOBS, 1)
    for turn in range(1, turns + 1):
        for release in both if turn % 2 else reversed(both):
            before = cpu_without_compiler(pids)
            release.send(turn / turns, jobs / turns / size.rate)
            cpu[release.name] += cpu_without_compiler(pids) - before
    for release in both:
        server.ask("POST", f"/{release.name}-jobs-*/_refresh")
        finished = server.count(f"{release.name}-jobs-*", query={"term": {"state": "finished"}})
        documents, requests = release.writes()
        confirm(
            f"{release.name}, {finished:,} jobs, each: {release.topic_bytes() / jobs:,.0f} bytes in Kafka, "
            f"{documents / jobs:.2f} documents written in {requests / jobs:.2f} requests, "
            f"{cpu[release.name] / jobs * 1000:.1f} ms of the search server's CPU",
            finished == jobs,
        )
    earlier, now = both
    report(f"Kafka's disk against {earlier.name}", 100 * now.topic_bytes() / earlier.topic_bytes(), "%")
    report(f"the search server's CPU against {earlier.name}", 100 * cpu[now.name] / cpu[earlier.name], "%")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rate", type=float, default=12, help="jobs a second, of all producers together")
    parser.add_argument("--producers", type=int, default=30)
    parser.add_argument("--jobs", type=int, default=60, help="of each producer")
    parser.add_argument("--warm-up", type=int, default=6000, help="jobs that are ingested first")
    size = parser.parse_args()
    with Rig() as rig:
        measure(rig, rig.servers(Kafka, elasticsearch), size)


if __name__ == "__main__":
    main()
