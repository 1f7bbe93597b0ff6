"""The schedd producer's CPU per job, from the queue log to a real Kafka, against the bare fold of that log.

    .venv/bin/python -m benchmarks.queue_log_to_kafka

The producer is started on an empty queue, and is timed from when the log is appended until Kafka has acknowledged it.
"""

import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks import load
from benchmarks.measuring import cpu_seconds, report
from benchmarks.schedd_producer import site, wait_until_sent
from tests.servers.kafka import Kafka

JOBS, TURNS = 10_000, 3


def bare_fold(path):
    """The least that a reader in Python can do: keep each ad's raw values. Returns how many ads were destroyed."""
    ads, destroyed = {}, 0
    with path.open("rb") as lines:
        for line in lines:
            code = line[:3]
            if code == b"103":
                _, key, name, raw = line.split(b" ", 3)
                ads[key][name] = raw
            elif code == b"104":
                _, key, name = line.split()
                ads[key].pop(name, None)
            elif code == b"101":
                ads[line.split()[1]] = {}
            elif code == b"102":
                del ads[line.split()[1]]
                destroyed += 1
    return destroyed


def cpu_of_bare_fold(log):
    began = time.process_time()
    assert bare_fold(log) > JOBS
    return time.process_time() - began


def cpu_of_producer(kafka, whole_log):
    log = whole_log.with_name("job_queue.log")
    header, _, rest = whole_log.read_bytes().partition(b"\n")
    log.write_bytes(header + b"\n")
    with site(kafka, log) as jobledger:
        producer = jobledger.start("produce", "schedd")
        began = cpu_seconds(producer.process.pid)
        with log.open("ab") as file:
            file.write(rest)
        wait_until_sent(producer, 3 * JOBS)
        return cpu_seconds(producer.process.pid) - began


def main():
    with tempfile.TemporaryDirectory() as folder, closing(Kafka()) as kafka:
        load.write_queue_log(log := Path(folder, "whole"), JOBS)
        turns = [(cpu_of_bare_fold(log), cpu_of_producer(kafka, log)) for _ in range(TURNS)]
    bare, ours = (min(seconds) / JOBS * 1e6 for seconds in zip(*turns, strict=True))
    print(f"{JOBS:,} jobs, CPU per job: producer {ours:.0f} µs, bare fold {bare:.0f} µs")
    report("producer against the bare fold", ours / bare, " times")


if __name__ == "__main__":
    main()
