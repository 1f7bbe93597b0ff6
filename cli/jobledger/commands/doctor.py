from pathlib import Path

import click

from jobledger.commands.options import config_option


@click.command()
@config_option
def doctor(config: Path | None) -> int:
    """Check this host's part in jobledger, and say what to fix.

    It changes nothing. The exit status is 1 if it finds a problem; warnings do not count.
    """
    from jobledger.checkup import check_up
    from jobledger_runtime.logs import start_logging

    start_logging(service=False)
    return 0 if check_up(config) else 1
