"""How long after a job's program exits its finished record can be found, on a real pool, Kafka and Elasticsearch.

    .venv/bin/python -m benchmarks.end_to_end_delay

Jobs run one at a time, so the schedd is quiet and flushes its log as late as it may.
"""

import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from tests.servers import condor, search
from tests.servers.kafka import Kafka
from tests.servers.machine import wait_for
from tests.support.command import Jobledger
from tests.support.pipeline import configure_pipeline

JOBS = 20


def one_job(pool, server, number):
    """Seconds from its exit until its end is in the queue log, and until its record is searchable."""
    description = f"should_transfer_files = NO\nexecutable = stamp.sh\narguments = exit{number}\nqueue"
    job = pool.submit("alice", "timed", description)
    wait_for(lambda: f"\n102 {job}\n".encode() in pool.queue_log.read_bytes(), "the log")
    readable = time.time()
    query = {"bool": {"filter": [{"term": {"job_id": job}}, {"term": {"outcome": "succeeded"}}]}}
    wait_for(lambda: server.documents("jobledger-jobs-*", query=query), "the record")
    searchable, exited = time.time(), float((pool.work / f"exit{number}").read_text())
    return readable - exited, searchable - exited


def main():
    with ExitStack() as stack:
        starters = (condor.Pool, Kafka, lambda: search.elasticsearch("8.19.20"))
        pool, kafka, server = (stack.enter_context(closing(start())) for start in starters)
        jobledger = stack.enter_context(closing(Jobledger(Path(stack.enter_context(tempfile.TemporaryDirectory())))))
        configure_pipeline(jobledger, "jobledger", kafka, server, pool.queue_log)
        jobledger("setup")
        jobledger.start("produce", "schedd")
        jobledger.start("consume")
        pool.write("stamp.sh", '#!/bin/sh\nsleep 1\ndate +%s.%N > "$1"\n')
        timings = [one_job(pool, server, number) for number in range(JOBS)]
    for name, seconds in (
        ("exit to readable in the log", [readable for readable, _ in timings]),
        ("readable to searchable", [searchable - readable for readable, searchable in timings]),
        ("exit to searchable", [searchable for _, searchable in timings]),
    ):
        print(f"{name}: median {statistics.median(seconds):.1f} s, most {max(seconds):.1f} s")


if __name__ == "__main__":
    main()
