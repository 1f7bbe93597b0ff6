from pathlib import Path

import click

from jobledger.commands.options import config_option, db_option


@click.command()
@click.argument("kind", type=click.Choice(["jobs", "runs"]))
@click.option("--format", "layout", type=click.Choice(["jsonl", "csv"]), default="jsonl", show_default=True)
@db_option
@config_option
def export(kind: str, layout: str, db: Path | None, config: Path | None) -> None:
    """Print all records of a kind, in order of id."""
    import sys
    from contextlib import closing

    from jobledger.settings import load_settings
    from jobledger.stores import open_store
    from jobledger_consumers.exports import write_csv, write_jsonl
    from jobledger_runtime.logs import start_logging
    from jobledger_schemas.records import JobRecord, RunRecord

    start_logging(service=False)
    with closing(open_store(load_settings(config), db, writable=False)) as store:
        records = store.jobs() if kind == "jobs" else store.runs()
        if layout == "csv":
            write_csv(records, JobRecord if kind == "jobs" else RunRecord, sys.stdout.buffer)
        else:
            write_jsonl(records, sys.stdout.buffer)
