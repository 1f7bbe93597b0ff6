from pathlib import Path
from typing import Any

import click

from jobledger.commands.options import config_option, lookup_db_option


@click.command()
@click.argument("kind", type=click.Choice(["jobs", "runs", "samples", "gaps", "schedulers", "all"]))
@click.option("--format", "layout", type=click.Choice(["jsonl", "csv"]), default="jsonl", show_default=True)
@lookup_db_option
@config_option
def export(kind: str, layout: str, db: Path | None, config: Path | None) -> None:
    """Print all records of a kind, in order of id.

    `all` is a backup of the whole store, which `ingest` restores into either kind of store.
    """
    import sys

    from jobledger.settings.sections import load_settings
    from jobledger.wiring.stores import Use, require_undamaged, used_store
    from jobledger_consumers.maintenance.backup import backup_lines
    from jobledger_consumers.maintenance.export import write_csv, write_jsonl
    from jobledger_consumers.stores.protocols import KINDS
    from jobledger_runtime.service.logs import start_logging

    if kind == "all" and layout == "csv":
        raise click.UsageError("A backup is only written as jsonl.")
    start_logging(service=False)
    with used_store(load_settings(config), db, Use.LOOKUP) as store:
        require_undamaged(store, [] if kind == "all" else [kind])
        if kind == "all":
            write_jsonl(backup_lines(store), sys.stdout.buffer)
            return
        record_class: Any = next(each for each, name in KINDS.items() if name == kind)
        if layout == "csv":
            write_csv(store.records(record_class), record_class, sys.stdout.buffer)
        else:
            write_jsonl(store.records(record_class), sys.stdout.buffer)
