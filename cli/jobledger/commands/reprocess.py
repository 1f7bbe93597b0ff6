"""`jobledger reprocess` installs the settings' policy in the store, and derives the stored records again."""

import sys
import time
from collections.abc import Sequence
from datetime import tzinfo
from pathlib import Path

import click

from jobledger.commands.options import config_option, db_option, period_of, period_options
from jobledger.progress import is_on_a_terminal, progress
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, used_store
from jobledger_consumers.amounts import counted, local_time
from jobledger_consumers.maintenance import reprocess as reprocessing
from jobledger_consumers.maintenance.preview import preview
from jobledger_consumers.reports.formats import table_lines
from jobledger_consumers.stores.policies import latest, policy_versions
from jobledger_consumers.stores.protocols import PolicyVersion, Store
from jobledger_runtime.service.logs import printable
from jobledger_runtime.timezones import zone_named

_REPORT_EVERY_JOBS = 100_000


@click.command()
@period_options("Apply the policy only to the runs that start then or later.", None)
@click.option("--dry-run", is_flag=True, help="Print what would change for each month and group, and change nothing.")
@click.option("--remove-policy", is_flag=True, help="Install an empty policy, so that records lose costs and scores.")
@db_option
@config_option
def reprocess(
    *, start: str | None, month: str | None, dry_run: bool, remove_policy: bool, db: Path | None, config: Path | None
) -> None:
    """Make the [policy] in the settings the store's, and apply it to the records that are stored already.

    Every service prices by the store's policy, and takes up the new one without a restart. They can go on meanwhile,
    and no webhook is sent. It is safe to repeat the command, and you must if it was interrupted. After an upgrade, it
    also fills in new record fields.

    With --from, the runs that started earlier keep the policy that they had, even if their events come late. Without
    it the policy holds for all runs, unless the last one was installed with --from and an earlier month is closed. That
    start is then kept, and `--from 1970` overrules it. A closed month's statement never changes: the difference becomes
    an adjustment.

    If the settings have no [policy], it refuses to strip records of theirs, unless given --remove-policy.
    """
    settings = start_command(config)
    zone = zone_named(settings.timezone)
    since, _ = period_of(start, None, month, zone)
    with used_store(settings, db, Use.SITE) as store:
        with progress("Checking the store"):
            store.require_undamaged()
        if dry_run:
            plan = reprocessing.plan_reprocess(store, since, remove_policy=remove_policy)
            with progress("Comparing") as update:
                changes = preview(store, plan, zone, int(time.time()), lambda jobs: update(counted(jobs, "job")))
            sys.stdout.writelines(f"{line}\n" for line in table_lines(changes))
            click.echo(f"\nIt would install {_latest(plan.versions, zone) if plan.installs else 'no new policy'}.")
            return
        before = policy_versions(store)
        done = 0
        with progress("Reprocessing") as update:
            total = _count_jobs(store, since) if is_on_a_terminal() else None
            for done in reprocessing.reprocess(store, since, remove_policy=remove_policy):
                update(counted(done, "job"), done, total)
                if done % _REPORT_EVERY_JOBS == 0 and not is_on_a_terminal():
                    click.echo(f"{done:,} so far", err=True)
        if len(after := policy_versions(store)) > len(before):
            click.echo(f"Installed {_latest(after, zone)}.", err=True)
        elif since is None and latest(after).since:
            click.echo(f"Kept {_latest(after, zone)}.", err=True)
        click.echo(printable(f"Wrote {counted(done, 'job')} again in {store}."))


def _count_jobs(store: Store, since: int | None) -> int:
    return sum(1 for _ in store.job_ids(since))


def _latest(versions: Sequence[PolicyVersion], zone: tzinfo) -> str:
    since = latest(versions).since
    runs = "all runs" if since is None else f"the runs that start from {local_time(since, zone)}"
    return f"version {len(versions)} of the policy, for {runs}"
