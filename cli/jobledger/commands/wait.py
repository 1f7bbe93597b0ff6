from pathlib import Path

import click

from jobledger.commands.options import config_option, lookup_db_option


@click.command()
@click.argument("job")
@click.option("--timeout", type=float, default=float("inf"), metavar="SECONDS", help="Default: no limit.")
@click.option("--json", "as_json", is_flag=True, help="Print the finished record, for scripts.")
@lookup_db_option
@config_option
def wait(job: str, timeout: float, as_json: bool, db: Path | None, config: Path | None) -> int:
    """Block until a job or a DAG finishes.

    JOB is named as for `show`, and need not have arrived yet. The exit status is 0 if it succeeded, 3 if it did not,
    and 4 if the time ran out.
    """
    from contextlib import ExitStack

    from jobledger.settings.sections import load_settings
    from jobledger.showing import require_job_name, store_once_made, wait_for_job
    from jobledger.wiring.stores import Use, used_store
    from jobledger_runtime.service.logs import start_logging

    if not timeout >= 0:
        raise click.UsageError("--timeout must be 0 or more.")
    start_logging(service=False)
    require_job_name(job)
    settings = load_settings(config)
    with ExitStack() as cleanup:
        store, waited = store_once_made(lambda: cleanup.enter_context(used_store(settings, db, Use.LOOKUP)), timeout)
        return wait_for_job(store, job, timeout - waited, as_json=as_json)
