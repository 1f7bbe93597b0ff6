"""Makes the site's Flask application: its routes, templates and files."""

from collections.abc import Callable, Sequence
from datetime import tzinfo
from pathlib import Path

from flask import Blueprint, Flask, Response, send_from_directory
from jinja2 import ChoiceLoader, PackageLoader
from werkzeug.exceptions import HTTPException

from jobledger_consumers import amounts, billing, reports
from jobledger_consumers.reports.formats import template_options
from jobledger_consumers.reports.report import format_cell
from jobledger_consumers.show.reasons import result_of
from jobledger_consumers.status.model import Status
from jobledger_consumers.web.login import Login, StoreOpener, protect
from jobledger_consumers.web.pages import job, job_list, overview, parameters, statements, usage, wording
from jobledger_consumers.web.pages.answers import API
from jobledger_consumers.web.pages.errors import answer_error


def create_app(
    login: Login,
    open_store: StoreOpener,
    *,
    zone: tzinfo,
    labels: Sequence[str],
    read_status: Callable[[], Status] | None = None,
) -> Flask:
    """Only an admin's front page calls `read_status`."""
    app = Flask(__name__, static_folder=None)
    app.config.update(ZONE=zone, LABELS=labels, READ_STATUS=read_status)
    protect(app, login, open_store)
    _set_up_templates(app, zone)
    # A scheduler's name, and so a job's id, may have any number of slashes.
    app.url_map.merge_slashes = False
    app.add_url_rule("/static/<filename>", "static", _static_file)
    routes = _routes()
    app.register_blueprint(routes)
    app.register_blueprint(routes, name=API, url_prefix=f"/{API}")
    app.register_error_handler(HTTPException, answer_error)
    return app


def _routes() -> Blueprint:
    routes = Blueprint("pages", __name__)
    routes.add_url_rule("/", view_func=overview.overview)
    routes.add_url_rule("/search", view_func=job_list.search)
    routes.add_url_rule("/jobs", view_func=job_list.job_list)
    routes.add_url_rule("/jobs/<path:name>", view_func=job.job)
    routes.add_url_rule("/usage", view_func=usage.usage, defaults={"kind": "usage"})
    routes.add_url_rule("/usage/<kind>", view_func=usage.usage)
    routes.add_url_rule("/budgets", view_func=usage.budgets)
    routes.add_url_rule("/statements", view_func=statements.statements)
    routes.add_url_rule("/statements/<month>", view_func=statements.statement)
    return routes


def _set_up_templates(app: Flask, zone: tzinfo) -> None:
    """Reports and statements are drawn by the templates that draw them for the commands."""
    shared = (PackageLoader(package.__name__, "") for package in (reports, billing))
    app.jinja_options = template_options() | {"loader": ChoiceLoader([PackageLoader(__package__), *shared])}
    filters = wording.tone, wording.split_at_time, wording.moment, wording.with_code
    app.jinja_env.filters.update({each.__name__: each for each in filters})
    app.jinja_env.globals.update(
        zone=zone,
        here=parameters.here,
        first_day=parameters.first_day,
        format_cell=format_cell,
        result_of=result_of,
        counted=amounts.counted,
        duration=amounts.duration,
        size=amounts.size,
    )


def _static_file(filename: str) -> Response:
    module = reports.__file__ if filename == "figures.css" else __file__
    return send_from_directory(Path(module).with_name("static"), filename)
