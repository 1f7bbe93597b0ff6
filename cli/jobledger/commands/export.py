"""`jobledger export` prints records, or a backup of the whole store."""

import sys
from pathlib import Path
from typing import Any

import click

from jobledger.commands.jobs import filter_options, filters_of
from jobledger.commands.options import config_option, lookup_db_option
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, used_store
from jobledger_consumers.maintenance.backup import backup_lines
from jobledger_consumers.maintenance.export import records_of_jobs, write_csv, write_jsonl
from jobledger_consumers.show.listing_filters import JobFilters
from jobledger_consumers.stores.protocols import CLASSES, JOB_KINDS


@click.command()
@click.argument("kind", type=click.Choice([*CLASSES, "all"]))
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["jsonl", "csv"]),
    default="jsonl",
    show_default=True,
    help="Print a line of JSON for each record, or CSV with a row of headings.",
)
@filter_options
@lookup_db_option
@config_option
def export(kind: str, output_format: str, db: Path | None, config: Path | None, **options: Any) -> None:
    """Print the records of a kind, in order of id.

    The filters are those of `jobs`, and select whole jobs: with `runs` or `samples` you get all that those jobs have.

    In CSV, columns have the fields' names, and lists and objects are JSON. Control characters are written as escapes,
    and text that a spreadsheet would take for a formula gets a leading apostrophe.

    `all` prints a backup, which `ingest` restores into either kind of store. It has the policy, the closed months,
    every job with its ad, runs and state, and the samples, gaps, heartbeats and readings, but no checkpoints. It is
    always JSON lines.
    """
    if kind == "all" and output_format == "csv":
        raise click.UsageError("A backup is only written as jsonl.")
    settings = start_command(config)
    filters, _ = filters_of(options, settings)
    is_filtered = filters != JobFilters()
    if is_filtered and kind not in JOB_KINDS:
        raise click.UsageError(f"Filters select jobs, with their runs and samples. `export {kind}` takes none.")
    with used_store(settings, db, Use.LOOKUP) as store:
        if kind == "all":
            store.require_undamaged()
            write_jsonl(backup_lines(store), sys.stdout.buffer)
            return
        record_class: Any = CLASSES[kind]
        store.require_undamaged(sorted({kind, "jobs", "runs"}) if is_filtered else [kind])
        records = records_of_jobs(store, filters.query(), kind) if is_filtered else store.records(record_class)
        if output_format == "csv":
            write_csv(records, record_class, sys.stdout.buffer)
        else:
            write_jsonl(records, sys.stdout.buffer)
