"""`jobledger produce NAME` follows one kind of source into Kafka."""

import logging
from contextlib import ExitStack, closing
from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option
from jobledger.settings.sections import Settings
from jobledger.wiring.service import default_listen, start_service
from jobledger_producers.catalog import SOURCE_KINDS
from jobledger_producers.kind import SourceKind
from jobledger_producers.pipeline.buffered_sink import BufferedSink
from jobledger_producers.pipeline.follow import CheckpointedSource, follow
from jobledger_producers.pipeline.kafka_sink import KafkaSink
from jobledger_runtime.service.metrics import serve_metrics
from jobledger_runtime.service.shutdown import StopRequest
from jobledger_runtime.storage.disk_queue import DiskQueue
from jobledger_runtime.storage.state_files import StateFile

_log = logging.getLogger(__name__)


def _command_of(kind: SourceKind) -> click.Command:
    paths_argument = click.Argument(["paths"], metavar="[PATH]...", nargs=-1, type=PATH)

    @click.command(
        kind.name,
        help=kind.produce_help,
        epilog=f"By default its metrics are at {default_listen(kind.metrics_port)}.",
        params=[paths_argument] if kind.produce_takes_paths else [],
    )
    @config_option
    def command(config: Path | None, paths: tuple[Path, ...] = ()) -> None:
        settings, stop = start_service(config)
        if kind.sends_samples:
            _produce_samples(kind, settings, stop)
        else:
            _produce_events(kind, paths, settings, stop)

    return command


@click.group(commands=[_command_of(kind) for kind in SOURCE_KINDS])
def produce() -> None:
    """Follow a source and send its events to Kafka.

    Each producer needs [kafka]. It keeps its checkpoint in state_dir, so keep that folder.
    """


def _produce_events(kind: SourceKind, paths: tuple[Path, ...], settings: Settings, stop: StopRequest) -> None:
    kafka = settings.required_kafka()
    sources = kind.open_to_produce(paths, settings.source_context())
    sink = KafkaSink(kafka, kafka.events_topic)
    checkpointed = [
        CheckpointedSource(source, _checkpoint_file(name, settings), settings.heartbeat_seconds)
        for name, source in sources.items()
    ]
    registry = serve_metrics(settings.metrics, default_listen(kind.metrics_port))
    _log.info("Following %s into %s", ", ".join(map(str, sources.values())), sink)
    with ExitStack() as cleanup:
        for source in sources.values():
            cleanup.callback(source.close)
        follow(checkpointed, sink, registry, stop)


def _produce_samples(kind: SourceKind, settings: Settings, stop: StopRequest) -> None:
    """Sends samples through a queue on disk, because they cannot be read again after an outage of Kafka."""
    kafka = settings.required_kafka()
    checkpoint_file = _checkpoint_file(kind.name, settings)
    topic = KafkaSink(kafka, kafka.samples_topic)
    with closing(kind.start_sampling(settings.source_context())) as source:
        queue = DiskQueue(settings.state_folder() / f"{kind.name}.queue", source.queue_bytes)
        checkpointed = CheckpointedSource(source, checkpoint_file, heartbeat_seconds=0)
        registry = serve_metrics(settings.metrics, default_listen(kind.metrics_port))
        registry.register(source.metrics)
        _log.info("Following %s into %s", source, topic)
        sink = BufferedSink(topic, queue, source.backlog)
        follow([checkpointed], sink, registry, stop)
    # Whatever was sampled while the loop was stopping.
    sink.send(source.read() or [])
    checkpointed.take_checkpoint(sink, now=True)
    checkpointed.save_if_acknowledged(sink, now=True)
    sink.close()


def _checkpoint_file(name: str, settings: Settings) -> StateFile:
    return StateFile(settings.state_folder() / f"{name}.checkpoint")
