"""The layout of a report's charts, without a browser."""

import pytest

from jobledger_consumers.reports.charts import calendar, charts_of, value_ticks
from jobledger_consumers.reports.report import Unit
from tests.support.reports import CAUSES, EFFICIENCY, MONTH, OWNER, RUNS, WAIT, large_report, report

HOUR = 3600


def test_what_is_not_named_in_a_chart_is_its_rest():
    over_time, by_owner = charts_of(report([MONTH, OWNER], [RUNS], [["2026-03", f"u{n}", n] for n in range(1, 21)]))
    assert [series.name for series in over_time.legend] == [*(f"u{n}" for n in range(20, 13, -1)), "13 others"]
    assert over_time.blocks[-1].tooltip == "2026-03, 13 others: 91"
    assert [(bar.name, bar.label) for bar in by_owner.bars[-2:]] == [(["u9"], "9"), (["8 others"], "36")]
    assert by_owner.note == "The last bar is longer than the chart."


def test_several_figures_are_stacked_as_parts():
    rows = [["2026-03", "a", HOUR, 0, 3 * HOUR], ["2026-03", "b", HOUR, None, 0]]
    over_time, by_owner = charts_of(report([MONTH, OWNER], CAUSES, rows, CAUSES))
    assert by_owner.title == "Evicted, Failed and Removed hours by Owner"
    assert [block.tooltip for block in over_time.blocks] == ["2026-03, Evicted: 2.00", "2026-03, Removed: 3.00"]
    assert [[segment.width for segment in bar.segments] for bar in by_owner.bars] == [[25, 75], [100]]


def test_shares_and_durations_are_never_added_and_unknown_is_not_drawn():
    rows = [["2026-01", "a", 0.9], ["2026-01", "b", 0.8], ["2026-02", "a", None], ["2026-03", "a", 0.0]]
    (chart,) = charts_of(report([MONTH, OWNER], [EFFICIENCY], rows))
    assert (chart.blocks, sorted([point.y for point in line] for line in chart.lines)) == ([], [[10], [20], [100]])
    charts = [chart for figure in (WAIT, EFFICIENCY) for chart in charts_of(large_report(0, 20, [figure]))]
    assert [(len(chart.bars), chart.note[:19]) for chart in charts] == [(12, "The first 12 of 20;")] * 2


@pytest.mark.parametrize(
    ("highest", "unit", "words"),
    [
        (0, Unit.HOURS, ["0.0", "0.5"]),
        (90, Unit.HOURS, ["0.00", "0.01", "0.02", "0.03"]),
        (2, Unit.COUNT, ["0", "1", "2"]),
        (9100, Unit.MONEY, ["0", "2,500", "5,000", "7,500", "10,000"]),
        (0.3, Unit.SHARE, ["0%", "25%", "50%", "75%", "100%"]),
        (1.3, Unit.SHARE, ["0%", "50%", "100%", "150%"]),
        (5 * HOUR, Unit.DURATION, ["0 s", "2 h", "4 h", "6 h"]),
    ],
)
def test_an_axis_has_round_numbers(highest, unit, words):
    assert list(value_ticks(highest, unit).values()) == words


def test_the_calendar_is_unbroken_unless_a_date_is_far_astray():
    assert calendar({"2025-11", "2026-01"}) == ["2025-11", "2025-12", "2026-01"]
    assert calendar({"2028-02-28", "2028-03-01"}) == ["2028-02-28", "2028-02-29", "2028-03-01"]
    assert calendar({"1970-01-01", "2026-03-01"}) == ["1970-01-01", "2026-03-01"]
