"""`jobledger reprocess` derives the stored records again, under today's policy."""

from pathlib import Path

import click

from jobledger.commands.options import config_option, db_option, period_of, period_options
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, used_store
from jobledger_consumers.amounts import counted
from jobledger_consumers.maintenance import reprocess as reprocessing
from jobledger_runtime.service.logs import printable
from jobledger_runtime.timezones import zone_named

_REPORT_EVERY_JOBS = 100_000


@click.command()
@period_options("Leave alone the jobs that ended before then.", None)
@click.option("--remove-policy", is_flag=True, help="Go on although the records have a policy and the settings none.")
@db_option
@config_option
def reprocess(
    *, start: str | None, month: str | None, remove_policy: bool, db: Path | None, config: Path | None
) -> None:
    """Apply the [policy] in the settings to the records that are stored already.

    Restart the consumers with the same settings first. They can go on meanwhile, and no webhook is sent. It is safe to
    repeat the command, and you should if it was interrupted. After an upgrade, it also fills in new record fields.

    If the settings have no [policy], it refuses to strip records of theirs, unless given --remove-policy.
    """
    settings = start_command(config)
    since, _ = period_of(start, None, month, zone_named(settings.timezone))
    with used_store(settings, db, Use.SITE) as store:
        store.require_undamaged()
        done = 0
        for done in reprocessing.reprocess(store, since, remove_policy=remove_policy):
            if done % _REPORT_EVERY_JOBS == 0:
                click.echo(f"{done:,} so far", err=True)
        click.echo(printable(f"Wrote {counted(done, 'job')} again in {store}."))
