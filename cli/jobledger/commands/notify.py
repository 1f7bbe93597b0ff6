from pathlib import Path

import click

from jobledger.commands.options import config_option


@click.command()
@config_option
def notify(config: Path | None) -> None:
    """Tell each of the [[webhooks]] what the events in Kafka say.

    Notices wait in state_dir until they are delivered, so keep that folder.
    """
    import logging
    from functools import partial

    from jobledger.settings import load_settings
    from jobledger.stores import outbox_path
    from jobledger_consumers.notify.dispatcher import Dispatcher
    from jobledger_consumers.notify.from_kafka import Listener
    from jobledger_runtime.kafka.reader import TopicMetrics
    from jobledger_runtime.logs import start_logging
    from jobledger_runtime.metrics import serve_metrics
    from jobledger_runtime.shutdown import run_together, stop_on_signals
    from jobledger_runtime.state_files import claim

    start_logging(service=True)
    stop = stop_on_signals()
    settings = load_settings(config)
    kafka, endpoints = settings.required_kafka(), settings.required_webhooks()
    # Two would share the topic, and each endpoint would hear only of its own notifier's part.
    claim(settings.state_folder() / "notify.lock", "notifier")
    registry = serve_metrics(settings.metrics, "127.0.0.1:9715")
    dispatcher, metrics = (
        Dispatcher(outbox_path(settings, None), endpoints, settings.site_policy(), registry),
        TopicMetrics(registry),
    )
    topics = [kafka.events_topic, *([kafka.samples_topic] if any(each.metrics for each in endpoints) else [])]
    listeners = [Listener(kafka, topic, dispatcher, metrics, stop) for topic in topics]
    names = ", ".join(each.name for each in endpoints)
    logging.getLogger(__name__).info("Following %s for %s", " and ".join(topics), names)
    run_together([*(listener.run for listener in listeners), partial(dispatcher.run, stop)], stop)
