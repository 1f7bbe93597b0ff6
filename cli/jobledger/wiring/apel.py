"""Connects `export apel` to the store, and to the queue folder or standard output."""

import sys
import time
from datetime import UTC
from pathlib import Path

import click

from jobledger.settings.sections import Settings
from jobledger.wiring.stores import Use, used_store
from jobledger_consumers.grid.exporting import ApelExport, IncompleteMonthError
from jobledger_consumers.grid.messages import is_name
from jobledger_consumers.grid.outgoing import Outgoing
from jobledger_runtime.service.logs import log_fatal, printable
from jobledger_runtime.timezones import parse_month, zone_named


def export_apel(
    settings: Settings,
    db: Path | None,
    *,
    month: str | None,
    site: str | None,
    out: Path | None,
    remember: bool,
    force: bool,
    name_all: bool,
) -> int:
    """Returns the exit status. A month that is refused does not hold up the other."""
    now = int(time.time())
    months = _months(month, now)
    site = settings.apel.site if site is None else site
    if site is None:
        raise click.UsageError("Give --site, or set [apel] site, to the site's name in GOCDB.")
    if not is_name(site):
        raise click.UsageError(f"{site!r} is no name for APEL: use letters, digits, dots, hyphens and underscores.")
    remembers = remember or out is not None
    status = 0
    # What is sent comes from the site's servers, even if a jobledger.db lies in this folder, and so does a preview.
    with used_store(settings, db, Use.SITE) as store:
        store.require_undamaged(["jobs", "runs", "gaps", "schedulers"])
        write = Outgoing(out).add if out else _print
        zone = zone_named(settings.timezone)
        export = ApelExport(store, site, settings.apel, zone, now, write, remembers, force, name_all)
        for each in months:
            try:
                for line in export.month(each):
                    click.echo(printable(line), err=True)
            except IncompleteMonthError as error:
                log_fatal(str(error))
                status = error.exit_status
    return status


def _months(given: str | None, now: int) -> list[str]:
    current = parse_month("today", UTC, now)
    if given is None:
        return [parse_month("last", UTC, now), current]
    try:
        month = parse_month(given, UTC, now)
    except ValueError as error:
        raise click.UsageError(f"For --month, {error}.") from None
    if month > current:
        raise click.UsageError(f"{month} has not begun, and APEL refuses a future month.")
    return [month]


def _print(message: str) -> None:
    # At once, so that it stands before what is said about it.
    print(message, end="", file=sys.stdout, flush=True)
