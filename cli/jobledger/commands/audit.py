from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option, db_option, period_of


@click.command()
@click.argument("paths", metavar="[HISTORY]...", nargs=-1, type=PATH)
@click.option("--from", "start", metavar="TIME", help="Only jobs that ended then or later.")
@click.option("--to", "end", metavar="TIME", help="Only jobs that ended before then.")
@click.option("--repair", is_flag=True, help="Write what history knows of those jobs to the store.")
@db_option
@config_option
def audit(
    paths: tuple[Path, ...], start: str | None, end: str | None, repair: bool, db: Path | None, config: Path | None
) -> int:
    """Compare a schedd's history with the store, and list each job that is missing or differs.

    With no HISTORY it takes this host's. Times without a zone are in the setting `timezone`. The exit status is 0 only
    if no difference is left, and all of the history could be read.
    """
    from jobledger.auditing import audit_history
    from jobledger.settings.sections import load_settings
    from jobledger.wiring.stores import Use, choose_store, explaining_damage, name_of_search, saying_store
    from jobledger_runtime.service.logs import start_logging
    from jobledger_runtime.timezones import zone_named

    start_logging(service=False)
    settings = load_settings(config)
    first, last = period_of(start, end, zone_named(settings.timezone))
    file = choose_store(settings, db, Use.SITE)
    with saying_store(settings, db, file or name_of_search(settings)), explaining_damage(file):
        return 0 if audit_history(paths, settings, file, first, last, repair=repair) else 1
