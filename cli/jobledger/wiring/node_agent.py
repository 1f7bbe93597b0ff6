"""The node agent, for `produce node` and for `run`."""

import logging
import resource
import sys
from contextlib import closing
from pathlib import Path

from jobledger.settings.sections import Settings
from jobledger.wiring.service import start_service
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_producers.htcondor.node.source import NodeSource
from jobledger_producers.htcondor.node.startd import Startd
from jobledger_producers.pipeline.buffered_sink import BufferedSink
from jobledger_producers.pipeline.follow import CheckpointedSource, follow
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.kafka.publisher import Publisher
from jobledger_runtime.service.health import HEALTH
from jobledger_runtime.service.metrics import serve_metrics
from jobledger_runtime.storage.disk_queue import DiskQueue
from jobledger_runtime.storage.state_files import StateFile

_OPEN_FILES = 16_384


def node_source(settings: Settings) -> NodeSource:
    """A LiveSource that samples from now until it is closed. Its `metrics` can be registered with Prometheus."""
    if sys.platform != "linux":
        raise SettingsError("Jobs can be sampled only on Linux", "Leave [node] out of this host's settings.")
    node = settings.node or NodeSettings()
    # Each job takes a descriptor, and each call of its hook another.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    source = NodeSource(node, Startd(node.startd_address_file).busy_slots)
    HEALTH.watch("sampling jobs", source.metrics.loop_health)
    return source


def produce_samples(config: Path | None, default_listen: str) -> None:
    settings, stop = start_service(config)
    kafka, node = settings.required_kafka(), settings.node or NodeSettings()
    saved = StateFile(settings.state_folder() / "node.checkpoint")
    queue = DiskQueue(settings.state_folder() / "node.queue", node.queue_megabytes * 1_000_000)
    name = f"the topic {kafka.samples_topic} at {kafka.bootstrap_servers}"
    publisher = Publisher(kafka, kafka.samples_topic)
    with closing(node_source(settings)) as source:
        feed = CheckpointedSource(source, saved, heartbeat_seconds=0)
        registry = serve_metrics(settings.metrics, default_listen)
        registry.register(source.metrics)
        logging.getLogger(__name__).info("Following %s, whose hooks call %s, into %s", source, node.socket_path, name)
        sink = BufferedSink(name, publisher, queue, source.metrics.backlog)
        follow([feed], sink, registry, stop)
    # Whatever was sampled while the loop was stopping.
    sink.send(source.read() or [])
    feed.take_checkpoint(sink, now=True)
    feed.save_if_acknowledged(sink, now=True)
    sink.close()
