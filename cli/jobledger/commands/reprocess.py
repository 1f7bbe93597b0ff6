from pathlib import Path

import click

from jobledger.commands.options import config_option, db_option, period_of

_REPORT_EVERY_JOBS = 100_000


@click.command()
@click.option("--from", "start", metavar="TIME", help="Leave alone the jobs that ended before then.")
@click.option("--remove-policy", is_flag=True, help="Go on though the records have a policy and the settings none.")
@db_option
@config_option
def reprocess(start: str | None, remove_policy: bool, db: Path | None, config: Path | None) -> None:
    """Apply the [policy] in the settings to the records that are stored already.

    Restart the consumers with the same settings first. They can go on meanwhile, no webhook is sent, and it is safe to
    repeat.
    """
    from jobledger.settings.sections import load_settings
    from jobledger.wiring.stores import Use, require_undamaged, used_store
    from jobledger_consumers.amounts import counted
    from jobledger_consumers.maintenance.reprocess import reprocess
    from jobledger_runtime.service.logs import printable, start_logging
    from jobledger_runtime.timezones import zone_named

    start_logging(service=False)
    settings, done = load_settings(config), 0
    since, _ = period_of(start, None, zone_named(settings.timezone))
    with used_store(settings, db, Use.SITE) as store:
        require_undamaged(store)
        for done in reprocess(store, since, may_remove_policy=remove_policy):
            if done % _REPORT_EVERY_JOBS == 0:
                click.echo(f"{done:,} so far", err=True)
        store.refresh()
        click.echo(printable(f"Wrote {counted(done, 'job')} again in {store}."))
