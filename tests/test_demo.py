"""`make demo` on a host that has a site's settings, and the commands that it prints."""

import re
import sqlite3
import subprocess
import sys
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest

from examples.demo.pool import DAY, HOUR, Ending, Pool
from tests.support.command import Service
from tests.support.queue_logs import T0

PROJECT = Path(__file__).parents[1]


def test_the_demo_leaves_a_site_alone_and_its_commands_work_as_printed(jobledger):
    folder = jobledger.folder
    (folder / "examples").symlink_to(PROJECT / "examples")
    (folder / ".venv").symlink_to(Path(sys.executable).parents[1])
    # Whatever read one of these would fail.
    for name in ("jobledger.toml", "jobledger.db", "demo.db"):
        (folder / name).write_text("not to be read")
    shell = {"cwd": folder, "env": jobledger.environment}

    def run(command):
        return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True, **shell).stdout

    printed = run("JOBLEDGER_TIMEZONE=Nowhere .venv/bin/python -m examples.demo")
    assert {(folder / name).read_text() for name in ("jobledger.toml", "jobledger.db")} == {"not to be read"}
    assert re.search(r"(?m)^dragonology .*\d\.\d\d$", printed)
    with closing(sqlite3.connect(folder / "demo.db")) as database:
        made_up = "FROM jobs WHERE scheduler = 'ap.demo.example'"
        ((count, states),) = database.execute(f"SELECT count(*), count(DISTINCT state) {made_up}")
        assert (f"with {count:,} jobs" in printed, states) == (True, 4)
        assert database.execute(f"SELECT DISTINCT flags {made_up}").fetchall() == [("[]",)]
        assert database.execute("SELECT count(*) FROM jobs").fetchone() == (count + 35,)
        assert database.execute("SELECT count(*) FROM samples").fetchone()[0] > 1000
        assert database.execute("SELECT count(*) FROM readings WHERE used_cores <= cores").fetchone()[0] > 2800

    jobs, show, serve = re.findall(r"(?m)^  (\.venv/.*)$", printed)
    assert "900 GiB" in run(jobs)
    assert re.search(r"field4 +failed", run(show))
    site = Service(serve.split(), folder / "serve.log", **shell)
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
    try:
        with browser.open(site.wait_for_log(r"Open (http\S+)")[1], timeout=60) as page:
            assert page.status == 200
    finally:
        site.kill()


@pytest.mark.parametrize("now", [T0, T0 + 5 * DAY + 17 * HOUR], ids=["Monday morning", "Sunday night"])
def test_the_pool_is_the_same_each_time_and_always_has_jobs_running_and_held(now):
    clusters = Pool(now).clusters
    assert clusters == Pool(now).clusters
    runs = [run for cluster in clusters for job in cluster.jobs for run in job]
    assert sum(run.start <= now < run.end for run in runs) >= 15
    assert {run.ending for run in runs if now - DAY < run.end <= now} >= {Ending.OUT_OF_MEMORY, Ending.INPUT_MISSING}
