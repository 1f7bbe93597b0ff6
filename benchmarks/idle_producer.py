"""What the schedd producer costs while nothing happens in a small queue, with a real Kafka.

.venv/bin/python -m benchmarks.idle_producer
"""

import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks import load
from benchmarks.measuring import cpu_seconds, peak_megabytes, report
from benchmarks.schedd_producer import site, wait_until_sent
from tests.servers.kafka import Kafka

# Two heartbeats fall into it.
SECONDS = 60
QUEUED = 100


def main():
    with tempfile.TemporaryDirectory() as folder, closing(Kafka()) as kafka:
        load.write_standing_queue(log := Path(folder, "job_queue.log"), QUEUED, running=20, clusters=10)
        with site(kafka, log) as jobledger:
            producer = jobledger.start("produce", "schedd")
            wait_until_sent(producer, QUEUED)
            time.sleep(3)
            began = cpu_seconds(pid := producer.process.pid)
            time.sleep(SECONDS)
            report("CPU", (cpu_seconds(pid) - began) / SECONDS * 100, "% of a core")
            report("memory", peak_megabytes(pid), " MB")


if __name__ == "__main__":
    main()
