from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option


@click.group()
def hook() -> None:
    """Write a batch system's hook, and print the configuration that turns it on."""


@hook.command()
@click.argument("folder", metavar="DIR", type=PATH)
@click.option(
    "--python",
    type=PATH,
    default="/usr/bin/python3",
    metavar="FILE",
    help="The Python that runs the hook: 3.9 or later, and open to every user. Default: /usr/bin/python3.",
)
@config_option
def htcondor(folder: Path, python: Path, config: Path | None) -> None:
    """Write the starter's update hook into DIR.

    Run it on a worker node: it reads HTCondor's configuration, so that the site's own hooks go on working. Run it
    again after changing [node] socket or any setting of scripts.
    """
    import logging

    from jobledger.settings.sections import load_settings
    from jobledger_producers.htcondor.node.hook.installation import install
    from jobledger_producers.htcondor.node.hook.keywords import SiteHooks, read_site_hooks
    from jobledger_producers.htcondor.node.settings import NodeSettings
    from jobledger_runtime.service.logs import start_logging

    start_logging(service=False)
    settings, site = load_settings(config).node or NodeSettings(), read_site_hooks()
    click.echo(install(folder.absolute(), python.absolute(), settings, site or SiteHooks(None, None, {})), nl=False)
    if site is None:
        logging.getLogger(__name__).warning(
            "This host has no HTCondor configuration, so this is for a node with no hooks of its own. It would turn "
            "any such hooks off: run this on that node instead."
        )


@hook.command()
@click.argument("folder", metavar="DIR", type=PATH)
@click.option(
    "--group",
    default="jobledger",
    metavar="NAME",
    help="The group of the account that runs the producer, which reads and cleans the spool. Default: jobledger.",
)
@config_option
def openpbs(folder: Path, group: str, config: Path | None) -> None:
    """Write the server's jobobit hook into DIR.

    Run it again, and import the hook again, after changing [openpbs] spool or spool_megabytes.
    """
    from jobledger.settings.sections import load_settings
    from jobledger_producers.openpbs.hook.installation import install
    from jobledger_producers.openpbs.settings import OpenPbsSettings

    click.echo(install(folder.absolute(), load_settings(config).openpbs or OpenPbsSettings(), group), nl=False)
