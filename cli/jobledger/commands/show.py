from pathlib import Path

import click

from jobledger.commands.options import config_option, lookup_db_option


@click.command()
@click.argument("job")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, for scripts.")
@lookup_db_option
@config_option
def show(job: str, as_json: bool, db: Path | None, config: Path | None) -> None:
    """Print the story of a job, or the tree of a DAG.

    JOB is its id, or its number: 12.0, 12, or ap1.example.org#12.0. If that fits several jobs they are listed, and the
    exit status is 2.
    """
    from jobledger.settings.sections import load_settings
    from jobledger.showing import require_job_name, show_job
    from jobledger.wiring.stores import Use, used_store
    from jobledger_runtime.service.logs import start_logging

    start_logging(service=False)
    require_job_name(job)
    with used_store(load_settings(config), db, Use.LOOKUP) as store:
        show_job(store, job, as_json=as_json)
