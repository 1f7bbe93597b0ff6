"""The charts of a report's page, as positions and words for its template."""

from jobledger_consumers.reports.charts.bars import BarChart, bar_chart
from jobledger_consumers.reports.charts.subject import ADDITIVE, Subject
from jobledger_consumers.reports.charts.timeline import Timeline, timeline
from jobledger_consumers.reports.report import Report


def charts_of(report: Report) -> list[Timeline | BarChart]:
    by_name = {figure.name: figure for figure in report.figures}
    figures = [by_name[name] for name in report.charted]
    make_a_whole = len({figure.unit for figure in figures}) == 1 and figures[0].unit in ADDITIVE
    subjects = [Subject(report, figures)] if make_a_whole else [Subject(report, [figure]) for figure in figures]
    return [chart for subject in subjects for draw in (timeline, bar_chart) if (chart := draw(subject))]
