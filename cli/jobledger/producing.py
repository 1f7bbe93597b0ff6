"""`jobledger produce`: sources into Kafka."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path

from jobledger.settings.sections import Settings
from jobledger.wiring.service import start_service
from jobledger_producers.pipeline.follow import CheckpointedSource, follow
from jobledger_producers.pipeline.kafka_sink import KafkaSink
from jobledger_producers.source import LiveSource
from jobledger_runtime.service.metrics import serve_metrics
from jobledger_runtime.storage.state_files import StateFile


def produce_from(
    config: Path | None, default_listen: str, open_sources: Callable[[Settings], Mapping[str, LiveSource]]
) -> None:
    """The sources are keyed by the names of their checkpoints."""
    settings, stop = start_service(config)
    kafka = settings.required_kafka()
    sources = open_sources(settings)
    sink = KafkaSink(kafka)
    feeds = [
        CheckpointedSource(
            source, StateFile(settings.state_folder() / f"{name}.checkpoint"), settings.heartbeat_seconds
        )
        for name, source in sources.items()
    ]
    registry = serve_metrics(settings.metrics, default_listen)
    logging.getLogger(__name__).info("Following %s into %s", ", ".join(map(str, sources.values())), sink)
    follow(feeds, sink, registry, stop)
