"""A scheduler that is one folder and one entry in the catalog works in every command that reads sources."""

import gzip
import re
import sys

import pytest

from tests.servers.machine import free_port
from tests.support.captures import CAPTURES, PROJECT
from tests.support.command import Jobledger
from tests.support.doctor import doctor

FIRST = "TOY 1 alice 1700000000 1700000100 0\n"
SECOND = "TOY 2 bob 1700000200 1700000230 3\n"
BOTH = [("1", "alice", "succeeded", 100), ("2", "bob", "failed", 30)]


@pytest.fixture
def toy(tmp_path):
    command = Jobledger(tmp_path, [sys.executable, "-m", "tests.support.toy_scheduler"])
    command.environment["PYTHONPATH"] = str(PROJECT)
    (tmp_path / "toy.log").write_text(FIRST)
    yield command
    command.close()


def toy_jobs(command):
    jobs = (job for job in command.export("jobs") if job["system"] == "toy")
    return [(job["job_id"], job["owner"], job["outcome"], job["wall_seconds"]) for job in jobs]


def test_ingest_finds_its_files_in_a_folder_and_reads_them_beside_others(toy, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/saved.gz").write_bytes(gzip.compress((FIRST + SECOND).encode()))
    printed = toy("ingest", "logs", "toy.log", CAPTURES / "basic/history").stdout
    assert "Read 31 jobs from 1 history file.\nRead 3 jobs from 2 toy log files." in printed
    assert toy_jobs(toy) == BOTH
    (tmp_path / "notes").write_text("Nothing of use.\n")
    assert "a toy log, or a folder" in toy.error("ingest", "notes", status=1)


def test_run_follows_it_by_its_path_and_goes_on_by_its_section(toy, tmp_path):
    service = toy.start("run", "toy.log")
    service.wait_until(lambda: toy_jobs(toy) == BOTH[:1], "the first job")
    service.stop()
    with (tmp_path / "toy.log").open("a") as log:
        log.write(SECOND)
    toy.configure(toy={"log": "toy.log"})
    service = toy.start("run", JOBLEDGER_HEARTBEAT_SECONDS="0")
    service.wait_until(lambda: toy_jobs(toy) == BOTH, "the second job")
    service.wait_for_metric("jobledger_store_events_total", lambda events: events == 1)


def test_its_section_is_checked_and_overridden_like_any_other(toy):
    toy("ingest", "toy.log", JOBLEDGER_TOY_NAME="lab")
    assert [job["id"] for job in toy.export("jobs")] == ["lab#1#1700000000"]
    toy.configure(toy={"logg": "toy.log"})
    assert "Did you mean log?" in toy.error("ingest", "toy.log", status=2)


def test_a_path_in_its_section_starts_at_the_settings_file(toy, tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/settings.toml").write_text('toy.log = "../toy.log"')
    assert f"{tmp_path}/etc/../toy.log exists" in doctor(toy, "--config", "etc/settings.toml").ok


def test_doctor_checks_it_unasked(toy):
    report = doctor(toy, JOBLEDGER_TOY_LOG="toy.log")
    assert (report.parts, "The toy log toy.log exists" in report.ok) == (["toy", "run"], True)
    assert "Set [toy] log" in doctor(toy, "toy", status=1, JOBLEDGER_TOY_LOG="misspelt").problem


def test_it_has_a_producer_to_which_the_others_refer(toy):
    toy.configure(toy={"log": "toy.log"}, kafka={"bootstrap_servers": f"127.0.0.1:{free_port()}"})
    toy.start("produce", "toy").wait_for_log(r"Following \S+/toy.log into")
    assert "`jobledger produce toy`" in toy.error("produce", "eventlog", "toy.log", status=1)


def test_openpbs_too_is_known_only_to_the_catalog():
    modules = (path for package in ("cli", "producers") for path in (PROJECT / package).rglob("*.py"))
    outside = (path for path in modules if "openpbs" not in path.relative_to(PROJECT).parts)
    assert [path.name for path in outside if "jobledger_producers.openpbs" in path.read_text()] == ["catalog.py"]


def test_the_walk_through_quotes_the_toy_as_it_is():
    page = (PROJECT / "docs/internals/adding-a-source.md").read_text()
    kind = (PROJECT / "tests/support/toy_scheduler/kind.py").read_text()
    *quoted, _catalog = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert quoted
    assert [block for block in quoted if block not in kind] == []
