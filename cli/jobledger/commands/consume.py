from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option
from jobledger.doctor.roles import Role, default_listen


@click.command()
@click.option("--db", type=PATH, metavar="FILE", help="Write to this SQLite file, in place of Elasticsearch.")
@config_option
def consume(db: Path | None, config: Path | None) -> None:
    """Fold the events and samples in Kafka into records.

    Start more of these to share the work.
    """
    import logging
    from contextlib import closing

    from jobledger.wiring.service import start_service
    from jobledger.wiring.stores import Use, choose_store, explaining_damage, open_store
    from jobledger_consumers.indexer.consumer import Consumer
    from jobledger_consumers.indexer.metrics import StoreMetrics
    from jobledger_consumers.indexer.store_probe import StoreProbe
    from jobledger_runtime.kafka.reader import TopicMetrics
    from jobledger_runtime.service.metrics import serve_metrics
    from jobledger_runtime.service.shutdown import run_together

    settings, stop = start_service(config)
    kafka = settings.required_kafka()
    file = choose_store(settings, db, Use.SITE)
    with closing(open_store(settings, file, writable=True)) as store, explaining_damage(file):
        registry = serve_metrics(settings.metrics, default_listen(Role.CONSUME))
        metrics = StoreMetrics(registry), TopicMetrics(registry)
        events = Consumer(kafka, kafka.events_topic, store, metrics, stop)
        # Opened for writing, a file would be locked for a moment; opened for reading, a server would warn.
        probe = StoreProbe(lambda: closing(open_store(settings, file, writable=file is None)))
        registry.register(probe)

        def consume_samples() -> None:
            # Apart from the events, so that no trouble with samples holds up a job's record.
            with closing(open_store(settings, file, writable=True)) as own_store:
                Consumer(kafka, kafka.samples_topic, own_store, metrics, stop).run()

        logging.getLogger(__name__).info("Folding %s and %s into %s", kafka.events_topic, kafka.samples_topic, store)
        probe.start(stop)
        stop.note_started()
        run_together([events.run, consume_samples], stop)
