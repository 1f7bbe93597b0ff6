"""`jobledger close` freezes a month's usage and cost."""

import time
from pathlib import Path

import click

from jobledger.commands.options import config_option, db_option
from jobledger.progress import progress
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, used_store
from jobledger_consumers.amounts import local_time
from jobledger_consumers.billing.calendar import closings_in, zone_of_months
from jobledger_consumers.billing.closing import billed_month, close_month
from jobledger_runtime.service.logs import printable
from jobledger_runtime.timezones import parse_month, zone_named


@click.command()
@click.argument("month")
@click.option(
    "--force", is_flag=True, help="Close the month in spite of its problems, and write them on its statement."
)
@db_option
@config_option
def close(*, month: str, force: bool, db: Path | None, config: Path | None) -> None:
    """Freeze the usage and cost of MONTH, such as 2026-10, so that its statement never changes.

    This cannot be undone. Whatever changes in the month afterwards is an adjustment on the next open month's statement.

    It refuses a month that is not over, or that has a gap, pruned runs, a silent scheduler or unpriced runs, and it
    refuses while a `reprocess` is unfinished, or if billed runs are gone from the store. A scheduler that stays silent
    holds up only one month. A run that has not ended counts as far as it is known to have run; the rest comes later, as
    an adjustment.

    Months close in order from the first one closed, even with --force, and earlier usage is on no closed statement. A
    month ends at midnight in the setting `timezone`, and begins where the last closed one ended. Settings with neither
    a zone nor a [policy] use the store's zone.

    Consumers can go on meanwhile, and it is safe to interrupt the command and to repeat it.
    """
    settings = start_command(config)
    try:
        month = parse_month(month, zone_named(settings.timezone))
    except ValueError as error:
        raise click.UsageError(f"For MONTH, {error}.") from None
    now = int(time.time())
    with used_store(settings, db, Use.SITE) as store:
        zone = zone_of_months(store)
        with progress(f"Closing {month}"):
            is_new = close_month(store, month, zone, now, force=force)
            billed = billed_month(store, month, zone, now)
        if is_new:
            click.echo(f"Closed {month}. `jobledger statement {month}` prints its statement.")
        else:
            click.echo(f"{month} is already closed, since {local_time(billed.closed_time or now, zone)}.")
        if is_new and len(closings_in(store)) == 1 and (store.first_time() or now) < billed.start:
            click.echo(f"The store has usage from before {month}, which is on no closed statement.")
        for problem in billed.problems:
            click.echo(printable(f"Closed in spite of this: {problem}"))
