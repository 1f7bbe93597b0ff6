import codecs
import contextlib
import csv
import gzip
import io
import json
import os
import pty
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from jobledger_producers.openpbs.hook.spool import SPOOL_MARK
from tests.servers.machine import IS_ROOT, free_port
from tests.support import captures
from tests.support.queue_logs import QueueLog, text


def assert_holds(jobledger, *names):
    captures.assert_as_expected(jobledger.export("jobs"), jobledger.export("runs"), *names)


def test_a_folder_of_schedds_twice_gives_all_193_jobs_once(jobledger):
    first = jobledger("ingest", captures.CAPTURES)
    assert first.stdout.startswith("Read 193 jobs from 23 queue log files")
    assert (first.stderr.count("/expected.json"), first.stderr.count("\n")) == (6, 1)
    assert ["all", "193", "131", "42", "20", "0", "214"] in [line.split()[:7] for line in first.stdout.splitlines()]
    exported = jobledger("export", "jobs").stdout
    jobledger("ingest", captures.CAPTURES)
    assert jobledger("export", "jobs").stdout == exported
    assert_holds(jobledger)
    captures.assert_no_canary((jobledger.folder / "jobledger.db").read_bytes())


def test_a_queue_log_brings_its_rotated_generations(jobledger):
    jobledger("ingest", captures.queue_log("compaction"))
    assert_holds(jobledger, "compaction")


def test_generations_named_in_any_order_are_read_in_theirs(jobledger):
    files = sorted((captures.CAPTURES / "compaction").glob("job_queue.log*"), reverse=True)
    assert "from 16 queue log files" in jobledger("ingest", *files).stdout
    assert_holds(jobledger, "compaction")


def test_generations_one_call_at_a_time_and_backward_give_the_same_jobs(jobledger, tmp_path):
    for name, data in reversed(captures.generations("crash")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "saved").write_bytes(data)
        jobledger("ingest", tmp_path / name / "saved")
    wanted = captures.expected_jobs("crash")
    assert {job["id"]: (job["exit_code"], job["run_count"]) for job in jobledger.export("jobs")} == {
        job_id: (job["exit_code"], 1) for job_id, job in wanted.items()
    }


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: b"\n" + data.replace(b"\n", b"\n\n"),
        lambda data: data.replace(b" \n", b"\n"),
        lambda data: data.replace(b"\n", b" \t\n"),
    ],
    ids=["crlf", "bom", "blank lines", "trimmed", "padded"],
)
def test_a_log_that_went_through_an_editor_gives_the_same_jobs(jobledger, tmp_path, resave):
    (tmp_path / "copy.txt").write_bytes(resave(captures.queue_log("basic").read_bytes()))
    jobledger("ingest", "copy.txt")
    assert_holds(jobledger, "basic")


def test_users_files_in_a_spool_are_not_read(jobledger, log):
    log.run_through(1)
    QueueLog(log.path.with_name("12")).run_through(2)
    shutil.copy(log.path.with_name("12") / "job_queue.log", log.path.with_name("job_queue.log.tmp"))
    jobledger("ingest", log.path.parent)
    assert [job["job_id"] for job in jobledger.export("jobs")] == ["1.0"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b"name,value\n1,2\n", "no format that jobledger recognises"),
        (b"PK\x03\x04", "Unpack it"),
        (b"000 (001.000.000) 2026-12-25 04:50:06 Job submitted\r...\r", "carriage returns"),
        (b'{"id":"a#1.0#5","@timestamp":null,"ad":{"ClusterId":1}}', "export all"),
        (b"103 1.0 JobStatus 4\n", "middle of a queue log"),
        (b'Owner = "alice"\n', "no format"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_a_bad_file_gets_one_line_and_stops_no_other(jobledger, log, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "in\nput").write_bytes(content)
    assert cause in jobledger.error("ingest", "in\nput", status=1)
    assert not (tmp_path / "jobledger.db").exists()
    log.run_through(1)
    assert cause in jobledger.error("ingest", "in\nput", log.path, status=1)
    assert len(jobledger.export("jobs")) == 1


def test_a_damaged_line_is_reported_without_its_text_and_the_rest_is_read(jobledger, log):
    offset = log.path.stat().st_size
    log.append("\0\0\0 SECRET")
    log.run_through(1)
    line = jobledger.error("ingest", log.path, status=1)
    assert f"byte {offset}" in line
    assert "SECRET" not in line
    assert len(jobledger.export("jobs")) == 1


def test_generations_joined_into_one_file_are_refused(jobledger, tmp_path):
    (tmp_path / "joined").write_bytes(b"".join(data for _, data in captures.generations("compaction")))
    assert "not joined" in jobledger.error("ingest", "joined", status=1)


@pytest.mark.skipif(not IS_ROOT, reason="it takes root to make a file of another account")
@pytest.mark.parametrize("locked", ["spool/job_queue.log", "spool"])
@pytest.mark.parametrize("command", ["ingest", "run"])
def test_an_unreadable_log_names_the_account_that_can_read_it(locked, command):
    # Everything is imported first, since this Python may itself be out of nobody's reach.
    as_nobody = (
        "import os, pwd, jobledger.main, jobledger.commands.ingest, jobledger.commands.run;"
        "import jobledger_runtime.service.http_server;"
        "os.seteuid(pwd.getpwnam('nobody').pw_uid); jobledger.main.main()"
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        log = QueueLog(Path(folder, "spool"))
        os.chown(Path(folder, locked), pwd.getpwnam("daemon").pw_uid, -1)
        Path(folder, locked).chmod(0o700)
        arguments = [sys.executable, "-c", as_nobody, command, log.path, "--config", os.devnull]
        done = subprocess.run(arguments, capture_output=True, text=True, cwd=folder, check=False)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "nobody may not read" in line, "sudo -u daemon" in line) == (1, True, True)


def test_progress_is_shown_on_a_terminal(jobledger):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "jobledger", "ingest", captures.queue_log("dags")]
    environment = jobledger.environment | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, cwd=jobledger.folder, env=environment, stdout=subprocess.DEVNULL, stderr=theirs):
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while more := terminal.read(4096):
                shown += more
    assert b"100%" in shown
    assert b"58 jobs" in shown


def test_a_reader_never_creates_a_database(jobledger, tmp_path):
    assert "no database" in jobledger.error("export", "jobs", "--db", "typo.db", status=1)
    assert not (tmp_path / "typo.db").exists()


def test_users_text_stays_text_in_exports_and_the_summary(jobledger, log):
    name = '=HYPERLINK("x"),\x1b[2J\x9b\u2028é'
    log.run_through(1, owner="[red]\x1b[2J", JobBatchName=text(name), Score="-5")
    outputs = [
        jobledger("ingest", log.path),
        *(jobledger("export", "jobs", "--format", each) for each in ("jsonl", "csv")),
    ]
    assert not [character for output in outputs for character in "\x1b\x9b\u2028" if character in output.stdout]
    assert "[red]\\x1b[2J" in outputs[0].stdout
    assert json.loads(outputs[1].stdout)["name"] == name
    (row,) = csv.DictReader(io.StringIO(outputs[2].stdout))
    assert row["name"] == '\'=HYPERLINK("x"),\\x1b[2J\\x9b\\u2028é'
    assert (row["core_seconds"], row["dag.root"], row["chargeable"], json.loads(row["ad"])["Score"]) == (
        "100.0",
        "",
        "true",
        -5,
    )


def test_export_into_a_closed_pipe_is_no_error(jobledger):
    jobledger("ingest", captures.CAPTURES)
    pipeline = f"'{sys.executable}' -m jobledger export jobs | head -c 1"
    done = subprocess.run(
        pipeline, shell=True, cwd=jobledger.folder, env=jobledger.environment, capture_output=True, check=False
    )
    assert (done.stdout, done.stderr.decode()) == (b"{", f"jobledger: Used {jobledger.folder}/jobledger.db.\n")


@pytest.mark.parametrize(
    "command", [("setup",), ("export", "jobs"), ("ingest", captures.queue_log("crash"))], ids=lambda c: c[0]
)
def test_an_unreachable_search_server_gets_one_line(jobledger, command):
    url = f"http://127.0.0.1:{free_port()}"
    line = jobledger.error(*command, status=1, JOBLEDGER_ELASTICSEARCH_URL=url)
    assert f"Cannot reach Elasticsearch at {url}: Connection refused. Check that it is running" in line


@pytest.mark.slow
def test_an_unreachable_broker_gets_one_line(jobledger):
    address = f"127.0.0.1:{free_port()}"
    line = jobledger.error("setup", status=1, JOBLEDGER_KAFKA_BOOTSTRAP_SERVERS=address)
    assert [words for words in (address, "Connection refused", "bootstrap_servers") if words not in line] == []


def test_a_producer_never_loads_the_search_client(jobledger, log):
    broker = {
        "JOBLEDGER_KAFKA_BOOTSTRAP_SERVERS": f"127.0.0.1:{free_port()}",
        "JOBLEDGER_SCHEDD_QUEUE_LOG": str(log.path),
    }
    producer = jobledger.start("produce", "schedd", PYTHONPROFILEIMPORTTIME="1", **broker)
    imported = {line.rpartition("|")[2].strip() for line in producer.log.splitlines()}
    assert "confluent_kafka" in imported
    assert not imported & {"elasticsearch", "elastic_transport", "rich"}


@pytest.mark.parametrize("form", ["long", "json"])
@pytest.mark.parametrize("path", ["-", "/dev/stdin"])
def test_a_querys_output_can_be_piped_in(jobledger, tmp_path, form, path):
    printed = gzip.decompress((captures.DATA / f"queries/basic.{form}.gz").read_bytes()).decode(errors="replace")
    (tmp_path / "scratch").mkdir()
    assert "31 jobs" in jobledger("ingest", path, stdin=printed, TMPDIR=str(tmp_path / "scratch")).stdout
    assert_holds(jobledger, "basic")
    assert not list((tmp_path / "scratch").iterdir())


def test_a_damaged_archive_gives_what_it_has_and_stops_no_other(jobledger, tmp_path):
    packed = gzip.compress((captures.CAPTURES / "dags/history").read_bytes())
    (tmp_path / "old.gz").write_bytes(packed[: len(packed) // 2])
    assert "cannot be unpacked" in jobledger.error("ingest", "old.gz", captures.CAPTURES / "basic/history", status=1)
    assert 31 < len(jobledger.export("jobs")) < 31 + 58


def test_in_a_folder_a_history_file_that_makes_no_sense_is_not_passed_over(jobledger, log):
    log.run_through(1)
    log.history.with_name("history.20260101T000000").write_bytes(bytes(100))
    log.history.with_name("notes.txt").write_text("Name = value\n")
    passed_over, error = jobledger("ingest", log.path.parent, status=1).stderr.splitlines()
    assert ("notes.txt" in passed_over, "history.20260101T000000" in error) == (True, True)
    assert len(jobledger.export("jobs")) == 1


def test_nodes_in_history_are_linked_to_a_dag_that_is_still_in_the_queue(jobledger, log):
    log.submit(1, JobUniverse=7, Cmd=text("condor_dagman"))
    log.run_through(2, DAGManJobId=1, DAGNodeName=text("A"))
    log.compact(keep=False)
    jobledger("ingest", log.history, log.path)
    dag, node = jobledger.export("jobs")
    assert (dag["state"], node["dag"]["parent"]) == ("idle", dag["id"])


def test_a_hook_spool_with_only_carriage_returns_is_refused(jobledger, tmp_path):
    (tmp_path / "saved").write_bytes((SPOOL_MARK + b"1}\r") * 2)
    assert "only carriage returns" in jobledger.error("ingest", "saved", status=1)
