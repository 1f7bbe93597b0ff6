"""A statement's page, as a browser lays it out."""

import os
from decimal import Decimal

import pytest

from jobledger_consumers.billing.statement import group_statements, statement_of
from jobledger_consumers.billing.statement_formats import group_page, html_page
from tests.consumers.billing.made_up import HOUR, LINES, billed, line
from tests.servers import browser, machine

HOSTILE = "\"'></title></style><script>document.title='ran'</script><img src=x>{{ 7 * 7 }}\x1b\u202e" + "x" * 300
_SMALL_USERS = [line("physics.cms", f"user{number}", core_seconds=280) for number in range(5)]
_MEASURES = """page => {
    const all = selector => [...page.querySelectorAll(selector)];
    const rows = selector => all(selector).map(row => [...row.cells].map(cell => cell.textContent.trim()));
    return {
        text: page.body.textContent,
        tags: all("*").map(each => each.localName),
        spills: [page.documentElement, ...all(".rows")].some(each => each.scrollWidth > each.clientWidth),
        totals: all("dd").map(each => each.textContent),
        items: rows(".used, .adjusted"),
        sums: rows(".items .sum"),
        users: rows(".users tbody tr:not(.payer), .users tfoot tr"),
    };
}"""


def page_of(group, month):
    return group_page(next(group_statements(month, ["owner"], [group])))


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    pages = {
        "site": html_page(statement_of(billed(*LINES), ["group"])),
        "physics": page_of("physics", billed(*LINES, *_SMALL_USERS, problems=["biology has unpriced runs."])),
        "hours": page_of("a.b", billed(line("a.b", tariff=None, core_seconds=HOUR), currency=None)),
        "hostile": page_of(
            HOSTILE, billed(line(HOSTILE, HOSTILE, core_seconds=HOUR), problems=[HOSTILE], currency=HOSTILE[:30])
        ),
    }
    try:
        found = browser.measure(tmp_path_factory.mktemp("pages"), [(page, 360) for page in pages.values()], _MEASURES)
    except machine.CannotRunHereError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"Chromium cannot run here: {error}")
    return dict(zip(pages, found, strict=True))


pytestmark = pytest.mark.slow


def amounts(rows):
    return [Decimal(row[-1] or 0) for row in rows]


def test_the_items_the_subtotals_and_the_users_each_add_up_to_the_total(seen):
    page = seen["physics"]
    assert page["totals"] == ["77.75 EUR", "76.85 EUR", "0.90 EUR"]
    assert page["sums"] == [["Subtotal", "76.63"], ["Subtotal", "1.12"], ["Total", "77.75"]]
    assert page["items"][0] == ["Core hours", "1,234.60", "0.05", "61.73"]
    assert page["users"][-2:] == [["Rounding", "0.02"], ["Total", "77.75"]]
    assert sum(amounts(page["items"])) == sum(amounts(page["users"][:-1])) == Decimal("77.75")
    assert ["Subtotal", "76.63"] in seen["site"]["sums"]


def test_a_groups_page_names_no_other_group(seen):
    assert [name for name in ("biology", "dave", "erin") if name in seen["physics"]["text"]] == []
    assert "Adjustment for 2026-08: usage that arrived late" in seen["physics"]["text"]


def test_a_page_of_hours_has_no_amounts(seen):
    page = seen["hours"]
    assert (page["items"], page["users"]) == ([["Core hours", "1.00"]], [["alice", "1.00"]])
    assert "included in the statement of a." in page["text"]


def test_the_amounts_are_in_view_on_a_phone(seen):
    assert [name for name in ("site", "physics", "hours") if seen[name]["spills"]] == []


def test_users_text_stays_text(seen):
    assert not {"script", "img"} & set(seen["hostile"]["tags"])
    assert r"<img src=x>{{ 7 * 7 }}\x1b\u202e" in seen["hostile"]["text"]
