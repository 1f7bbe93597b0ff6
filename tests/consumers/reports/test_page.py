"""The report's page, as a browser lays it out."""

import os
import re

import pytest

from jobledger_consumers.reports.formats import html_page
from jobledger_consumers.reports.report import Column, Unit
from tests.servers import browser, machine
from tests.support.reports import CORE, DAY, EFFICIENCY, HOST, MONTH, OWNER, WAIT, large_report, report

HOUR = 3600
MARKUP = "\"'></title></style><script>document.title='ran'</script><img src=x>{{ 7 * 7 }}&amp;"
HOSTILE, SHOWN = f"{MARKUP}\x1b[2J\n\u202egpj.é\ud800", rf"{MARKUP}\x1b[2J\n\u202egpj.é\ud800"
_LABEL, _FIGURE = Column("label", HOSTILE, Unit.TEXT), Column("cost", HOSTILE, Unit.MONEY)
_SMALL = [["2026-03-01", "a", 3 * HOUR], ["2026-03-01", None, HOUR], ["2026-03-03", "a", HOUR]]
PAGES = {
    "small": (html_page(report([DAY, OWNER], [CORE], _SMALL, warnings=["ap1 is silent."])), 1000),
    "one": (html_page(report([MONTH, OWNER, HOST], [CORE, WAIT], [["2026-03", "a", "n" * 900, 0, None]])), 360),
    "empty": (html_page(report([DAY, OWNER], [CORE], [], warnings=["There is a gap."])), 360),
    "large": (html_page(large_report(50, 100)), 1600),
    "narrow": (html_page(large_report(31, 20)), 360),
    "lines": (html_page(large_report(31, 9, [CORE, EFFICIENCY], [EFFICIENCY])), 360),
    "hostile": (
        html_page(
            report([DAY, _LABEL], [_FIGURE], [["2026-03-01", HOSTILE, 1]], warnings=[HOSTILE])._replace(
                title=HOSTILE, scope=HOSTILE, currency=HOSTILE
            )
        ),
        360,
    ),
    # What the policy does, should escaping ever fail.
    "tampered": (html_page(report([], [CORE], [[1]])).replace("<main>", "<script>document.title='ran'</script>"), 360),
}
_MEASURES = """page => {
    const all = selector => [...page.querySelectorAll(selector)];
    const boxes = selector => all(selector).map(each => each.getBoundingClientRect());
    const texts = selector => all(selector).map(each => each.textContent);
    const dates = boxes(".dates text").filter(box => box.width);
    return {
        title: page.title,
        tags: [...new Set(all("*").map(each => each.localName))],
        spills: page.documentElement.scrollWidth > page.documentElement.clientWidth,
        table_scrolls: all(".rows").some(each => each.scrollWidth > each.clientWidth),
        dates_collide: dates.some((box, place) => place > 0 && box.left < dates[place - 1].right),
        warnings: texts(".warnings li"),
        totals: texts("dd"),
        legend: texts(".legend bdi"),
        rows: all("tbody tr, tfoot tr").map(row => [...row.cells].map(cell => cell.textContent)),
        plot: boxes(".timeline > svg")[0],
        blocks: boxes(".plot rect"),
        bars: boxes(".bar rect").map(box => box.width),
        empty: texts(".empty"),
    };
}"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    try:
        measured = browser.measure(tmp_path_factory.mktemp("pages"), PAGES.values(), _MEASURES)
    except machine.CannotRunHereError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"Chromium cannot run here: {error}")
    return dict(zip(PAGES, measured, strict=True))


@pytest.mark.slow
def test_the_browser_draws_the_numbers_to_scale(seen):
    page = seen["small"]
    assert (page["warnings"], page["totals"], page["legend"]) == (["ap1 is silent."], ["5.00"], ["a", "(none)"])
    assert page["rows"] == [
        ["2026-03-01", "a", "3.00"],
        ["2026-03-01", "(none)", "1.00"],
        ["2026-03-03", "a", "1.00"],
        ["Total", "5.00"],
    ]
    plot, (lower, upper, later) = page["plot"], page["blocks"]
    assert [block["height"] / plot["height"] for block in page["blocks"]] == pytest.approx([0.75, 0.25, 0.25], abs=0.01)
    assert (lower["bottom"], upper["bottom"]) == pytest.approx((plot["bottom"], lower["top"]), abs=1)
    assert later["left"] - lower["left"] == pytest.approx(plot["width"] * 2 / 3, abs=1), "the idle day keeps its place"
    assert page["bars"][0] == pytest.approx(4 * page["bars"][1], abs=1)


@pytest.mark.slow
def test_every_shape_fits_its_screen_and_keeps_every_row(seen):
    assert [name for name, page in seen.items() if page["spills"] or page["dates_collide"]] == []
    assert (len(seen["large"]["rows"]), seen["large"]["table_scrolls"]) == (5001, False)
    assert seen["one"]["rows"][0] == ["2026-03", "a", "n" * 900, "0.00", "-"]
    assert (len(seen["empty"]["empty"]), seen["empty"]["warnings"]) == (1, ["There is a gap."])


@pytest.mark.slow
def test_users_text_stays_text(seen):
    page = seen["hostile"]
    assert (page["title"], page["warnings"], page["legend"], page["rows"][0][1]) == (SHOWN, [SHOWN], [SHOWN], SHOWN)
    assert set(page["tags"]) == set(seen["small"]["tags"])
    assert "script" in seen["tampered"]["tags"]
    assert seen["tampered"]["title"] == "Usage"


def test_a_page_is_plain_ascii_and_names_no_other_resource():
    for name in ("large", "lines", "empty"):
        assert not re.search(r"src=|href=|url\(|@import|<script|//", PAGES[name][0])
    assert re.fullmatch("[\n -~]+", PAGES["hostile"][0])
