"""`jobledger prune` drops the records that are past their retention."""

import signal
import time
from collections.abc import Mapping
from datetime import UTC
from pathlib import Path

import click

from jobledger.commands.options import config_option, db_option
from jobledger.progress import progress
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, used_store
from jobledger_consumers.amounts import counted, local_time
from jobledger_consumers.maintenance.retention.pruning import Pruning
from jobledger_consumers.stores.protocols import Store


@click.command()
@click.option("--dry-run", is_flag=True, help="Print what would be dropped, and change nothing.")
@db_option
@config_option
def prune(*, dry_run: bool, db: Path | None, config: Path | None) -> None:
    """Drop the records that are older than [retention] allows.

    A job that is idle, running or held keeps its record, runs and samples, and so do the other jobs of its DAG. On a
    search server, an index of a past month is deleted once it is empty. Reports of a pruned period carry a warning.

    Once a month is closed, it first stores a summary of the runs that it drops, and keeps that for ever: their usage by
    month, payer and price, and a digest of each job's id. So pruning changes no bill, and a pruned job that is read
    again is not billed again. Neither a new policy nor a late correction reaches the usage in a summary.

    Consumers can go on meanwhile, and it is safe to interrupt the command and to repeat it.
    """
    settings = start_command(config)
    cutoffs = settings.retention.cutoffs(time.time())
    if not cutoffs:
        click.echo(
            "Nothing to prune: the settings have no [retention], so everything is kept. "
            "See docs/operations/retention.md."
        )
        return
    # SIGTERM unwinds as Ctrl-C does. That removes our markers from the indices, for which writers would wait.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with used_store(settings, db, Use.SITE) as store:
        with progress("Checking the store"):
            store.require_undamaged()
        prune_store(store, cutoffs, dry_run=dry_run)


def prune_store(store: Store, cutoffs: Mapping[str, int], *, dry_run: bool) -> None:
    """Drops each kind of record from before its cutoff, and prints what went."""
    pruning = Pruning(store, cutoffs, dry_run=dry_run)
    with progress("Counting old records" if dry_run else "Pruning") as update:
        pruning.drop_records(lambda: update(f"{pruning.dropped.total():,} {'found' if dry_run else 'dropped'}"))
    verb = "Would drop" if dry_run else "Dropped"
    for kind, cutoff in cutoffs.items():
        records = counted(pruning.dropped[kind], kind.removesuffix("s"))
        line = f"{verb} {records} from before {local_time(cutoff, UTC)} UTC"
        if pruning.kept[kind]:
            line += f"; {pruning.kept[kind]:,} more kept for a job or DAG that is open or ended later"
        print(f"{line}.", flush=True)
    for index, outcome in pruning.delete_empty_indices().items():
        print(f"Index {index}: {outcome}")
