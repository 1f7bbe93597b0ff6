"""`jobledger show` prints one job or DAG."""

import sys
import time
from collections.abc import Iterable
from pathlib import Path

import click

from jobledger.commands.options import config_option, lookup_db_option
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, used_store
from jobledger_consumers.maintenance.export import write_jsonl
from jobledger_consumers.show.dag_tree import status_of
from jobledger_consumers.show.details import for_json, load_details
from jobledger_consumers.show.lookup import AmbiguousNameError, find_job, require_job_name
from jobledger_consumers.show.text import job_lines
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.service.logs import printable
from jobledger_runtime.timezones import zone_named


@click.command()
@click.argument("job")
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print one object with the keys job, runs, holds, samples, dag, activity, reason, advice, command, "
    "stderr_path and currency; or only matches, if JOB fits several jobs.",
)
@click.option("--timezone", metavar="ZONE", help="The zone of the times that it prints. Default: the setting.")
@lookup_db_option
@config_option
def show(job: str, *, as_json: bool, timezone: str | None, db: Path | None, config: Path | None) -> None:
    """Print what happened to a job and what it used, or the tree of a DAG.

    It lists the last 50 runs and the last 20 holds. JOB is the job's id, or its number: 12.0, 12, or
    ap1.example.org#12.0. If that fits several jobs, up to 50 are listed, and the exit status is 2.

    It gives advice where the figures support it, such as a memory request that would have fitted. A job that nothing
    has confirmed for 10 minutes is shown as last seen. The command is shown without its arguments, which are secret.
    """
    require_job_name(job)
    settings = start_command(config)
    try:
        zone = zone_named(timezone or settings.timezone)
    except ValueError as error:
        raise click.UsageError(f"For --timezone, {error}.") from None
    with used_store(settings, db, Use.LOOKUP) as store:
        try:
            state = find_job(store, job)
        except AmbiguousNameError as error:
            print_matches(error, as_json=as_json)
            raise
        if state is None:
            raise JobledgerError(f"{store} has no job {job}", "A new job takes some seconds to arrive; check --db too.")
        details = load_details(store, state, int(time.time()))
        if as_json:
            write_jsonl([for_json(details)], sys.stdout.buffer)
        else:
            _print_lines(job_lines(details, zone, blocks=sys.stdout.encoding.lower().startswith("utf")))


def print_matches(error: AmbiguousNameError, *, as_json: bool) -> None:
    if as_json:
        write_jsonl([{"matches": [job._asdict() for job in error.jobs]}], sys.stdout.buffer)
    else:
        _print_lines(f"{job.id}  {job.owner or '(unknown)'}  {status_of(job)}" for job in error.jobs)


def _print_lines(lines: Iterable[str]) -> None:
    print("\n".join(map(printable, lines)), flush=True)
