"""`jobledger export` prints records, a backup of the whole store, or a month's summaries for APEL."""

import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from jobledger.commands.jobs import filter_options, filters_of
from jobledger.commands.options import PATH, config_option, lookup_db_option
from jobledger.wiring.apel import export_apel
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, used_store
from jobledger_consumers.maintenance.backup import backup_lines
from jobledger_consumers.maintenance.export import records_of_jobs, write_csv, write_jsonl
from jobledger_consumers.show.listing_filters import JobFilters
from jobledger_consumers.stores.protocols import CLASSES, JOB_KINDS

_APEL_OPTIONS = ("site", "out", "remember", "force", "name_all")


@click.command()
@click.argument("kind", type=click.Choice([*CLASSES, "all", "apel"]))
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["jsonl", "csv"]),
    default="jsonl",
    show_default=True,
    help="Print a line of JSON for each record, or CSV with a row of headings.",
)
@filter_options
@click.option("--site", metavar="NAME", help="For apel: the site's name in GOCDB. Default: the setting.")
@click.option(
    "--out",
    type=PATH,
    metavar="FOLDER",
    help="For apel: add the messages to this queue of ssmsend, such as /var/spool/apel/outgoing, and remember them.",
)
@click.option("--remember", is_flag=True, help="For apel: remember what is printed, because you will send it yourself.")
@click.option("--force", is_flag=True, help="For apel: export a month even though records of it are missing.")
@click.option("--name-all", is_flag=True, help="For apel: name every job that is left out or incomplete, not just 5.")
@lookup_db_option
@config_option
def export(kind: str, output_format: str, db: Path | None, config: Path | None, **options: Any) -> None:
    """Print the records of a kind, a backup, or summaries for APEL.

    Records come in order of id. The filters are those of `jobs`, and select whole jobs: with `runs` or `samples` you
    get all that those jobs have.

    In CSV, columns have the fields' names, and lists and objects are JSON. Control characters are written as escapes,
    and text that a spreadsheet would take for a formula gets a leading apostrophe.

    `all` prints a backup, which `ingest` restores into either kind of store. It has the policy, the closed months,
    every job with its ad, runs and state, and the samples, gaps, heartbeats and readings, but no checkpoints. It is
    always JSON lines.

    `apel` prints the normalised summaries and sync records of --month, or else of last month and this one so far. A job
    is wholly in the UTC month of its end. Each run adds its time under its own cores and nodes, at its own score, and
    the job is counted with its last run. Standard error says how the total differs from that of `report`, and names the
    jobs that are left out or incomplete.

    The store remembers what --out writes, so that a summary which is gone is sent again as zeros. A month that is
    pruned or has a gap is refused if a summary would become smaller, and a pruned one also if it was never sent.
    Without --db, `apel` uses the servers in the settings even if this folder has a jobledger.db.
    """
    _refuse_options_of_other_kinds(kind)
    if kind == "apel":
        given = {name: options[name] for name in ("month", *_APEL_OPTIONS)}
        raise click.exceptions.Exit(export_apel(start_command(config), db, **given))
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


def _refuse_options_of_other_kinds(kind: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        is_given = context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
        is_shared = option.name in ("kind", "month", "db", "config")
        if is_given and not is_shared and (option.name in _APEL_OPTIONS) != (kind == "apel"):
            raise click.UsageError(f"`export {kind}` takes no {option.opts[0]}.")
