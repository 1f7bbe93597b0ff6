from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option
from jobledger.doctor.roles import Role


@click.command()
@click.argument("parts", metavar="[PART]...", nargs=-1, type=click.Choice([str(part) for part in Role]))
@click.option("--db", type=PATH, metavar="FILE", help="The SQLite file that `run` or `consume` is given.")
@click.option(
    "--timeout",
    type=click.IntRange(1, 3600),
    default=45,
    metavar="SECONDS",
    help="Give up on what has not answered by then. Default: 45.",
)
@config_option
def doctor(parts: tuple[str, ...], db: Path | None, timeout: int, config: Path | None) -> int:
    """Check this host's parts in jobledger, and say what to fix.

    A PART is schedd, eventlog, node, openpbs, consume, notify, run, elasticsearch or kibana. With none, it checks those
    that this host shows signs of. Run it as the service's account, and with its environment.

    It changes nothing. The exit status is 1 if it finds a problem; warnings do not count.
    """
    from jobledger.doctor.checkup import check_up
    from jobledger_runtime.service.logs import start_logging

    start_logging(service=False)
    return 0 if check_up(config, [Role(name) for name in parts], db, timeout) else 1
