"""`jobledger audit` compares a schedd's history with the store."""

import logging
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option, db_option, period_of, period_options
from jobledger.progress import is_on_a_terminal, progress
from jobledger.wiring.pipes import as_plain_file
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, choose_store, name_of_search, open_store, saying_store
from jobledger_consumers.maintenance.audit import HistoryAudit
from jobledger_producers.htcondor.kinds import open_history
from jobledger_runtime.service.logs import printable
from jobledger_runtime.timezones import zone_named

_log = logging.getLogger(__name__)


@click.command()
@click.argument("paths", metavar="[HISTORY]...", nargs=-1, type=PATH)
@period_options("Check only the jobs that ended then or later.", "Check only the jobs that ended before then.")
@click.option("--repair", is_flag=True, help="Write what history knows of the listed jobs straight to the store.")
@db_option
@config_option
def audit(
    *,
    paths: tuple[Path, ...],
    start: str | None,
    end: str | None,
    month: str | None,
    repair: bool,
    db: Path | None,
    config: Path | None,
) -> int:
    """Compare a schedd's history with the store, and list each job that is missing or differs.

    With no HISTORY it reads this host's. Times without a zone are in the setting `timezone`.

    A job is listed if its record is missing, lacks runs, would be changed by history, or contradicts history in owner,
    group, project, outcome, exit status, cores, GPUs, wall time or CPU. Wall time and CPU are not compared for a job
    that is flagged or was reconnected, because history knows less there. Records that history lacks are not looked for,
    and a job that ended in the last seconds may not have arrived yet.

    History never overrules what a producer observed, so a contradiction stays listed after --repair.

    The exit status is 0 only if no difference is left, and all of the history could be read. If the history begins
    after --from, there is a warning, and the audit fails if that leaves nothing to check.
    """
    settings = start_command(config)
    first, last = period_of(start, end, month, zone_named(settings.timezone))
    file = choose_store(settings, db, Use.SITE)
    with saying_store(settings, db, file or name_of_search(settings)), ExitStack() as cleanup:
        history = open_history([as_plain_file(path, cleanup) for path in paths], settings.source_context())
        store = cleanup.enter_context(closing(open_store(settings, file, writable=repair)))
        result = HistoryAudit(store, first, last, repair=repair)
        with progress("Checking history") as update:
            total = history.bytes_unread() if is_on_a_terminal() else None
            for events in iter(history.read, None):
                for event, problem in result.check(events):
                    print(printable(f"{event.job.id}: {problem}"))
                update(f"{result.checked:,} checked, {result.different:,} different", history.bytes_read(), total)
        _print_totals(result, repair=repair)
        return 0 if result.has_passed and history.stats.is_whole else 1


def _print_totals(result: HistoryAudit, *, repair: bool) -> None:
    repaired = f" Repaired: {result.different - result.unrepaired:,}." if repair else ""
    print(f"Jobs checked: {result.checked:,}. Missing or different: {result.different:,}.{repaired}")
    if result.oldest_end is None:
        _log.warning("This history has no job, so it proves nothing of any earlier time")
    elif not result.covers_period:
        begins = f"{datetime.fromtimestamp(result.oldest_end, UTC):%Y-%m-%dT%H:%M:%SZ}"
        _log.warning("This history begins at %s, so it proves nothing of any earlier time", begins)
