"""A report as one HTML page, which needs no other file and runs no script."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from jobledger_consumers.amounts import counted
from jobledger_consumers.reports.cells import heading_of, in_words
from jobledger_consumers.reports.charts import charts_of
from jobledger_consumers.reports.report import Report
from jobledger_runtime.service.logs import printable


def page_of(report: Report) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, finalize=_as_text, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(files(__package__).joinpath("page.html.jinja").read_text("utf-8"))
    page = template.render(
        report=report,
        totals=[figure for figure in report.figures if report.total.get(figure.name) is not None],
        charts=charts_of(report),
        heading_of=heading_of,
        in_words=in_words,
        counted=counted,
    )
    # In ASCII it survives any locale that it is printed in, and any mail program.
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _as_text(value: object) -> object:
    """Escaping leaves control characters and changes of direction, with which one name could pass for another."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
