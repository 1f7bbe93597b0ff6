import gzip
import sqlite3
from contextlib import closing

import pytest

from tests.support import captures
from tests.support.queue_logs import job_id, text


def tamper(jobledger, statement):
    with closing(sqlite3.connect(jobledger.folder / "jobledger.db", isolation_level=None)) as connection:
        connection.execute(statement)


def test_what_the_queue_logs_gave_passes_an_audit_against_history(jobledger):
    jobledger("ingest", *map(captures.queue_log, captures.NAMES))
    assert jobledger("audit", captures.CAPTURES).stdout == "Jobs checked: 194. Missing or different: 0.\n"


def test_audit_lists_differences_changes_nothing_and_repairs_when_asked(jobledger, log):
    for cluster in (1, 2, 3):
        log.run_through(cluster)
    jobledger("ingest", log.path)
    sound = jobledger.export("jobs"), jobledger.export("runs")
    tamper(jobledger, "DELETE FROM jobs WHERE job_id = '1.0'")
    tamper(jobledger, "UPDATE jobs SET core_seconds = 7 WHERE job_id = '2.0'")
    for _ in range(2):
        assert jobledger("audit", log.history, status=1).stdout.splitlines() == [
            f"{job_id('1.0')}: missing",
            f"{job_id('2.0')}: core_seconds is 7.0, not 100.0",
            "Jobs checked: 3. Missing or different: 2.",
        ]
    jobledger.configure(schedd={"queue_log": log.path})
    assert jobledger("audit", "--repair").stdout.count("(repaired)") == 2
    assert (jobledger.export("jobs"), jobledger.export("runs")) == sound


def test_a_contradiction_that_history_cannot_overrule_stays_listed(jobledger, log):
    log.run_through(1)
    jobledger("ingest", log.path)
    others = 'ExitCode = 3\nCpusProvisioned = 64\nAcctGroup = "x"\nRemoteUserCpu = 50.0'
    log.history.write_text(log.history.read_text().replace("ExitCode = 0", others))
    line = jobledger("audit", log.history, "--repair", status=1).stdout.splitlines()[0]
    assert "group is null, not x; " in line
    assert line.endswith("exit_code is 0, not 3; cores is 1, not 64; cpu_seconds is 0.0, not 50.0")


def test_audit_knows_a_job_by_its_edited_id(jobledger, log):
    job = log.submit(1)
    log.set(job, GlobalJobId=text(job_id(job, 77)))
    log.start(job, 100)
    log.complete(job, 200)
    jobledger("ingest", log.path)
    assert "checked: 1. Missing or different: 0" in jobledger("audit", log.history).stdout


def test_audit_keeps_to_its_period_and_says_if_history_does_not_reach_back(jobledger, log):
    jobledger("ingest", log.path)
    log.run_through(1)
    end = "2026-03-02T10:01:50"
    assert "checked: 0" in jobledger("audit", log.history, "--to", end).stdout
    assert "checked: 0" in jobledger("audit", log.history, "--from", f"{end}-01:00").stdout
    assert jobledger("audit", log.history, "--from", end, status=1).stderr == ""
    assert (
        f"begins at {end}Z" in jobledger("audit", log.history, "--from", "2026-03", "--to", "2026-04", status=1).stderr
    )
    assert "proves nothing" in jobledger("audit", log.history, "--from", "2025-01", "--to", "2025-02", status=1).stderr
    assert "such as" in jobledger.error("audit", log.history, "--from", "03/02/2026", status=2)


@pytest.fixture
def backup(jobledger):
    jobledger("ingest", captures.queue_log("dags"), "--db", "old.db")
    return jobledger("export", "all", "--db", "old.db").stdout


def test_a_backup_is_restored_whole_from_an_archive_or_a_pipe(jobledger, backup, tmp_path):
    (tmp_path / "backup.gz").write_bytes(gzip.compress(backup.replace("\n", "\r\n").encode("utf-8-sig")))
    jobledger("ingest", "backup.gz", "--db", "one.db")
    jobledger("ingest", "-", "--db", "two.db", stdin=backup)
    assert [jobledger("export", "all", "--db", name).stdout for name in ("one.db", "two.db")] == [backup] * 2


@pytest.mark.parametrize(
    ("spoil", "cause", "jobs"),
    [
        (lambda lines: lines[:11], "cut short", 10),
        (lambda lines: [*lines[:5], lines[5][:99], *lines[6:]], "damaged at line 6", 57),
        (lambda lines: [lines[0], '{"fold":' + "[" * 9999, *lines[1:]], "damaged at line 2", 58),
        (lambda lines: ['{"jobledger_backup":99}', *lines[1:]], "Upgrade", 0),
        (lambda lines: [*lines[:5], '{"x":"' + "x" * 70_000_000 + '"}', *lines[5:]], "64 MiB at line 6", 58),
        (lambda lines: [*lines[:5], "\n" * 200_000, *lines[5:]], "100,000 blank or damaged lines after line 5", 4),
    ],
    ids=["cut", "damaged", "deep", "newer", "huge line", "blank lines"],
)
def test_a_spoilt_backup_is_reported_and_its_sound_part_restored(jobledger, backup, tmp_path, spoil, cause, jobs):
    (tmp_path / "backup").write_text("\n".join(spoil(backup.splitlines())))
    assert cause in jobledger.error("ingest", "backup", status=1)
    assert len(jobledger.export("jobs")) == jobs
