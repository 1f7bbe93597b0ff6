"""`jobledger consume` catching up, from a real Kafka into a real Elasticsearch; and with ten times the jobs.

    .venv/bin/python -m benchmarks.consumer

The topic is filled first. The CPU is that of the consumer's process, less that of one that finds the topic empty.
"""

import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

from benchmarks import load
from benchmarks.measuring import cpu_seconds, peak_megabytes, report
from tests.servers import search
from tests.servers.kafka import Kafka
from tests.support.command import Jobledger

FEW, MANY = 3000, 30_000


def catch_up(kafka, server, jobs):
    """CPU seconds and peak megabytes."""
    prefix = f"bench-{uuid.uuid4().hex[:8]}"
    with tempfile.TemporaryDirectory() as folder, closing(Jobledger(Path(folder))) as jobledger:
        jobledger.configure(
            kafka={"bootstrap_servers": kafka.address, "prefix": prefix},
            elasticsearch={"url": server.url, "prefix": prefix},
        )
        jobledger("setup")
        if jobs:
            load.write_queue_log(log := Path(folder, "job_queue.log"), jobs)
            jobledger("ingest", log)
        consumer = jobledger.start("consume")
        consumer.wait_for_log("Reading partitions")
        while server.count(f"{prefix}-jobs-*", query={"term": {"state": "finished"}}) < jobs:
            time.sleep(1)
        measured = cpu_seconds(consumer.process.pid), peak_megabytes(consumer.process.pid)
        consumer.stop()
    server.drop_indices(prefix)
    return measured


def main():
    with closing(Kafka()) as kafka, closing(search.elasticsearch("8.19.20")) as server:
        (start, _), (few, less), (many, more) = (catch_up(kafka, server, jobs) for jobs in (0, FEW, MANY))
    print(f"{MANY:,} jobs: {MANY / (many - start):,.0f} whole jobs per CPU second")
    report("CPU per job", (many - start) / MANY * 1e6, " µs")
    report("CPU for ten times the jobs", (many - start) / (few - start), " times")
    print(f"peak memory: {less:.0f} MB for {FEW:,} jobs, {more:.0f} MB for {MANY:,}")


if __name__ == "__main__":
    main()
