"""Permissions, as an account that is not root, and what `doctor` says as root."""

import os
import pwd
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import pytest

from jobledger.commands.doctor import check_secrets
from jobledger.settings.sections import Settings, load_settings
from jobledger_consumers.stores.sqlite.checks import check_database
from jobledger_consumers.stores.sqlite.layout import LEDGER
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_producers.htcondor import checks
from jobledger_producers.htcondor.checks import check_history
from jobledger_runtime.checks.files import check_state_folder
from tests.servers.machine import IS_ROOT
from tests.support.captures import DATA
from tests.support.doctor import doctor, found
from tests.support.queue_logs import QueueLog

needs_root = pytest.mark.skipif(not IS_ROOT, reason="it takes root to be another account")
EVENT_LOG = DATA / "eventlogs/basic.log"
check_event_log = partial(checks.check_event_log, context=Settings().source_context())
check_queue_log = partial(checks.check_queue_log, context=Settings().source_context())


@pytest.fixture
def folder():
    # pytest's own are private.
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@contextmanager
def _as_nobody():
    uid = pwd.getpwnam("nobody").pw_uid
    os.setresuid(uid, uid, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)


def nobody_finds(check, *arguments):
    with _as_nobody():
        return found(check, *arguments)


def give(path, account):
    os.chown(path, pwd.getpwnam(account).pw_uid, -1)


def run_the_fix(text):
    subprocess.run(text.split("run: ")[1], shell=True, check=True)


@needs_root
@pytest.mark.parametrize("locked", ["job_queue.log", "job_queue.log.1", "."])
def test_a_queue_log_that_is_closed_names_its_owner(folder, locked):
    log = QueueLog(folder / "spool")
    log.path.with_name("job_queue.log.1").write_bytes(log.path.read_bytes())
    assert "nobody may read the queue log" in nobody_finds(check_queue_log, log.path).ok
    give(folder / "spool" / locked, "daemon")
    (folder / "spool" / locked).chmod(0o700)
    assert "sudo -u daemon" in nobody_finds(check_queue_log, log.path).problem


@needs_root
@pytest.mark.parametrize("locked", ["history", "history.20260101T000000"])
def test_history_that_is_missing_or_closed(folder, locked):
    assert "There is no history" in nobody_finds(check_history, folder / "history").warning
    for name in ("history", locked):
        (folder / name).touch()
    assert nobody_finds(check_history, folder / "history").is_content
    (folder / locked).chmod(0o600)
    assert f"may not read {folder / locked}." in nobody_finds(check_history, folder / "history").problem


@needs_root
def test_an_event_log_that_is_missing_or_closed(folder):
    assert "no event log" in nobody_finds(check_event_log, folder / "my.log").warning
    (folder / "my.log").write_bytes(EVENT_LOG.read_bytes())
    assert nobody_finds(check_event_log, folder / "my.log").is_content
    (folder / "my.log").chmod(0o600)
    assert "nobody may not read" in nobody_finds(check_event_log, folder / "my.log").problem


def test_a_file_of_the_wrong_kind_or_none(log):
    assert "is not a queue log" in found(check_queue_log, EVENT_LOG).problem
    assert "neither an event log" in found(check_event_log, log.path).problem
    assert "does not exist" in found(check_queue_log, log.path.with_name("misspelt")).problem


@needs_root
def test_the_printed_commands_mend_a_state_folder(folder):
    state = folder / "it's state"
    run_the_fix(nobody_finds(check_state_folder, state, ["schedd.*"]).problem)
    assert nobody_finds(check_state_folder, state, ["schedd.*"]).is_content
    assert "may make" in nobody_finds(check_state_folder, state / "deeper", []).ok
    # As after one start under sudo.
    for name in ("schedd.lock", "schedd.checkpoint", "node.lock"):
        (state / name).touch(0o600)
    assert "belongs to root, so a service of nobody" in found(check_state_folder, state, ["schedd.*"]).warning
    run_the_fix(nobody_finds(check_state_folder, state, ["schedd.*"]).problem)
    assert nobody_finds(check_state_folder, state, ["schedd.*"]).is_content
    assert "is no folder" in found(check_state_folder, state / "node.lock/state", []).problem
    give(state, "daemon")
    assert "is closed to it" in nobody_finds(check_state_folder, state, []).problem


@needs_root
def test_root_is_told_that_its_permissions_prove_nothing(jobledger, log):
    jobledger.configure(schedd={"queue_log": log.path})
    report = doctor(jobledger)
    assert f"may read the queue log {log.path}: root always may" in report.skipped
    assert "may read" not in report.ok
    assert "sudo -u NAME jobledger doctor PART" in report.text
    assert "HTCondor configuration: none can be read here" in report.skipped


@needs_root
def test_a_database_needs_its_file_and_its_folder(folder):
    db = folder / "ledger.db"
    SqliteStore(db, writable=True).close()
    assert f"{folder} is closed to it" in nobody_finds(check_database, db, LEDGER).problem
    give(folder, "nobody")
    run_the_fix(nobody_finds(check_database, db, LEDGER).problem)
    assert nobody_finds(check_database, db, LEDGER).is_content
    assert "is no folder" in found(check_database, folder / "none/ledger.db", LEDGER).problem


def test_a_database_is_judged_and_left_as_it_was(tmp_path):
    db = tmp_path / "ledger.db"

    def judged():
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        report = found(check_database, db, LEDGER)
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
        return report

    assert not judged().problem
    SqliteStore(db, writable=True).close()
    assert judged().is_content
    with closing(sqlite3.connect(db)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA user_version = 99")
    assert "has format 99" in judged().problem
    with closing(sqlite3.connect(db)) as connection:
        connection.execute("PRAGMA application_id = 1")
    assert "not a jobledger database" in judged().problem
    db.write_text("owner,hours\n" * 100)
    assert "file is not a database" in judged().problem


def test_a_score_that_the_settings_drop(jobledger, log):
    site = {"schedd": {"queue_log": log.path}, "policy": {"scores": [{"attribute": "HS23"}]}}
    jobledger.configure(**site, attributes={"drop": ["Internal*", "machineattr*"]})
    assert 'no run gets its score from HS23. Take "machineattr*" out' in doctor(jobledger, status=1).problem
    jobledger.configure(**site, attributes={"drop": ["Internal*", "HS23"]})
    assert not doctor(jobledger).problem


KAFKA = '[kafka]\nbootstrap_servers = "k:1"\n'
SEARCH = '[elasticsearch]\nurl = "http://e"\n'
WEBHOOK = '[[webhooks]]\nname = "a"\nurl = "http://w"\n'


@pytest.mark.parametrize(
    ("text", "exposed"),
    [
        (KAFKA + 'properties = { "sasl.password" = "hunter-17" }', "settings.toml"),
        (KAFKA + 'properties.sasl.password_file = "file"', "file"),
        (KAFKA + 'properties."ssl.key.location" = "FOLDER/file"', "file"),
        (KAFKA + 'properties."ssl.ca.pem_file" = "file"\n# password = "example"', None),
        (SEARCH + 'api_key = "hunter-17"', "settings.toml"),
        (SEARCH + 'username = "a"\npassword_file = "file"', "file"),
        (SEARCH + 'ca_file = "file"', None),
        ('[kibana]\nurl = "http://k"\napi_key_file = "file"', "file"),
        (WEBHOOK + 'secret_file = "file"', "file"),
        (WEBHOOK + 'headers = { Authorization = "hunter-17" }', "settings.toml"),
        (WEBHOOK + 'headers = { Authorization_file = "file" }', "file"),
    ],
)
def test_a_secret_that_anyone_can_read(folder, text, exposed):
    for name, content in (("settings.toml", text.replace("FOLDER", str(folder))), ("file", "hunter-17")):
        (folder / name).write_text(content)
        (folder / name).chmod(0o644)
    arguments = load_settings(folder / "settings.toml"), folder / "settings.toml"
    report = found(check_secrets, *arguments)
    assert "hunter-17" not in report.text
    if exposed:
        assert f"Any account can read the credentials in {folder / exposed}." in report.problem
        run_the_fix(report.problem)
        assert found(check_secrets, *arguments).is_content
    else:
        assert report.text == ""
