from pathlib import Path
from typing import TYPE_CHECKING

import click

from jobledger.commands.options import config_option

if TYPE_CHECKING:
    from jobledger.settings import Settings
    from jobledger_consumers.dashboards.settings import KibanaSettings
    from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings


@click.command()
@config_option
def setup(config: Path | None) -> None:
    """Create the configured topics, index templates and dashboards.

    It is safe to repeat. Run it again after an upgrade, and after changing [attributes] types. It replaces the
    dashboards that it installed, so save your own changes to them under another name.
    """
    from contextlib import closing

    from jobledger.settings import load_settings
    from jobledger.stores import open_elasticsearch
    from jobledger_runtime.errors import SettingsError
    from jobledger_runtime.logs import start_logging

    start_logging(service=False)
    settings = load_settings(config)
    if settings.kibana and not settings.elasticsearch:
        raise SettingsError(
            "The settings have [kibana] but no [elasticsearch]",
            "Set [elasticsearch] url: the dashboards read its indices.",
        )
    if settings.kafka:
        from jobledger_runtime.kafka.topics import Topics

        for topic, created in Topics(settings.kafka).create_missing().items():
            click.echo(f"Topic {topic}: {'created' if created else 'exists'}")
    if settings.elasticsearch:
        with closing(open_elasticsearch(settings.elasticsearch, settings)) as store:
            for template in store.set_up():
                click.echo(f"Index template {template}: installed")
        if settings.kibana:
            _install_dashboards(settings.kibana, settings.elasticsearch, settings)
    if not (settings.kafka or settings.elasticsearch):
        click.echo("Nothing to set up: the settings have no [kafka] or [elasticsearch], and SQLite needs nothing.")


def _install_dashboards(kibana: "KibanaSettings", search: "ElasticsearchSettings", settings: "Settings") -> None:
    from jobledger_consumers.dashboards.definitions import DASHBOARDS
    from jobledger_consumers.dashboards.importing import address_of, import_objects
    from jobledger_consumers.dashboards.saved_objects import saved_objects
    from jobledger_consumers.dashboards.site import Site
    from jobledger_producers.htcondor.vocabulary import indexed_types

    types = indexed_types(settings.attributes.types)
    site = Site(search.prefix, types, settings.labels, search.script_series, kibana.space)
    import_objects(saved_objects(site), kibana, search)
    for dashboard in DASHBOARDS:
        address = f"{address_of(kibana)}/app/dashboards#/view/{site.id_of(dashboard.title)}"
        click.echo(f"Dashboard {dashboard.title}: installed at {address}")
