"""When a reader pauses to let messages gather."""

from prometheus_client import CollectorRegistry

from jobledger_runtime.kafka.publisher import Publisher
from jobledger_runtime.kafka.reader import TopicMetrics, TopicReader
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.kafka.topics import Topics
from jobledger_runtime.service.shutdown import StopRequest
from jobledger_runtime.storage.state_files import StateFile


def test_a_reader_pauses_after_a_small_batch_and_never_before_one(kafka, prefix, tmp_path):
    settings = KafkaSettings(kafka.address, prefix, partitions=1)
    Topics(settings).create_missing()
    publisher, stop, steps = Publisher(settings, settings.events_topic), StopRequest(), []
    stop.sleep = lambda seconds: steps.append(f"pause of {round(seconds / 3600)} h") or stop.set()

    def handle(messages, _expiries):
        steps.extend(message.value() for message in messages)
        if not publisher.published:
            publisher.publish(b"key", b"event")
        return True

    metrics, saved = TopicMetrics(CollectorRegistry()), StateFile(tmp_path / "position")
    reader = TopicReader(settings, settings.events_topic, prefix, lambda _: saved, metrics, stop)
    reader.run(handle, batch_seconds=3600)
    assert steps == [b"event", "pause of 1 h"]
