import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from jobledger_producers.pipeline.buffered_sink import BufferedSink
from jobledger_producers.pipeline.kafka_sink import KafkaSink
from jobledger_producers.source import Backlog
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.kafka.topics import Topics
from jobledger_runtime.storage.disk_queue import DiskQueue, Queued
from jobledger_schemas import decode
from jobledger_schemas.events import Sample, Summary
from tests.servers.machine import free_port, wait_for
from tests.support.captures import DATA
from tests.support.pipeline import messages_in

RELEASED = DATA / "released_node"
SAMPLE = Sample("ap#1.0#100", 200, 0, "node", "slot1", "alice", {"cpu_seconds": 1})


def keys(rows):
    return [key.decode() for _, key, _ in rows]


def test_messages_stay_in_order_until_they_are_removed(tmp_path):
    with closing(DiskQueue(tmp_path / "queue", 1000)) as queue:
        queue.append([Queued(key.encode(), b"value") for key in "abc"])
        first, second = queue.take(1), queue.take(1)
        assert keys(first + second) == ["a", "b"]
        queue.remove_through(first[0][0])
    with closing(DiskQueue(tmp_path / "queue", 1000)) as queue:
        assert (keys(queue.take(10)), queue.messages, queue.bytes) == (["b", "c"], 2, 12)


def test_a_full_queue_drops_its_oldest_plain_messages_and_its_file_stops_growing(tmp_path):
    with closing(DiskQueue(tmp_path / "queue", 100_000)) as queue:
        for batch in range(0, 2000, 100):
            queue.append([Queued(b"%04d" % each, bytes(996), each == 5) for each in range(batch, batch + 100)])
        assert keys(queue.take(1000)) == ["0005", *map(str, range(1901, 2000))]
        assert (queue.messages, queue.dropped) == (100, 1900)
    assert (tmp_path / "queue").stat().st_size < 200_000


def test_a_damaged_queue_begins_again_but_a_newer_releases_is_left_alone(tmp_path, caplog):
    (tmp_path / "queue").write_bytes(b"rubbish" * 1000)
    with closing(DiskQueue(tmp_path / "queue", 1000)) as queue:
        queue.append([Queued(b"a", b"")])
        assert keys(queue.take(10)) == ["a"]
    assert "damaged" in caplog.text
    with closing(sqlite3.connect(tmp_path / "queue")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(JobledgerError, match="format 2"):
        DiskQueue(tmp_path / "queue", 1000)


def test_the_first_releases_queue_opens(tmp_path):
    with closing(DiskQueue(Path(shutil.copy(RELEASED / "queue.v1.sqlite", tmp_path)), 10_000)) as queue:
        queue.append([Queued(b"new", b"")])
        *old, new = queue.take(10)
    assert [decode(value).values["cpu_seconds"] for _, _, value in old] == [12.5, 12.5]
    assert keys([new]) == ["new"]


@pytest.fixture
def topic(kafka, prefix):
    settings = KafkaSettings(kafka.address, prefix, partitions=1)
    Topics(settings).create_missing()
    return settings


def sink_for(settings, queue, backlog):
    return BufferedSink(KafkaSink(settings, settings.samples_topic), queue, backlog)


def test_samples_wait_out_an_outage_and_a_restart_and_drops_are_counted(kafka, topic, tmp_path):
    samples = [replace(SAMPLE, time=time, summary=None if time else Summary(0, 1)) for time in range(3000)]
    queue, backlog = DiskQueue(tmp_path / "queue", 200_000), Backlog()
    sink = sink_for(replace(topic, bootstrap_servers=f"127.0.0.1:{free_port()}"), queue, backlog)
    sink.send(samples)
    wait_for(lambda: sink.poll(0.05) or sink.problem, "the outage to be noticed")
    queue.close()
    dropped = backlog.dropped
    assert (sink.acknowledged, backlog.messages + dropped, 0 < dropped < 1500) == (3000, 3000, True)

    sink = sink_for(topic, DiskQueue(tmp_path / "queue", 200_000), backlog)
    wait_for(lambda: sink.poll(0.05) or not backlog.messages, "the queue to empty")
    sink.close()
    arrived = [decode(message.value()) for message in messages_in(kafka, topic.samples_topic)]
    assert arrived == [samples[0], *samples[dropped + 1 :]]


def test_a_full_disk_costs_nothing_while_kafka_is_there(kafka, topic, tmp_path, caplog):
    queue, backlog = DiskQueue(tmp_path / "queue", 10_000_000), Backlog()
    queue._database.execute("PRAGMA max_page_count = 1")
    sink = sink_for(topic, queue, backlog)
    sink.send([replace(SAMPLE, time=time) for time in range(500)])
    wait_for(lambda: sink.poll(0.05) or len(messages_in(kafka, topic.samples_topic)) == 500, "all samples")
    sink.close()
    assert ("disk is full" in caplog.text, backlog.dropped) == (True, 0)
