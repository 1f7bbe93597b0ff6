"""The real `jobledger serve`, under a path prefix, in real Chromium."""

import os
import re
from contextlib import ExitStack, closing
from urllib.parse import quote

import pytest

from tests.servers import browser, machine
from tests.support.awkward_pool import DAG, HOSTILE, HOSTILE_JOB, MONTH, RESTLESS, RUNS, SHOWN
from tests.support.command import Jobledger

pytestmark = pytest.mark.slow

_FAULTS = """() => {
    const all = selector => [...document.querySelectorAll(selector)];
    const scrolls = each => each.scrollWidth > each.clientWidth + 1;
    const isNamed = each => each.labels?.length || each.ariaLabel || each.textContent.trim();
    return [
        ...[document.documentElement, ...all(".rows, .card")].filter(scrolls),
        ...all("blink, script, [onerror], [style], main img"),
        ...all("a, button, input:not([type=hidden]), select").filter(each => !isNamed(each)),
        ...all("[href], [src], [action]").filter(each => !(each.href || each.src || each.action).includes("/ledger/")),
        ...(all("h1").length == 1 ? [] : [document.body]),
    ].map(each => each.outerHTML.slice(0, 200));
}"""
_CONTRAST = """() => {
    const lightness = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(each => ((each / 255 + .055) / 1.055) ** 2.4)
        .reduce((sum, each, place) => sum + each * [.2126, .7152, .0722][place], .05);
    const behind = each => {
        const colour = getComputedStyle(each).backgroundColor;
        return colour.startsWith("rgba") ? behind(each.parentElement) : colour;
    };
    return Math.min(...[...document.querySelectorAll("a, p, small, dt, th, td, code, button, .badge")].map(each => {
        const ratio = lightness(getComputedStyle(each).color) / lightness(behind(each));
        return Math.max(ratio, 1 / ratio);
    }));
}"""


@pytest.fixture(scope="module")
def site(awkward_file, tmp_path_factory):
    """A tab that has opened the printed link, and a function that opens a path in it."""
    with ExitStack() as cleanup:
        try:
            tab = cleanup.enter_context(browser.tab())
        except machine.CannotRunHereError as error:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"Chromium cannot run here: {error}")
        jobledger = cleanup.enter_context(closing(Jobledger(tmp_path_factory.mktemp("site"))))
        jobledger.configure(labels=["Portal"], web={"prefix": "/ledger"})
        server = jobledger.start("serve", "--listen", "127.0.0.1:0", "--db", awkward_file)
        link = server.wait_for_log(r"Open ((\S+)/\?token=\S+)\n")
        # What the page's policy blocks, and a file that is missing, are both reported here.
        complaints = []
        tab.on("console", lambda message: "status of 400" in message.text or complaints.append(message.text))
        tab.goto(link[1])
        yield tab, lambda path: tab.goto(link[2] + path)
        assert complaints == []


def test_from_a_users_name_to_the_cause(site):
    tab, visit = site
    visit("/")
    assert "Last heartbeat" in tab.get_by_role("table", name="Schedulers").text_content()
    tab.get_by_role("searchbox", name="Job id or user").fill("alice")
    tab.keyboard.press("Enter")
    tab.wait_for_url("**/jobs?owner=alice")
    tab.get_by_label("outcome").select_option("failed")
    tab.get_by_role("button", name="Show").click()
    tab.wait_for_url("**/ledger/jobs?owner=alice&outcome=failed")
    assert re.search(r"3 failed\s+exit 3", tab.locator("tbody").inner_text())
    tab.get_by_role("link", name="90002.0-2").click()
    tab.get_by_role("link", name="90002.1").click()
    assert "Read its standard error in /e" in tab.get_by_role("region", name="Status and advice").inner_text()


def test_a_report_is_regrouped_downloaded_and_followed_to_its_jobs(site):
    tab, visit = site
    visit("/usage?group=physics")
    tab.get_by_role("link", name="Failures").click()
    tab.get_by_label("group by").select_option("owner")
    tab.get_by_role("button", name="Show").click()
    with tab.expect_download() as download:
        tab.get_by_role("link", name="Download CSV").click()
    assert download.value.path().read_text().splitlines()[1:] == ["alice,exit_code,3,10800.0,0"]
    tab.get_by_role("link", name="exit_code").click()
    assert tab.get_by_role("rowheader").all_inner_texts() == ["90002.0-2"]


def test_a_runs_charts_are_drawn_against_its_request(site):
    tab, visit = site

    def shares():
        found = []
        for plot in tab.locator(".plot").all():
            used, limit = (plot.locator(each).first.bounding_box() for each in ("rect", "circle"))
            found.append(used["height"] / (used["y"] + used["height"] - limit["y"] - limit["height"] / 2))
        return found

    visit(f"/jobs/{RESTLESS.job.job_id}")
    assert tab.get_by_role("heading", name=f"in run {RUNS}").count() == 2
    assert (shares(), tab.locator(".plot rect").count()) == (pytest.approx([0.25, 0.25], abs=0.01), 2 * 120)
    tab.get_by_role("link", name="Next").click()
    tab.get_by_role("link", name="Charts of run 1", exact=True).click()
    tab.wait_for_url("**run=1#charts")
    assert shares() == pytest.approx([0.5, 0.5], abs=0.01)


@pytest.mark.parametrize(
    ("path", "has_hostile_text"),
    [
        ("/", True),
        (f"/jobs?owner={quote(HOSTILE)}", True),
        (f"/jobs?{quote(HOSTILE)}=1", True),
        (f"/jobs/{quote(HOSTILE_JOB.job.id)}", True),
        (f"/jobs/{DAG.job.job_id}", True),
        (f"/jobs/{RESTLESS.job.job_id}", False),
        ("/usage?by=group,labels.Portal,day", True),
        (f"/statements/{MONTH}?by=group,owner", True),
        ("/budgets", False),
    ],
    ids=["front", "list", "error", "job", "dag", "samples", "usage", "statement", "budgets"],
)
def test_a_page_fits_its_screen_can_be_read_and_keeps_users_text_as_text(site, path, has_hostile_text):
    tab, visit = site
    visit(path)
    text = tab.locator("body").text_content()
    assert not re.search("[\x1b\u202e]", text)
    assert (SHOWN in text) == has_hostile_text
    for width, scheme in ((340, "dark"), (1280, "light")):
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(color_scheme=scheme)
        assert tab.evaluate(_FAULTS) == [], width
        assert tab.evaluate(_CONTRAST) >= 4.5, scheme
