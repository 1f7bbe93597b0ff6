"""The page of `show`: one job, or one DAG."""

from flask import abort, render_template
from flask.typing import ResponseReturnValue

from jobledger_consumers.show import text
from jobledger_consumers.show.dag_tree import status_of, worst_of
from jobledger_consumers.show.details import JobDetails, for_json, load_details
from jobledger_consumers.show.lookup import AmbiguousNameError, find_job, require_job_name
from jobledger_consumers.web.login import current_store, current_viewer
from jobledger_consumers.web.pages import parameters
from jobledger_consumers.web.pages.answers import as_json, is_api
from jobledger_consumers.web.pages.paging import page_of
from jobledger_consumers.web.pages.sample_charts import charts_of_run, gauges_of
from jobledger_runtime.errors import SettingsError
from jobledger_schemas.records import RunRecord

_RUNS, _NODES = 25, 200
_PART_OF_DAG = "The nodes and the usage here are only those of the groups that you lead."


def job(name: str) -> ResponseReturnValue:
    """`name` is an id, as a webhook has it, or anything else that `show` takes."""
    parameters.accept(*([] if is_api() else ["page", "run"]))
    try:
        require_job_name(name)
    except SettingsError as error:
        abort(400, f"{error} In an address, write # as %23.")
    store = current_store()
    try:
        state = find_job(store, name)
    except AmbiguousNameError as error:
        return _matches(error)
    if state is None:
        # Another user's job gets the same answer as none.
        whose = "" if current_viewer().is_admin else " that you may see"
        abort(404, f"There is no job {name}{whose}. A new job takes some seconds to arrive.")
    details = load_details(store, state, parameters.now())
    if is_api():
        return as_json(for_json(details))
    shared = {"details": details, "job": details.job, "text": text}
    if details.dag:
        viewer, page = current_viewer(), page_of(details.dag.nodes, _NODES)
        # A leader may see a DAG and not its nodes, whose failures would then be put down to scripts.
        is_whole = viewer.may_see(details.job.owner, details.job.user, None)
        notes = text.node_notes(details.job, details.dag) if is_whole else [_PART_OF_DAG]
        return render_template("dag.html.jinja", page=page, worst_of=worst_of, notes=notes, **shared)
    sampled = {sample.run for sample in details.samples}
    run = _charted_run(details, sampled)
    return render_template(
        "job.html.jinja",
        page=page_of(details.runs[::-1], _RUNS),
        sampled=sampled,
        charted=run,
        gauges=gauges_of(details.job),
        charts=charts_of_run(details, run, parameters.zone()),
        **shared,
    )


def _charted_run(details: JobDetails, sampled: set[str]) -> RunRecord | None:
    """Returns the run that is asked for, or else the last that has samples."""
    if not (number := parameters.number("run", 0)):
        return next((run for run in reversed(details.runs) if run.id in sampled), None)
    run = next((run for run in details.runs if run.number == number), None)
    return run or abort(400, f"“run” is {number}, but the job has no such run.")


def _matches(error: AmbiguousNameError) -> ResponseReturnValue:
    if is_api():
        matches = [job._asdict() for job in error.jobs]
        return as_json({"error": {"status": 409, "message": str(error)}, "matches": matches}, 409)
    return render_template("matches.html.jinja", title=error.cause, jobs=error.jobs, status_of=status_of)
