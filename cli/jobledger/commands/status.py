"""`jobledger status` says whether the pipeline works."""

import sys
from pathlib import Path

import click

from jobledger.commands.options import config_option, db_option
from jobledger.wiring.service import start_command
from jobledger.wiring.status import STATUS_SECONDS, read_status
from jobledger.wiring.stores import Use, choose_store, name_of_servers, saying_store
from jobledger_consumers.maintenance.export import write_jsonl
from jobledger_consumers.status.text import status_lines
from jobledger_runtime.service.logs import printable
from jobledger_runtime.timezones import zone_named

_MAX_TIMEOUT_SECONDS = 3600


@click.command()
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print one object with the keys time, problems, schedulers, gaps, lag, dead_letters, webhooks and unknown. "
    "A part that is unknown is null, and unknown says why.",
)
@click.option(
    "--timeout", type=float, default=STATUS_SECONDS, metavar="SECONDS", help="How long servers may take. Default: 5."
)
@db_option
@config_option
def status(*, as_json: bool, timeout: float, db: Path | None, config: Path | None) -> int:
    """Print each scheduler's last heartbeat and queue, the lag, gaps, dead letters and waiting webhooks.

    The exit status is 1 if something needs a person: a server does not answer; a scheduler has been silent for 10
    minutes; a queue log with running jobs has had nothing new for 2 hours; messages in Kafka have no reader, or have
    been unread for 5 minutes; a gap or a dead letter is less than a day old; or a notification is given up, or 15
    minutes late. A scheduler counts as retired once another has been heard for a week longer. One whose files were
    only ingested has no heartbeat, and is listed only if it has unfinished jobs.
    A queue is counted in the store, which lacks the jobs of a factory or an array that are yet to be made or started.

    What cannot be seen from this machine is unknown, which does not change the exit status. Lag and dead letters need
    [kafka], with Describe on the topics and the services' groups. Webhooks need the outbox, so run it as the account of
    `notify` or `run`, on that host.
    """
    if not 0 < timeout <= _MAX_TIMEOUT_SECONDS:
        raise click.UsageError(f"--timeout must be above 0, and at most {_MAX_TIMEOUT_SECONDS}.")
    settings = start_command(config)
    file = choose_store(settings, db, Use.SITE)
    with saying_store(settings, db, file or name_of_servers(settings, topics=True, indices=True)):
        found = read_status(settings, file, timeout)
        if as_json:
            write_jsonl([found], sys.stdout.buffer)
        else:
            print("\n".join(map(printable, status_lines(found, zone_named(settings.timezone)))))
    return 1 if found.problems else 0
