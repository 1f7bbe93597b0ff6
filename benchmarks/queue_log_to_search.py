"""The client's CPU in `jobledger ingest` of a queue log into real Elasticsearch, beside an earlier commit.

    .venv/bin/python -m benchmarks.queue_log_to_search

The releases take turns. Each is timed on the whole log and on a log of a few jobs, and the difference of the least
times is taken, which leaves out its start.
"""

from collections import defaultdict

from benchmarks import load, releases
from benchmarks.measuring import cpu_of, report
from benchmarks.rig import Rig, elasticsearch

JOBS, FEW, TURNS = 5000, 50, 3
PREFIX = "bench"


def cpu_of_ingest(jobledger, server, log, jobs):
    server.drop_indices(PREFIX)
    seconds = cpu_of(jobledger, "ingest", log)
    server.ask("POST", f"/{PREFIX}-jobs-*/_refresh")
    assert server.count(f"{PREFIX}-jobs-*", query={"term": {"state": "finished"}}) == jobs
    return seconds


def measure(rig, server):
    commands, folder, seconds = releases.both(rig), rig.jobledger().folder, defaultdict(list)
    logs = {jobs: folder / f"{jobs}-jobs.log" for jobs in (FEW, JOBS)}
    for jobs, log in logs.items():
        load.write_queue_log(log, jobs)
    for _ in range(TURNS):
        for name, jobledger in commands.items():
            jobledger.configure(elasticsearch={"url": server.url, "prefix": PREFIX})
            for jobs, log in logs.items():
                seconds[name, jobs].append(cpu_of_ingest(jobledger, server, log, jobs))
    per_job = {name: (min(seconds[name, JOBS]) - min(seconds[name, FEW])) / (JOBS - FEW) for name in commands}
    for name, each in per_job.items():
        report(f"{name}, the client's CPU", each * 1e6, " µs a job")
    report(f"against {releases.EARLIER}", per_job["now"] / per_job[releases.EARLIER], " times")


def main():
    with Rig() as rig:
        measure(rig, rig.own(elasticsearch()))


if __name__ == "__main__":
    main()
