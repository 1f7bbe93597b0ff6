"""`jobledger consume` is the service that folds Kafka's events into the store."""

import logging
from contextlib import closing
from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option
from jobledger.wiring.service import CONSUME_PORT, default_listen, start_service
from jobledger.wiring.stores import Use, choose_store, open_store
from jobledger_consumers.indexer.consumer import Consumer
from jobledger_consumers.indexer.metrics import StoreMetrics
from jobledger_consumers.indexer.store_probe import StoreProbe
from jobledger_runtime.kafka.reader import TopicMetrics
from jobledger_runtime.service.metrics import serve_metrics
from jobledger_runtime.service.shutdown import run_together


@click.command()
@click.option("--db", type=PATH, metavar="FILE", help="Write to this SQLite file, in place of Elasticsearch.")
@config_option
def consume(db: Path | None, config: Path | None) -> None:
    """Fold the events and samples in Kafka into records.

    This service runs until it is stopped. It commits an offset only once the store has the events before it, so it can
    be killed at any time. A message that it cannot use goes to the dead-letter topic. Start more consumers with the
    same settings to share the work.
    """
    settings, stop = start_service(config)
    kafka = settings.required_kafka()
    file = choose_store(settings, db, Use.SITE)
    with closing(open_store(settings, file, writable=True)) as store:
        registry = serve_metrics(settings.metrics, default_listen(CONSUME_PORT))
        store_metrics = StoreMetrics(registry)
        topic_metrics = TopicMetrics(registry)
        events = Consumer(kafka, kafka.events_topic, store, store_metrics, topic_metrics, stop)
        # Opened for writing, a file would be locked for a moment; opened for reading, a server would warn.
        probe = StoreProbe(lambda: closing(open_store(settings, file, writable=file is None)))
        registry.register(probe)

        def consume_samples() -> None:
            # It has its own thread and connection, so that no problem with samples holds up a job's record.
            with closing(open_store(settings, file, writable=True)) as own_store:
                Consumer(kafka, kafka.samples_topic, own_store, store_metrics, topic_metrics, stop).run()

        logging.getLogger(__name__).info("Folding %s and %s into %s", kafka.events_topic, kafka.samples_topic, store)
        probe.start(stop)
        stop.note_started()
        run_together([events.run, consume_samples], stop)
