"""The schedds of `steady_load`. It runs under either release, so it uses only what both have.

Its arguments are the broker, the prefix and the logs. Each line of input asks it to send up to a share of all events,
over some seconds. It answers with the number that Kafka has acknowledged.
"""

import sys
import time
from pathlib import Path

from jobledger_runtime.kafka.publisher import Publisher
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_schemas.codec import encode
from jobledger_schemas.events import RunEnded, key_of
from tests.support.folding import events_of


def bursts_of(log):
    """The log's messages, in a list for each second in which some job's state changed."""
    bursts, latest = [], -1
    for event in events_of(Path(log)):
        second = (event.run.end_time if isinstance(event, RunEnded) else event.status.since) or 0
        if second > latest:
            latest = second
            bursts.append([])
        bursts[-1].append((key_of(event).encode(), encode(event)))
    return bursts


def main(broker, prefix, *logs):
    settings = KafkaSettings(broker, prefix)
    publishers = [Publisher(settings, settings.events_topic) for _ in logs]
    # Each schedd's messages are spread evenly over the whole time.
    due = []
    for publisher, bursts in zip(publishers, map(bursts_of, logs), strict=True):
        total, count = sum(map(len, bursts)), 0
        for burst in bursts:
            count += len(burst)
            due.append((count / total, publisher, burst))
    due.sort(key=lambda each: each[0])
    done = 0
    for line in sys.stdin:
        share, seconds = map(float, line.split())
        began = time.monotonic()
        for at, publisher, burst in (each for each in due if done < each[0] <= share):
            time.sleep(max(began + seconds * (at - done) / (share - done) - time.monotonic(), 0))
            for key, value in burst:
                publisher.publish(key, value)
        for publisher in publishers:
            while publisher.acknowledged < publisher.published:
                publisher.poll(0.1)
        done = share
        print(sum(publisher.acknowledged for publisher in publishers), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
