from pathlib import Path

import click

from jobledger.commands.options import config_option, db_option


@click.command()
@click.option("--dry-run", is_flag=True, help="Say what would be dropped, and change nothing.")
@db_option
@config_option
def prune(dry_run: bool, db: Path | None, config: Path | None) -> None:
    """Drop the records that are older than [retention] allows.

    A job that is open keeps its record, runs and samples, and so do the other jobs of its DAG. Consumers can go on
    meanwhile, and it is safe to interrupt and to repeat.
    """
    import signal
    import time

    from jobledger.pruning import prune_store
    from jobledger.settings.sections import load_settings
    from jobledger.wiring.stores import Use, require_undamaged, used_store
    from jobledger_runtime.service.logs import start_logging

    start_logging(service=False)
    settings = load_settings(config)
    if not (cutoffs := settings.retention.cutoffs(time.time())):
        click.echo(
            "Nothing to prune: the settings have no [retention], so everything is kept. "
            "See docs/operations/retention.md."
        )
        return
    # So that it takes its markers away, for which writers would wait.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with used_store(settings, db, Use.SITE) as store:
        require_undamaged(store)
        prune_store(store, cutoffs, dry_run=dry_run)
