from pathlib import Path

import click

from jobledger.commands.options import config_option


@click.group()
def produce() -> None:
    """Follow a source and send its events to Kafka."""


@produce.command()
@config_option
def schedd(config: Path | None) -> None:
    """Follow a schedd's job_queue.log.

    Run it as the account that owns the log. It only reads, and goes on where it stopped.
    """
    import logging

    from jobledger.settings import load_settings
    from jobledger.sources import configured_schedd
    from jobledger_producers.kafka_sink import KafkaSink
    from jobledger_producers.pump import Feed, follow
    from jobledger_runtime.logs import start_logging
    from jobledger_runtime.metrics import serve_metrics
    from jobledger_runtime.shutdown import stop_on_signals
    from jobledger_runtime.state_files import StateFile

    start_logging(service=True)
    stop = stop_on_signals()
    settings = load_settings(config)
    kafka = settings.required_kafka()
    source = configured_schedd(settings)
    sink = KafkaSink(kafka)
    feed = Feed(source, StateFile(settings.state_folder() / "schedd.checkpoint"), settings.heartbeat_seconds)
    registry = serve_metrics(settings.metrics, "127.0.0.1:9711")
    logging.getLogger(__name__).info("Following %s into %s", source, sink)
    follow([feed], sink, registry, stop)
