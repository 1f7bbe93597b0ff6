"""Event logs through the commands, as an ordinary user has them."""

import shutil

import pytest

from tests.support import captures

LOG = captures.DATA / "eventlogs/basic.log"


def outcomes(jobledger, *arguments):
    return {job["job_id"]: job["exit_code"] for job in jobledger.export("jobs", *arguments) if job["outcome"]}


def expected():
    return {job["job_id"]: job["exit_code"] for job in captures.expected_jobs("basic").values()}


def test_ingest_takes_one_any_number_of_times(jobledger):
    for _ in range(2):
        assert "Read 31 jobs from 1 event log file" in jobledger("ingest", LOG).stdout
    assert outcomes(jobledger) == expected()
    assert len(jobledger.export("runs")) == 31


def test_run_follows_one_through_a_restart_with_no_settings(jobledger, tmp_path):
    mine, whole = tmp_path / "my.log", LOG.read_bytes()
    mine.write_bytes(whole[:20_000])
    plain = {"JOBLEDGER_CONFIG": "", "JOBLEDGER_METRICS_LISTEN": ""}
    service = jobledger.start("run", "my.log", **plain)
    service.wait_until(lambda: jobledger.export("schedulers"), "a heartbeat")
    service.stop()
    mine.write_bytes(whole)
    service = jobledger.start("run", "my.log", **plain)
    service.wait_until(lambda: outcomes(jobledger) == expected(), "all jobs")
    assert service.log.count("\n") == 1


def test_run_waits_for_an_empty_file_to_show_what_it_is(jobledger, tmp_path):
    (tmp_path / "my.log").touch()
    service = jobledger.start("run", "my.log")
    service.wait_for_log("still empty")
    with (tmp_path / "my.log").open("ab") as file:
        file.write(LOG.read_bytes())
    service.wait_for_log("Following")
    service.wait_until(lambda: outcomes(jobledger) == expected(), "all jobs")


@pytest.mark.parametrize(
    ("first", "environment"),
    [("basic", {"TZ": "UTC"}), ("crash", {"JOBLEDGER_SCHEDD_NAME": "ap.example.org"})],
    ids=["by its jobs", "by its name"],
)
def test_it_is_refused_for_a_schedd_that_is_fed_otherwise(jobledger, first, environment):
    jobledger("ingest", captures.CAPTURES / first / "history")
    before = jobledger.export("jobs")
    assert "count twice" in jobledger.error("ingest", LOG, status=1, **environment)
    assert jobledger.export("jobs") == before


def test_in_a_folder_it_yields_to_the_schedds_own_files(jobledger, tmp_path):
    shutil.copy(LOG, shutil.copytree(captures.CAPTURES / "basic", tmp_path / "all"))
    jobledger("ingest", "all")
    assert len(jobledger.export("jobs")) == 31
    assert "one kind" in jobledger.error("run", "all/basic.log", "all/job_queue.log", status=2)


def test_a_store_of_event_logs_refuses_the_same_jobs_by_any_other_way(jobledger, tmp_path):
    jobledger("ingest", LOG, TZ="UTC")
    history = captures.CAPTURES / "basic/history"
    jobledger("ingest", history, "--db", "other.db")
    (tmp_path / "backup").write_text(jobledger("export", "all", "--db", "other.db").stdout)
    for command in (("ingest", history), ("ingest", "backup"), ("audit", "--repair", history)):
        assert "count twice" in jobledger.error(*command, status=1)
    assert len(jobledger.export("jobs")) == 31


def test_a_log_is_refused_in_another_time_zone_than_it_was_stored_in(jobledger):
    jobledger("ingest", LOG, TZ="CST6")
    before = jobledger.export("jobs")
    assert "6 hours west of this" in jobledger.error("ingest", LOG, status=1, TZ="UTC")
    jobledger("ingest", LOG, TZ="CST6")
    assert jobledger.export("jobs") == before
