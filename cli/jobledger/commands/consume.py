from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option


@click.command()
@click.option("--db", type=PATH, metavar="FILE", help="Write to this SQLite file, in place of Elasticsearch.")
@config_option
def consume(db: Path | None, config: Path | None) -> None:
    """Fold the events in Kafka into job and run records.

    Start more of these to share the work.
    """
    import logging
    from contextlib import closing

    from jobledger.settings import load_settings
    from jobledger.stores import open_store
    from jobledger_consumers.indexer.consumer import Consumer
    from jobledger_runtime.logs import start_logging
    from jobledger_runtime.metrics import serve_metrics
    from jobledger_runtime.shutdown import stop_on_signals

    start_logging(service=True)
    stop = stop_on_signals()
    settings = load_settings(config)
    kafka = settings.required_kafka()
    with closing(open_store(settings, db, writable=True)) as store:
        consumer = Consumer(kafka, store, serve_metrics(settings.metrics, "127.0.0.1:9712"), stop)
        logging.getLogger(__name__).info("Folding %s into %s", kafka.events_topic, store)
        consumer.run()
