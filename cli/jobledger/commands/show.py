"""`jobledger show` prints one job or DAG."""

import sys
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


@click.command()
@click.argument("job")
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print one object with the keys job, runs, holds, samples and dag; or only matches, if JOB fits several jobs.",
)
@lookup_db_option
@config_option
def show(job: str, *, as_json: bool, db: Path | None, config: Path | None) -> None:
    """Print what happened to a job and what it used, or the tree of a DAG.

    It lists the last 50 runs and the last 20 holds. JOB is the job's id, or its number: 12.0, 12, or
    ap1.example.org#12.0. If that fits several jobs, up to 50 are listed, and the exit status is 2.
    """
    require_job_name(job)
    with used_store(start_command(config), db, Use.LOOKUP) as store:
        try:
            state = find_job(store, job)
        except AmbiguousNameError as error:
            print_matches(error, as_json=as_json)
            raise
        if state is None:
            raise JobledgerError(f"{store} has no job {job}", "A new job takes some seconds to arrive; check --db too.")
        details = load_details(store, state)
        if as_json:
            write_jsonl([for_json(details)], sys.stdout.buffer)
        else:
            _print_lines(job_lines(details, blocks=sys.stdout.encoding.lower().startswith("utf")))


def print_matches(error: AmbiguousNameError, *, as_json: bool) -> None:
    if as_json:
        write_jsonl([{"matches": [job._asdict() for job in error.jobs]}], sys.stdout.buffer)
    else:
        _print_lines(f"{job.id}  {job.owner or '(unknown)'}  {status_of(job)}" for job in error.jobs)


def _print_lines(lines: Iterable[str]) -> None:
    print("\n".join(map(printable, lines)), flush=True)
