from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=PATH)
@click.option("--db", type=PATH, metavar="FILE", help="The SQLite file. Default: jobledger.db.")
@config_option
def run(paths: tuple[Path, ...], db: Path | None, config: Path | None) -> None:
    """Follow queue logs, job event logs, DAG files or OpenPBS into SQLite, and send the [[webhooks]], in one process.

    With no PATH it follows [eventlog] paths and [openpbs], or else this host's schedd. It goes on where it stopped,
    and opens no port unless [metrics] listen is set.
    """
    from jobledger.one_machine import run_one_machine
    from jobledger.wiring.service import start_service

    settings, stop = start_service(config)
    run_one_machine(paths, settings, db, stop)
