from datetime import UTC, datetime
from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option, db_option


def _to_seconds(_context: click.Context, _parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(f"{text}-01" if len(text) == len("2026-03") else text)
    except ValueError:
        raise click.BadParameter("give a time such as 2026-03, 2026-03-01 or 2026-03-01T12:00+01:00.") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


@click.command()
@click.argument("paths", metavar="[HISTORY]...", nargs=-1, type=PATH)
@click.option("--from", "start", metavar="TIME", callback=_to_seconds, help="Only jobs that ended then or later.")
@click.option("--to", "end", metavar="TIME", callback=_to_seconds, help="Only jobs that ended before then.")
@click.option("--repair", is_flag=True, help="Write what history knows of those jobs to the store.")
@db_option
@config_option
def audit(
    paths: tuple[Path, ...], start: float | None, end: float | None, repair: bool, db: Path | None, config: Path | None
) -> int:
    """Compare a schedd's history with the store, and list each job that is missing or differs.

    With no HISTORY it takes this host's. Times without a zone are UTC. The exit status is 0 only if no difference is
    left, and all of the history could be read.
    """
    from jobledger.auditing import audit_history
    from jobledger.settings import load_settings
    from jobledger_runtime.logs import start_logging

    if start is not None and end is not None and start >= end:
        raise click.UsageError("--from must be before --to.")
    start_logging(service=False)
    return 0 if audit_history(paths, load_settings(config), db, start, end, repair=repair) else 1
