"""`jobledger wait` blocks until a job, a cluster or a DAG finishes."""

import logging
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import click

from jobledger.commands.options import config_option, lookup_db_option
from jobledger.commands.show import print_matches
from jobledger.progress import progress
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, used_store
from jobledger_consumers.maintenance.export import write_jsonl
from jobledger_consumers.show.cluster import (
    Cluster,
    cluster_headline,
    failure_lines,
    names_cluster,
    records_of,
    wait_for_cluster,
)
from jobledger_consumers.show.details import has_succeeded
from jobledger_consumers.show.lookup import POLL_SECONDS, AmbiguousNameError, require_job_name, wait_for_job
from jobledger_consumers.show.text import headline
from jobledger_consumers.stores.protocols import Store
from jobledger_runtime.errors import JobledgerError, SettingsError
from jobledger_runtime.service.logs import printable
from jobledger_schemas.terms import State

_log = logging.getLogger(__name__)

_NOT_YET = "not in the store yet"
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
@click.option(
    "--json", "as_json", is_flag=True, help="Print the finished job's record, or a line for each of a cluster's."
)
@lookup_db_option
@config_option
def wait(job: str, *, timeout: float, as_json: bool, db: Path | None, config: Path | None) -> int:
    """Block until a job, a whole cluster or a DAG finishes.

    JOB is named as for `show`. It also waits for a job that has not reached the store yet, through an outage of the
    store, and up to 10 s for `run` to make its database. The exit status is 0 if the job succeeded, 3 if it did not,
    and 4 if the time ran out.

    12 names all jobs of that cluster, and 8 or 8[] all of an OpenPBS array. It then waits for the jobs that a factory
    has yet to make, and the subjobs that have yet to start, and exits with 0 only if every one succeeded. Event logs
    and the OpenPBS hook do not tell how many there are: with those it returns once none has come for 5 s, or for 60 s
    in an array. A factory that is removed while it has no job in the queue leaves no record, so give --timeout if yours
    may be paused.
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
            wait_for = _wait_for_cluster if names_cluster(job) else _wait_for_job
            return 0 if wait_for(store, job, timeout - waited, as_json=as_json) else _DID_NOT_SUCCEED
        except AmbiguousNameError as error:
            print_matches(error, as_json=as_json)
            raise


def _wait_for_job(store: Store, name: str, seconds: float, *, as_json: bool) -> bool:
    with progress(f"Waiting for {name}") as update:
        update(_NOT_YET)
        record = wait_for_job(store, name, seconds, lambda job: update(job.state))
    if record is None or record.state is not State.FINISHED:
        raise _timed_out(store, name, seconds, headline(record) if record else None)
    if as_json:
        write_jsonl([record], sys.stdout.buffer)
    else:
        print(printable(headline(record)))
    return has_succeeded(record)


def _wait_for_cluster(store: Store, name: str, seconds: float, *, as_json: bool) -> bool:
    with progress(f"Waiting for {name}") as update:

        def show(news: Cluster) -> None:
            total = len(news.jobs) + news.missing
            update(f"{news.finished:,} of {total:,} finished" if total else _NOT_YET, news.finished, total or None)

        cluster = wait_for_cluster(store, name, seconds, show)
    if not cluster.is_over:
        raise _timed_out(store, name, seconds, cluster_headline(cluster) if cluster.jobs else None)
    if cluster.size is None and "[" in cluster.jobs[0].job_id:
        _log.warning("The store does not have this array's size, so subjobs that have not started may be left")
    if as_json:
        write_jsonl(records_of(store, cluster.jobs), sys.stdout.buffer)
    elif len(cluster.jobs) + cluster.missing == 1:
        print(*(printable(headline(record)) for record in records_of(store, cluster.jobs)))
    else:
        print("\n".join(map(printable, [cluster_headline(cluster), *failure_lines(store, cluster)])))
    return cluster.has_succeeded


def _timed_out(store: Store, name: str, seconds: float, found: str | None) -> _TimedOutError:
    known = f"In {store}: {found}" if found else f"No job {name} has been found in {store}"
    return _TimedOutError(f"Timed out after {seconds:g} s", known)
