"""Two consumers in one group against one alone, with real Kafka and Elasticsearch.

    .venv/bin/python -m benchmarks.two_consumers [--jobs 1000]

The two share the topic while a schedd producer fills it. A third then reads it alone, into indices of its own.
"""

import argparse
import time

from benchmarks import load
from benchmarks.rig import Rig, confirm, elasticsearch
from benchmarks.schedd_producer import wait_until_sent
from tests.servers.kafka import Kafka

PARTITIONS = 12


def start_consumers(jobledger, prefix, count):
    """Returns once each has its share of the partitions."""
    consumers = [jobledger.start("consume", JOBLEDGER_ELASTICSEARCH_PREFIX=prefix) for _ in range(count)]

    def have_shared():
        shares = figures(consumers, "jobledger_consumer_partitions")
        return all(shares) and sum(shares) == PARTITIONS

    consumers[-1].wait_until(have_shared, "the partitions")
    return consumers


def figures(consumers, metric):
    # Answers cost them CPU.
    time.sleep(0.25)
    return [int(consumer.metric(metric)) for consumer in consumers]


def wait_until_stored(consumers, events):
    """Returns how many each has stored."""
    consumers[0].wait_until(lambda: sum(figures(consumers, "jobledger_store_events_total")) >= events, "the events")
    return figures(consumers, "jobledger_store_events_total")


def records(jobledger, server, prefix):
    server.ask("POST", f"/{prefix}-*/_refresh")
    exports = (jobledger("export", kind, JOBLEDGER_ELASTICSEARCH_PREFIX=prefix) for kind in ("jobs", "runs"))
    return [sorted(export.stdout.splitlines()) for export in exports]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=1000)
    jobs = parser.parse_args(arguments).jobs
    with Rig() as rig:
        kafka, server = rig.servers(Kafka, elasticsearch)
        jobledger = rig.jobledger()
        load.write_queue_log(log := jobledger.folder / "job_queue.log", jobs)
        jobledger.configure(
            state_dir=jobledger.folder / "state",
            heartbeat_seconds=0,
            kafka={"bootstrap_servers": kafka.address, "partitions": PARTITIONS},
            elasticsearch={"url": server.url},
            schedd={"queue_log": log},
        )
        jobledger("setup", "topics")
        pair = start_consumers(jobledger, "pair", 2)
        wait_until_sent(producer := jobledger.start("produce", "schedd"), jobs)
        events = int(producer.metric("jobledger_producer_events_acknowledged_total"))
        stored, partitions = wait_until_stored(pair, events), figures(pair, "jobledger_consumer_partitions")
        wait_until_stored(start_consumers(jobledger, "alone", 1), events)
        of_two, of_one = (records(jobledger, server, prefix) for prefix in ("pair", "alone"))
    confirm(
        f"two consumers share the work: {partitions[0]} and {partitions[1]} of {PARTITIONS} partitions, "
        f"{stored[0]:,} and {stored[1]:,} of {events:,} events",
        all(stored) and sum(stored) == events,
    )
    differing = sum(len(set(two) ^ set(one)) for two, one in zip(of_two, of_one, strict=True))
    confirm(
        f"the same records as one: {len(of_two[0]):,} of {jobs:,} jobs, {len(of_two[1]):,} runs, {differing} differ",
        of_two == of_one and len(of_two[0]) == jobs,
    )


if __name__ == "__main__":
    main()
