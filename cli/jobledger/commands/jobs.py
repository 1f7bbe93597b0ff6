"""`jobledger jobs` lists jobs, each with the reason that it failed, is held or waits."""

import sys
import time
from collections.abc import Callable, Mapping
from datetime import tzinfo
from itertools import chain, islice
from pathlib import Path
from typing import Any

import click

from jobledger.commands.options import config_option, lookup_db_option, period_of, period_options
from jobledger.settings.sections import Settings
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, used_store
from jobledger_consumers.maintenance.export import write_csv, write_jsonl
from jobledger_consumers.show.listing import PAGE_SIZE, line_page, table_of
from jobledger_consumers.show.listing_filters import CHOICES, FILTERS, JobFilters, why_empty
from jobledger_consumers.stores.protocols import Store
from jobledger_runtime.service.logs import printable
from jobledger_runtime.timezones import zone_named
from jobledger_schemas.records import JobRecord

_HELP = {
    "owner": ("NAME", "of this owner."),
    "group": ("NAME", "of this group. 'physics.*' is physics with its subgroups."),
    "scheduler": ("NAME", "of this schedd or server."),
    "host": ("NAME", "of which any run was on this host."),
    "state": ("STATE", f"in this state: {', '.join(CHOICES['state'])}."),
    "outcome": ("OUTCOME", f"that ended so: {', '.join(CHOICES['outcome'])}."),
    "failure_class": ("CLASS", f"that ended, or are held now, for this cause: {', '.join(CHOICES['failure_class'])}."),
    "flag": ("FLAG", "with this flag, such as stalled."),
    "name": ("NAME", "with this batch name or job name."),
    "label": ("NAME=VALUE", "with this label."),
    "cluster": ("NUMBER", "of this cluster or array."),
}


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that select jobs, to be read with `filters_of`."""
    command = click.option("--timezone", metavar="ZONE", help="The zone of times. Default: the setting.")(command)
    command = period_options(
        "Only jobs that had not finished before this time.", "Only jobs that were submitted before this time."
    )(command)
    for name in reversed(FILTERS):
        metavar, words = _HELP[name]
        flag = f"--{name.replace('_', '-')}"
        command = click.option(flag, multiple=True, metavar=metavar, help=f"Only jobs {words}")(command)
    return command


def filters_of(options: Mapping[str, Any], settings: Settings) -> tuple[JobFilters, tzinfo]:
    try:
        zone = zone_named(options["timezone"] or settings.timezone)
        period = period_of(options["start"], options["end"], options["month"], zone)
        return JobFilters.parse(options, period, settings.labels), zone
    except ValueError as error:
        raise click.UsageError(str(error) if str(error).endswith((".", "?")) else f"{error}.") from None


@click.command()
@filter_options
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help=f"List at most this many clusters in a table (default: {PAGE_SIZE}), or jobs in the other formats (default: "
    "all). With --cluster it counts jobs in a table too.",
)
@click.option(
    "--format",
    "layout",
    type=click.Choice(["table", "jsonl", "csv"]),
    default="table",
    show_default=True,
    help="JSON lines and CSV have each job's record, as in `export`.",
)
@lookup_db_option
@config_option
def jobs(limit: int | None, layout: str, db: Path | None, config: Path | None, **options: Any) -> None:
    """List jobs, the last submitted first, and say why they failed, are held or wait.

    A job is listed if it was in the queue at any time in the period. A filter that is given twice lets both values
    through, and a job must pass every filter.

    The table has one line for the jobs of a cluster or array that have the same status and reason, such as 3.0-2 for
    three that failed with exit 3. It counts all that pass the filters, whatever the limit. The line's advice is for
    the one that used the most memory. To see each job by itself, give --cluster 3.
    """
    settings = start_command(config)
    filters, zone = filters_of(options, settings)
    with used_store(settings, db, Use.LOOKUP) as store:
        if layout == "table":
            _print_table(store, filters, zone, limit or PAGE_SIZE)
            return
        records = islice(store.newest_jobs(filters.query()), limit)
        first = list(islice(records, 1))
        if layout == "csv":
            write_csv(chain(first, records), JobRecord, sys.stdout.buffer)
        else:
            write_jsonl(chain(first, records), sys.stdout.buffer)
        if not first:
            click.echo(printable(f"jobledger: {why_empty(store, filters, zone)}"), err=True)


def _print_table(store: Store, filters: JobFilters, zone: tzinfo, limit: int) -> None:
    page = line_page(store, filters, zone, int(time.time()), limit=limit)
    lines = [*table_of(page.lines, zone)] if page.lines else [printable(why_empty(store, filters, zone))]
    if page.next:
        lines += ("", f"There are more. To see them, give a --limit above {limit}, or more filters.")
    sys.stdout.writelines(f"{line}\n" for line in lines)
