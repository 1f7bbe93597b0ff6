"""The schedd producer's memory with 100,000 queued jobs, 20,000 of them running, and the time that a restart takes.

    .venv/bin/python -m benchmarks.large_queue [CLUSTERS]...

Memory is the peak of the first start or of the restart, each with a checkpoint saved. A restart is over when a change
that was appended to the log meanwhile is in Kafka.
"""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks import load
from benchmarks.measuring import cpu_seconds, peak_megabytes, report
from benchmarks.schedd_producer import site, wait_until_sent
from tests.servers.kafka import Kafka

QUEUED, RUNNING = 100_000, 20_000
CLUSTER_COUNTS = (100, QUEUED)


def peak_until_stopped(producer):
    """It saves its checkpoint as it stops."""
    producer.process.terminate()
    peak = 0
    while producer.process.poll() is None:
        try:
            peak = peak_megabytes(producer.process.pid)
        except KeyError:
            # It is exiting.
            break
        time.sleep(0.02)
    producer.stop()
    return peak


def measure(kafka, log, clusters):
    load.write_standing_queue(log, QUEUED, RUNNING, clusters)
    with site(kafka, log) as jobledger:
        producer = jobledger.start("produce", "schedd", JOBLEDGER_HEARTBEAT_SECONDS="0")
        wait_until_sent(producer, QUEUED + RUNNING)
        first_cpu, first_peak = cpu_seconds(producer.process.pid), peak_until_stopped(producer)
        with log.open("a") as file:
            file.write('105 \n103 1.0 JobBatchName "renamed"\n106 \n')
        began = time.monotonic()
        producer = jobledger.start("produce", "schedd", JOBLEDGER_HEARTBEAT_SECONDS="0")
        wait_until_sent(producer, 1)
        seconds, cpu = time.monotonic() - began, cpu_seconds(producer.process.pid)
        assert producer.metric("jobledger_producer_events_sent_total") == 1
        peak = peak_until_stopped(producer)
    print(f"{clusters:,} clusters: first start {first_cpu:.1f} CPU s, {first_peak:.0f} MB; ", end="")
    print(f"restart {cpu:.1f} CPU s, {peak:.0f} MB")
    report("  memory", max(first_peak, peak), " MB")
    report("  restart", seconds, " s")


def main(cluster_counts=CLUSTER_COUNTS):
    with tempfile.TemporaryDirectory() as folder, closing(Kafka()) as kafka:
        for clusters in cluster_counts:
            measure(kafka, Path(folder, "job_queue.log"), clusters)


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or CLUSTER_COUNTS)
