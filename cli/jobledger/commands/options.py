"""Options that several commands share."""

import os
from datetime import tzinfo
from math import ceil
from pathlib import Path
from typing import Any

import click

from jobledger_runtime.timezones import parse_time


class _NamedPath(click.Path):
    """Without click's own checks: ours say more, such as which account can read a file."""

    def convert(self, value: str | os.PathLike[str], param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            # As from a shell variable that is not set. To Python it would mean this folder.
            self.fail("it is empty.", param, ctx)
        return Path(value)


PATH = _NamedPath()

config_option = click.option(
    "--config",
    type=PATH,
    metavar="FILE",
    help="The settings file. Default: JOBLEDGER_CONFIG, ~/.config/jobledger/jobledger.toml, then "
    "/etc/jobledger/jobledger.toml.",
)
db_option = click.option(
    "--db",
    type=PATH,
    metavar="FILE",
    help="Use this SQLite file. Default: the servers in the settings, or jobledger.db if there are none.",
)
lookup_db_option = click.option(
    "--db",
    type=PATH,
    metavar="FILE",
    help="Read this SQLite file. Default: jobledger.db if this folder has one, else the servers in the settings.",
)


def period_of(start: str | None, end: str | None, zone: tzinfo) -> tuple[int | None, int | None]:
    """--from and --to, in seconds."""

    def seconds(option: str, text: str | None) -> int | None:
        try:
            return None if text is None else max(ceil(parse_time(text, zone)), 1)
        except ValueError as error:
            raise click.UsageError(f"For {option}, {error}.") from None

    first, last = seconds("--from", start), seconds("--to", end)
    if first and last and first >= last:
        raise click.UsageError("--from must be before --to.")
    return first, last
