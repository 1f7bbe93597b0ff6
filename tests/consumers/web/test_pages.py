"""What the pages and the API answer. test_browser.py has how they look, and what a click does."""

import html
import json
import math
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC
from functools import partial
from urllib.parse import quote

import pytest

from jobledger_consumers.billing.closing import billed_month, close_month
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.ledger.policy import NO_POLICY
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_consumers.web import drafts
from jobledger_consumers.web.app import create_app
from jobledger_consumers.web.login import ProxyLogin
from jobledger_consumers.web.settings import WebSettings
from jobledger_runtime.errors import SettingsError
from jobledger_schemas.events import Dag
from tests.support.awkward_pool import DAG, HOSTILE_JOB, MONTH, NODES, RESTLESS, RUNS
from tests.support.command import Jobledger
from tests.support.paper import at, job, policy, run
from tests.support.shared_pool import PERSONS

_LOGIN = ProxyLogin(WebSettings(domains=("*",), admins=("root",), leaders={"ana": ("physics.*",)}))


def site_of(open_store):
    client = create_app(_LOGIN, lambda: closing(open_store()), zone=UTC, labels=["Portal"]).test_client()

    def get(path, login="root", status=200):
        answer = client.get(path, headers={"X-Remote-User": login})
        assert answer.status_code == status, (path, answer.text)
        return answer

    return get


@pytest.fixture(scope="module")
def get(awkward_file):
    return site_of(lambda: SqliteStore(awkward_file, NO_POLICY, writable=False))


def words(answer):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", answer.text)).split())


def address_of(event):
    return f"/jobs/{quote(event.job.id, safe='')}"


def test_the_api_and_the_csv_files_are_what_the_commands_print(get, awkward_file, tmp_path):
    def printed(*arguments):
        return Jobledger(tmp_path)(*arguments, "--db", awkward_file).stdout

    assert get(f"/api{address_of(HOSTILE_JOB)}").text == printed("show", HOSTILE_JOB.job.id, "--json")
    sheet = get("/usage/failures?by=owner&from=1970&format=csv")
    assert sheet.text.splitlines() == printed("report", "failures", "--by", "owner", "--format", "csv").splitlines()
    assert sheet.headers["Content-Disposition"] == "attachment; filename=failures.csv"
    bill = json.loads(printed("statement", MONTH, "--by", "owner", "--format", "json"))
    assert get(f"/api/statements/{MONTH}?by=owner").json["rows"] == bill["rows"] != []


def test_the_api_lists_each_job_once_over_its_pages(get):
    found, address = [], "/api/jobs?owner=bob&limit=90"
    while address:
        page = get(address).json
        found, address = found + [job["id"] for job in page["jobs"]], page["next"]
    assert len(found) == len(set(found)) == NODES + 3
    (line,) = get("/api/jobs?name=scan&fold=yes").json["lines"]
    assert (line["numbers"], line["status"], line["reason"]) == ("90002.0-2", "3 failed", "exit 3")


def test_the_front_page_has_the_viewers_queue_usage_and_failures(get):
    mine = get("/api/", "alice").json
    assert mine["queue"] == {"running": 1, "idle": 0, "held": 0, "cores": 8, "gpus": 2, "unconfirmed": ["ap1"]}
    assert mine["usage"]["total"]["core_seconds"] == (RUNS * 4 * 50 + 3 * 60) * 60
    assert mine["waste"]["total"]["failed_core_seconds"] == 3 * 3600
    assert ([line["numbers"] for line in mine["failures"]], mine["status"]) == (["90002.0-2"], None)
    assert "Running 1 on 8 cores and 2 GPUs" in words(get("/", "alice"))
    assert "You have no jobs here yet" in words(get("/", "nobody"))


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("90002.1", "/jobs/90002.1"),
        ("90001", "/jobs/90001"),
        ("90002", "/jobs?cluster=90002"),
        ("90002.0-2", "/jobs?cluster=90002"),
        ("8[1,3-5,...].pbs1", "/jobs?cluster=8"),
        ("ap2#90003.0", "/jobs/ap2%2390003.0"),
        (" bob ", "/jobs?owner=bob"),
        ("physics", "/jobs?group=physics"),
        ("scan", "/jobs?name=scan"),
        ("node1", "/jobs?host=node1"),
        ("//example.org", "/jobs?owner=//example.org"),
    ],
)
def test_the_search_box_leads_to_a_job_or_a_list(get, text, target):
    assert get(f"/search?q={quote(text)}", status=303).location == target


@pytest.mark.parametrize(
    ("path", "named"),
    [
        ("/?page=2", "“page”"),
        ("/jobs?ownr=bob", "Did you mean owner?"),
        ("/jobs?from=March", "“from”"),
        ("/jobs?from=2026-04&to=2026-03", "“from” must be before “to”"),
        ("/jobs?from=7d&from=8d", "“from” only once"),
        ("/jobs?failure_class=x", "“failure_class”"),
        ("/jobs?label=x", "“label”"),
        ("/jobs?limit=1001", "“limit”"),
        pytest.param(f"/jobs?name={'x' * 40_000}", "“name” is longer", id="long"),
        ("/jobs?after=x", "“after”"),
        ("/jobs/ap1", "write # as %23"),
        ("/usage?by=colour", "“by”"),
        ("/usage?by=day&to=9999&from=1970", "“to”"),
        ("/usage?month=13", "“month”"),
        ("/usage?format=xml", "“format”"),
        ("/usage?label=a%20b=c", "“label”"),
        ("/usage/failures?by=host", "“by”"),
        ("/budgets?owner=bob", "“owner”"),
        ("/statements/2026-13", "is no month"),
        ("/statements/last?by=host", "“by”"),
    ],
)
def test_a_bad_parameter_is_named(get, path, named):
    assert named in words(get(path, status=400))
    assert named in get(f"/api{path}", status=400).json["error"]["message"]


def test_a_fault_in_the_settings_is_told_only_to_an_admin():
    def open_store():
        raise SettingsError("The api_key is wrong", "Correct it.")

    get = site_of(open_store)
    assert ["api_key" in get("/usage", login, status=503).text for login in ("alice", "root")] == [False, True]


def test_an_empty_filter_is_dropped_from_a_form_and_refused_from_a_program(get):
    assert get("/jobs?owner=bob&state=&from=", status=303).location == "/jobs?owner=bob"
    assert get("/api/jobs?owner=", status=400).json == {"error": {"status": 400, "message": "“owner” is empty."}}


def test_what_is_missing_or_ambiguous_says_so(get):
    for path in ("/nowhere", "/jobs/77777.0", "/usage/colour"):
        assert "Nothing was found" in words(get(path, status=404))
        assert get(f"/api{path}", status=404).json["error"]["status"] == 404
    assert "proxy" in get("/api/jobs", "", status=403).json["error"]["message"]
    assert "90003.0 fits 2 jobs" in words(get("/jobs/90003.0"))
    assert len(get("/api/jobs/90003.0", status=409).json["matches"]) == 2
    assert "No job has the owner 'bobb'. Did you mean bob?" in words(get("/jobs?owner=bobb"))


def test_a_large_dag_and_many_runs_are_paged(get):
    first, last = words(get(address_of(DAG))), words(get(f"{address_of(DAG)}?page=99"))
    assert first.index("inner failed") < first.index("Level 2") < first.index("step0 succeeded")
    assert (f"1 to 200 of {NODES + 2} nodes" in first, f"step{NODES - 1} " in first) == (True, False)
    assert f"step{NODES - 1} " in last
    assert f"26 to {RUNS} of {RUNS} runs" in words(get(f"{address_of(RESTLESS)}?page=2"))
    assert "“run”" in words(get(f"{address_of(RESTLESS)}?run=99", status=400))


def test_a_dag_says_what_it_leaves_out(tmp_path):
    open_store = partial(SqliteStore, tmp_path / "new.db", NO_POLICY, writable=True)
    manager = Dag(manager=True, cluster_id=1, nodes_total=2, nodes_done=0, nodes_failed=1)
    dag = job(run("10:00", None), group="physics", dag=manager, chargeable=False)
    runs = {"bad": run("10:00", "11:00", code=3), "busy": run("10:00", None)}
    nodes = [job(each, outcome="failed", dag=Dag(name, dag.job.id, dag.job.id)) for name, each in runs.items()]
    with closing(open_store()) as store:
        index_events(store, [dag, *nodes])
    own, led = (words(site_of(open_store)(address_of(dag), login)) for login in ("alice", "ana"))
    assert ("bad failed" in own, "Left out 1 run not yet ended" in own, "you lead" in own) == (True, True, False)
    assert ("bad failed" in led, "POST script" in led, "groups that you lead" in led) == (False, False, True)


def test_a_part_of_a_bill_says_that_it_is_one(get):
    for path in (f"/statements/{MONTH}", f"/statements/{MONTH}?format=csv", f"/api/statements/{MONTH}"):
        assert "only the jobs that alice may see" in get(path, "alice").text
        assert "may see" not in get(path).text
    assert "may see" not in get(f"/statements/{MONTH}?group=physics", "ana").text
    assert "You lead no group that has a budget" in words(get("/budgets", "alice"))
    assert "group physics lasts" in words(get("/budgets", "ana"))


def test_a_slow_draft_is_shared_says_its_age_and_ends_when_the_month_is_closed(tmp_path, monkeypatch):
    open_store = partial(SqliteStore, tmp_path / "new.db", policy(prices=[{"core_hour": 1}]), writable=True)
    get, start = site_of(open_store), at("2026-04-02")

    def after(seconds, login="root", new_job_of=None):
        monkeypatch.setattr(time, "time", lambda: start + seconds)
        if new_job_of:
            with closing(open_store()) as store:
                index_events(store, [job(run("10:00", "11:00"), owner=new_job_of)])
        bill = get("/api/statements/2026-03", login).json
        return bill["total"]["amount"], "This draft is as of 2026-04-02" in "".join(bill["warnings"])

    monkeypatch.setattr(drafts, "SLOW_SECONDS", math.inf)
    assert after(0, new_job_of="alice") == ("1.00", False)
    monkeypatch.setattr(drafts, "SLOW_SECONDS", 0)
    assert after(1, "bob", new_job_of="bob") == ("1.00", False)
    assert (after(2, new_job_of="bob"), after(3, "bob")) == (("2.00", True), ("1.00", True))
    assert after(1 + drafts.KEPT_SECONDS) == ("3.00", False)
    with closing(open_store()) as store:
        close_month(store, "2026-03", UTC, start, force=True)
    assert get("/api/statements/2026-03").json["draft"] is False


def test_a_draft_does_not_wait_for_ever_behind_another(get, monkeypatch):
    def work_out(*arguments):
        with ThreadPoolExecutor() as other:
            assert other.submit(get, "/statements/2001-02", status=503).result().headers["Retry-After"] == "60"
        return billed_month(*arguments)

    monkeypatch.setattr(drafts, "WAIT_SECONDS", 0)
    monkeypatch.setattr(drafts, "billed_month", work_out)
    assert "Nothing was used" in words(get("/statements/2001-01"))


def test_each_page_of_an_empty_store_says_why_it_is_empty(tmp_path):
    get = site_of(lambda: SqliteStore(tmp_path / "new.db", NO_POLICY, writable=True))
    for path in ("/", "/jobs", "/usage?by=day", "/usage/hosts", "/statements", "/statements/last", "/budgets"):
        assert 'class="empty"' in get(path).text


def test_the_pages_have_their_figures_on_either_store(shared_pool):
    get, person = site_of(shared_pool.open), PERSONS["apple"]
    # The first person runs a job on one core, the second on two, and so on.
    assert f"Running {len(PERSONS)} on {sum(range(len(PERSONS) + 1))} cores" in words(get("/"))
    assert f"{person.failed.job_id} failed exit 3" in words(get("/jobs?from=2026-03&to=2026-04&outcome=failed"))
    assert "apple-node failed" in words(get(f"/jobs/{person.dag.job_id}"))
    assert get(f"/api/jobs/{quote(person.alias)}").json["job"]["id"] == person.running.id
    assert "apple 2 2 8.00" in words(get("/usage?by=group&month=2026-03"))
    assert "2026-03 closed" in words(get("/statements"))
    assert "apple Core hours 4.00 2.00 8.00" in words(get("/statements/2026-03"))
