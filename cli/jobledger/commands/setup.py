from pathlib import Path

import click

from jobledger.commands.options import config_option


@click.command()
@config_option
def setup(config: Path | None) -> None:
    """Create the configured topics and index templates.

    It is safe to repeat. Run it again after an upgrade, and after changing [attributes] types.
    """
    from contextlib import closing

    from jobledger.settings import load_settings
    from jobledger.stores import open_elasticsearch
    from jobledger_runtime.logs import start_logging

    start_logging(service=False)
    settings = load_settings(config)
    if settings.kafka:
        from jobledger_runtime.kafka.topics import Topics

        for topic, created in Topics(settings.kafka).create_missing().items():
            click.echo(f"Topic {topic}: {'created' if created else 'exists'}")
    if settings.elasticsearch:
        with closing(open_elasticsearch(settings.elasticsearch, settings)) as store:
            for template in store.set_up():
                click.echo(f"Index template {template}: installed")
    if not (settings.kafka or settings.elasticsearch):
        click.echo("Nothing to set up: the settings have no [kafka] or [elasticsearch], and SQLite needs nothing.")
