"""`ingest` says which files of a folder it leaves out, and why."""

import gzip
import re
import shutil
import tarfile

from tests.support import captures
from tests.support.dag_files import copy_of

EVENT_LOG = captures.DATA / "awkward/gz-event-log-in-folder/a.log"


def passed_over(done):
    lines = (re.fullmatch(r"jobledger: Passed over (.*): (?:it|each) (.*)", line) for line in done.stderr.splitlines())
    return {found[2]: found[1] for found in lines if found}


def test_thousands_of_outputs_hide_no_other_file_and_are_no_failure(jobledger, tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    shutil.copy(EVENT_LOG, folder)
    for number in range(2000):
        (folder / f"job.{number}.out").write_text("Hello, world\n")
    (folder / "notes.txt").write_text("Some notes\n")
    (folder / "old.log.zst").write_bytes(b"\x28\xb5\x2f\xfd" + bytes(20))
    (folder / "dump.txt").write_text("My ad is:\nClusterId = 1\nProcId = 0\nJobStatus = 2\nQDate = 1798174352\n")
    (folder / "result.dat.gz").write_bytes(gzip.compress(b"1 2 3")[:11])
    (folder / "job.err").touch()
    with tarfile.open(folder / "logs.tar.gz", "w:gz") as archive:
        archive.add(EVENT_LOG, "a.log")
    done = jobledger("ingest", "work")
    assert passed_over(done) == {
        "is in no format that jobledger recognises": "work/notes.txt, work/job.0.out and 1,999 like it",
        "is compressed with zip or zstd": "work/old.log.zst",
        "is a tar archive": "work/logs.tar.gz",
        "has a job's ad among other text, and is read only if it is named": "work/dump.txt",
        "cannot be unpacked": "work/result.dat.gz",
        "is empty": "work/job.err",
    }
    assert "from 1 event log file" in done.stdout


def test_a_spools_folders_and_what_yields_to_its_files_are_named(jobledger, log, tmp_path):
    log.run_through(1)
    spool = log.path.parent
    for cluster in range(100):
        (spool / str(cluster)).mkdir()
    shutil.copy(EVENT_LOG, spool)
    shutil.copy(log.path, spool / "job_queue.log.tmp")
    copy_of("syntax", tmp_path / "flow")
    reasons = passed_over(jobledger("ingest", tmp_path))
    assert reasons["is a folder of users' files in a spool"] == f"{spool}/0 and 99 like it"
    assert reasons["is hidden, temporary, or of a daemon other than the schedd"] == f"{spool}/job_queue.log.tmp"
    assert reasons["is an event log or a DAG, whose jobs a queue log or history tells better"] == (
        f"{tmp_path}/flow/my.dag, {spool}/a.log"
    )


def test_the_files_of_a_dag_that_is_read_are_not_named(jobledger, tmp_path):
    copy_of("nested", tmp_path / "flow")
    assert passed_over(jobledger("ingest", "flow")) == {}


def test_a_log_whose_archive_is_cut_at_its_start_is_a_failure(jobledger, tmp_path):
    (tmp_path / "logs").mkdir()
    shutil.copy(EVENT_LOG, tmp_path / "logs")
    (tmp_path / "logs/b.log.gz").write_bytes(EVENT_LOG.with_name("b.log.gz").read_bytes()[:30])
    assert "b.log.gz cannot be unpacked" in jobledger.error("ingest", "logs", status=1)
    assert jobledger.export("jobs")
