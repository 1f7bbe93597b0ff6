"""Options that several commands share."""

import os
import time
from collections.abc import Callable
from datetime import tzinfo
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import click

from jobledger_consumers.reports.periods import parse_period

_P = ParamSpec("_P")
_R = TypeVar("_R")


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


def period_options(start_help: str, end_help: str | None) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Adds --from, --to and --month, to be read with `period_of`. Without `end_help` there is no --to."""
    times = "TIME is such as 2026, 2026-03, 2026-03-01T12:00, today, yesterday, or 12h, 7d or 2w before now."
    month = "in place of --from and --to" if end_help else "in place of --from. Later months are included too"

    def add(command: Callable[_P, _R]) -> Callable[_P, _R]:
        command = click.option("--month", metavar="MONTH", help=f"A month, such as 2026-03 or last, {month}.")(command)
        if end_help:
            command = click.option("--to", "end", metavar="TIME", help=end_help)(command)
        return click.option("--from", "start", metavar="TIME", help=f"{start_help} {times}")(command)

    return add


def period_of(start: str | None, end: str | None, month: str | None, zone: tzinfo) -> tuple[int | None, int | None]:
    """--from and --to, or --month, in seconds. None leaves that end open."""
    try:
        return parse_period(start, end, month, zone, int(time.time()))
    except ValueError as error:
        raise click.UsageError(str(error)) from None
