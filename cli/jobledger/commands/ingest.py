import sys
from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
@click.option("--db", type=PATH, metavar="FILE", help="Write everything to this SQLite file.")
@config_option
def ingest(paths: tuple[Path, ...], db: Path | None, config: Path | None) -> int:
    """Read files or folders once, then print a summary.

    It takes a job_queue.log, with the rotated generations beside it; history and epoch history, compressed or not; the
    output of condor_history -long or -json; job event logs; DAG files; OpenPBS accounting files and the hook's spool;
    and the backups of `export all`. A PATH of - is standard input. Reading something again changes nothing.

    Without --db, event logs and DAGs go to jobledger.db in this folder. The rest goes to Kafka or Elasticsearch if one
    is configured, else to jobledger.db too.
    """
    from jobledger.ingestion import ingest_paths
    from jobledger.settings.sections import load_settings
    from jobledger_runtime.service.logs import start_logging

    start_logging(service=False)
    # A thread that writes to a search server waits this long behind the reading one, after each call on its socket.
    sys.setswitchinterval(0.001)
    return 0 if ingest_paths(paths, load_settings(config), db) else 1
