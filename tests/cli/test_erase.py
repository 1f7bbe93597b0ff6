"""`erase`, as an admin uses it. Every text of the person's has the name or a secret in it."""

import json
import os
import re
import subprocess
import time
from contextlib import closing

import pytest
from click.testing import CliRunner

from jobledger.commands.erase import erase
from jobledger_consumers.notify.outbox import Outbox
from jobledger_consumers.stores.elasticsearch.erasing import ElasticsearchEraser
from tests.consumers.conftest import ledger  # noqa: F401
from tests.support import captures, released
from tests.support.folding import events_of
from tests.support.queue_logs import T0, text
from tests.support.samples import watch

NAME = "zelda"
TRACES = re.compile(rb"zelda|s3cret", re.IGNORECASE)
DAY = 86_400
POLICY = {
    "currency": "EUR",
    "groups": [
        {"field": "ad.Lab", "value": r"\g<0>"},
        {"field": "owner", "matches": "zelda|bob", "value": "physics"},
    ],
    "projects": [{"field": "ad.Iwd", "matches": r"/home/\w+/(\w+)/.*", "value": r"\1"}],
    "prices": [
        {"core_hour": 1},
        {"core_hour": 3, "groups": ["physics"]},
        {"core_hour": 7, "groups": ["zelda_lab"]},
    ],
}


def submit(log, cluster, at, owner=NAME, **more):
    secret = "s3cret" if owner == NAME else "plain"
    attributes = {
        "Iwd": f"/home/{owner}/higgs/{secret}",
        "JobBatchName": f"{secret}-batch",
        "Campaign": "spring",
        "Mail": f"{secret}@example.org",
    }
    return log.submit(cluster, at, owner=owner, **{name: text(value) for name, value in (attributes | more).items()})


def work(log, cluster, at, owner=NAME, **more):
    job = submit(log, cluster, at, owner, **more)
    log.start(job, at + 10)
    log.complete(job, at + 3610)


@pytest.fixture
def site(ledger, log, jobledger, monkeypatch):  # noqa: F811
    """March is closed and pruned, April is closed with an adjustment, and one job of May is still running."""
    store = {"elasticsearch": {"url": ledger.server.url, "prefix": ledger.prefix}} if ledger.server else {}
    retention = {"jobs_days": (kept := int((time.time() - T0) / DAY) - 20), "runs_days": kept}
    jobledger.configure(labels=["Campaign", "Mail"], policy=POLICY, retention=retention, **store)
    db = [] if ledger.server else ["--db", "ledger.db"]
    # A server takes half a minute to move its leases on.
    monkeypatch.setattr(ElasticsearchEraser, "_await_leases", lambda *_: None)
    monkeypatch.chdir(jobledger.folder)

    def command(*arguments, **options):
        return jobledger(*arguments, *db, **options)

    def erasing(*arguments):
        done = CliRunner().invoke(erase, ["--owner", NAME, "--config", str(jobledger.config), *db, *arguments])
        assert done.exit_code == 0, done.exception
        return done.stdout

    command.erase = erasing
    work(log, 1, 0)
    work(log, 2, 0, "bob")
    command("ingest", log.path)
    command("close", "2026-03")
    work(log, 3, DAY, Lab="zelda_lab")
    work(log, 4, 35 * DAY, Lab="zelda_lab", AcctGroupUser="Zelda.S3cret", AccountingGroup="Zelda.S3cret")
    work(log, 5, 35 * DAY, "malice")
    dag = log.submit(6, 35 * DAY, owner=NAME, JobUniverse=7, Cmd=text("/usr/bin/condor_dagman"), Iwd=text("/s3cret"))
    log.set(dag, Arguments=text("-Dag s3cret.dag"))
    log.start(dag, 35 * DAY)
    node = submit(log, 7, 35 * DAY + 1, DAGNodeName="s3cret_node")
    log.set(node, DAGManJobId=6)
    log.status(node, 5, 35 * DAY + 5, HoldReason=text("No /home/zelda/s3cret"), HoldReasonCode=13, NumHolds=1)
    log.status(node, 3, 35 * DAY + 9, RemoveReason=text("via condor_rm (by user zelda)"))
    log.destroy(node)
    log.complete(dag, 35 * DAY + 20)
    log.start(submit(log, 8, 65 * DAY), 65 * DAY + 10)
    command("ingest", log.path)
    command.samples = watch(
        "4.0", 35 * DAY + 10, [1, 2, 3], owner=NAME, script="zelda_loss", at=35 * DAY, script_problems={"s3cret": "x"}
    )
    ledger.index(command.samples)
    command("close", "2026-04")
    command("prune")
    return command


def figures(site):
    """Reports and statements with no regard to order, and with one word for the name and the pseudonym."""
    period = ("--from", "2026-03", "--to", "2026-05")
    outputs = [
        site("report", *period, "--by", by, "--format", "csv") for by in ("owner,group,project", "labels.Campaign")
    ]
    outputs.append(site("report", "failures", *period, "--format", "csv"))
    months = ("2026-03", "2026-04", "2026-05")
    outputs += [site("statement", month, "--by", "group,user,project", "--format", "csv") for month in months]
    # Each `prune` has a later cutoff, which the warnings give.
    texts = (each.stdout + re.sub(r"\d\d:\d\d:\d\d", "", each.stderr) for each in outputs)
    return [sorted(re.sub(r"erased-\w{8}", NAME, each).splitlines()) for each in texts]


def traces(ledger, site, folder):  # noqa: F811
    # In another process: closing a file here would drop the locks that SQLite holds on it.
    files = subprocess.check_output(["cat", os.devnull, *folder.glob("ledger.db*")])
    found = [site("export", "all").stdout.encode(), files]
    if ledger.server:
        ledger.server.ask("POST", f"/{ledger.prefix}-*/_refresh")
        found.append(json.dumps(ledger.server.search(f"{ledger.prefix}-*", size=1000)).encode())
    return {each[max(trace.start() - 40, 0) : trace.end() + 20] for each in found for trace in TRACES.finditer(each)}


def test_no_trace_is_left_or_comes_back_and_every_figure_stays(site, ledger, log, jobledger, tmp_path):  # noqa: F811
    if not ledger.server:
        with closing(Outbox(tmp_path / "ledger.db.outbox", create=True)) as outbox:
            released.notifying(outbox, events_of(log.path))
    before, old_backup = figures(site), site("export", "all").stdout
    assert "zelda_lab" in str(before)
    (tmp_path / "old").write_text(old_backup)

    found = "4 jobs (1 unfinished)"
    assert f"Would erase of zelda: {found}, the samples of 1 job, lines in 2 closed months" in site.erase("--dry-run")
    assert site("export", "all").stdout == old_backup
    said = site.erase("--yes")
    assert all(words in said for words in ("Kafka", "Dead letters", "schedds'", "Earlier backups", "Your settings"))
    assert traces(ledger, site, tmp_path) == set()
    assert figures(site) == before
    erased = site("export", "all").stdout
    assert "has been erased before" in site.erase("--yes")
    assert site("export", "all").stdout == erased

    assert "Installed" not in site("reprocess").stderr
    site("audit", log.history, "--from", "2026-04")
    site("audit", log.history, "--repair")
    site("ingest", log.path, log.history, "old")
    ledger.index(site.samples)
    site("prune")
    assert traces(ledger, site, tmp_path) == set()
    assert figures(site) == before

    log.complete("8.0", 65 * DAY + 7210)
    site("ingest", log.path)
    (job,) = (each for each in map(json.loads, site("export", "jobs").stdout.splitlines()) if each["job_id"] == "8.0")
    assert (job["outcome"], job["group"], job["project"], job["cost"]) == ("succeeded", "physics", "higgs", 6)
    site("close", "2026-05")
    assert json.loads(site("statement", "2026-05", "--format", "json").stdout)["adjustments"] == []
    assert traces(ledger, site, tmp_path) == set()

    (tmp_path / "new").write_text(site("export", "all").stdout)
    jobledger("ingest", "new", "old", log.history, "--db", "restored.db")
    assert not TRACES.search((tmp_path / "restored.db").read_bytes())
    jobledger("ingest", "old", "new", "--db", "caught-up.db")
    assert not TRACES.search(jobledger("export", "all", "--db", "caught-up.db").stdout.encode())

    later = int(time.time()) + 60 - T0
    log.start(submit(log, 9, later), later)
    site("ingest", log.path)
    (job,) = (each for each in map(json.loads, site("export", "jobs").stdout.splitlines()) if each["job_id"] == "9.0")
    assert (job["owner"], job["group"], job["name"]) == (NAME, "physics", "s3cret-batch")


def test_it_asks_first_and_suggests_a_name(jobledger, log):
    work(log, 1, 0)
    jobledger("ingest", log.path)
    assert "Did you mean zelda?" in jobledger.error("erase", "--owner", "Zelde", status=1)
    assert "must be the name" in jobledger.error("erase", "--owner", "", status=2)
    for answer in ("", "n\n"):
        assert "Nothing was erased" in jobledger("erase", "--owner", NAME, stdin=answer, status=1).stderr
    assert jobledger.export("jobs")[0]["owner"] == NAME
    jobledger("erase", "--owner", NAME, stdin="y\n")
    pseudonym = jobledger.export("jobs")[0]["owner"]
    assert "is the pseudonym" in jobledger.error("erase", "--owner", pseudonym, status=2)
    assert pseudonym in jobledger("show", "1.0").stdout


def test_run_keeps_them_out_of_its_checkpoint(jobledger, tmp_path):
    path = tmp_path / "jobs.log"
    # Without the header of a global log, its jobs are those of the file's owner.
    path.write_bytes((captures.DATA / "eventlogs/basic.log").read_bytes().partition(b"...\n")[2])
    jobledger("ingest", path, "--db", "whole.db")
    jobs = jobledger.export("jobs", "--db", "whole.db")
    owner = next(job["owner"] for job in jobs if job["owner"])
    for _ in range(2):
        service = jobledger.start("run", path)
        service.wait_until(lambda: len(jobledger.export("jobs")) == len(jobs), "all jobs")
        jobledger("erase", "--owner", owner, "--yes")
        service.stop()
        assert f'"{owner}"'.encode() not in (tmp_path / "jobledger.db").read_bytes()
    assert [job["core_seconds"] for job in jobledger.export("jobs")] == [job["core_seconds"] for job in jobs]


def test_it_points_out_the_name_in_jobs_of_no_known_owner(jobledger):
    jobledger("ingest", captures.DATA / "eventlogs/dags.log")
    assert "of no known owner with this name" in jobledger.error("erase", "--owner", "alice", status=1)


def test_it_points_out_a_name_that_only_others_jobs_have(jobledger, log):
    work(log, 1, 0, "bob", Supervisor=NAME)
    jobledger("ingest", log.path)
    assert "but 1 job of others with that name" in jobledger.error("erase", "--owner", NAME, status=1)
