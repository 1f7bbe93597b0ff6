"""The command `notify`, which follows Kafka and sends the webhooks."""

import logging
from functools import partial
from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option
from jobledger.wiring.service import NOTIFY_PORT, default_listen, start_service
from jobledger.wiring.stores import open_for_policy, outbox_path
from jobledger_consumers.notify.dispatcher import Dispatcher
from jobledger_consumers.notify.pricing import ConfirmedPolicy
from jobledger_consumers.notify.topic_intake import TopicIntake
from jobledger_runtime.kafka.reader import TopicMetrics
from jobledger_runtime.service.metrics import serve_metrics
from jobledger_runtime.service.shutdown import run_together
from jobledger_runtime.storage.state_files import claim


@click.command()
@click.option(
    "--db", type=PATH, metavar="FILE", help="Read the policy from this SQLite file, which `consume` is given."
)
@config_option
def notify(db: Path | None, config: Path | None) -> None:
    """Follow the events in Kafka, and send notifications to the [[webhooks]].

    It runs until it is stopped. Notifications wait in an outbox in state_dir until they are delivered, so keep that
    folder.

    Costs and HS23 hours follow the policy in the store, which it reads from [elasticsearch] or --db. While it cannot
    confirm that policy, notifications go on with null for both, and with the groups of the last policy that it knew.
    """
    settings, stop = start_service(config)
    kafka = settings.required_kafka()
    endpoints = settings.required_webhooks()
    # Two would share the topic, and each endpoint would hear only of its own notifier's part.
    claim(settings.state_folder() / "notify.lock", "notifier")
    registry = serve_metrics(settings.metrics, default_listen(NOTIFY_PORT))
    policy = ConfirmedPolicy(partial(open_for_policy, settings, db), settings.site_policy())
    # So that the log says at once if notifications will have no prices.
    policy()
    dispatcher = Dispatcher(outbox_path(settings, None), endpoints, policy, policy.erasures, registry)
    metrics = TopicMetrics(registry, needs_the_past=False)
    topics = [kafka.events_topic]
    if any(each.metrics for each in endpoints):
        topics.append(kafka.samples_topic)
    intakes = [TopicIntake(kafka, topic, dispatcher, metrics, stop) for topic in topics]
    names = ", ".join(each.name for each in endpoints)
    logging.getLogger(__name__).info("Following %s for %s", " and ".join(topics), names)
    stop.note_started()
    run_together([*(intake.run for intake in intakes), partial(dispatcher.run, stop)], stop)
