"""`jobledger wait` blocks until a job or a DAG finishes."""

import sys
import time
from contextlib import ExitStack
from pathlib import Path

import click

from jobledger.commands.options import config_option, lookup_db_option
from jobledger.commands.show import print_matches
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, used_store
from jobledger_consumers.maintenance.export import write_jsonl
from jobledger_consumers.show.details import has_succeeded
from jobledger_consumers.show.lookup import POLL_SECONDS, AmbiguousNameError, require_job_name, wait_for_job
from jobledger_consumers.show.text import headline
from jobledger_runtime.errors import JobledgerError, SettingsError
from jobledger_runtime.service.logs import printable
from jobledger_schemas.terms import State

_DID_NOT_SUCCEED = 3
# A `run` that was started a moment ago has no database yet.
_MAX_OPENING_SECONDS = 10


class _TimedOutError(JobledgerError):
    """The job had not finished when --timeout ran out."""

    exit_status = 4


@click.command()
@click.argument("job")
@click.option(
    "--timeout", type=float, default=float("inf"), metavar="SECONDS", help="How long to wait. Default: no limit."
)
@click.option("--json", "as_json", is_flag=True, help="Print the finished job's record.")
@lookup_db_option
@config_option
def wait(job: str, *, timeout: float, as_json: bool, db: Path | None, config: Path | None) -> int:
    """Block until a job or a DAG finishes.

    JOB is named as for `show`. It also waits for a job that has not reached the store yet, through an outage of the
    store, and up to 10 s for `run` to make its database. The exit status is 0 if the job succeeded, 3 if it did not,
    and 4 if the time ran out.
    """
    if not timeout >= 0:
        raise click.UsageError("--timeout must be 0 or more.")
    require_job_name(job)
    settings = start_command(config)
    with ExitStack() as cleanup:
        waited = 0.0
        while True:
            try:
                store = cleanup.enter_context(used_store(settings, db, Use.LOOKUP))
                break
            except JobledgerError as error:
                waited += POLL_SECONDS
                if isinstance(error, SettingsError) or waited > min(timeout, _MAX_OPENING_SECONDS):
                    raise
            time.sleep(POLL_SECONDS)
        try:
            record = wait_for_job(store, job, timeout - waited)
        except AmbiguousNameError as error:
            print_matches(error, as_json=as_json)
            raise
        if record is None or record.state is not State.FINISHED:
            found = f"In {store}: {headline(record)}" if record else f"No job {job} has been found in {store}"
            raise _TimedOutError(f"Timed out after {timeout - waited:g} s", found)
        if as_json:
            write_jsonl([record], sys.stdout.buffer)
        else:
            print(printable(headline(record)))
        return 0 if has_succeeded(record) else _DID_NOT_SUCCEED
