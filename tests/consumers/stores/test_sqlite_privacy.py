"""Who can read the files that hold users' jobs, and the documented way to share a database."""

import grp
import os
import pwd
import re
import stat
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from jobledger_consumers.notify.outbox import Outbox
from jobledger_consumers.stores.sqlite.checks import check_database
from jobledger_consumers.stores.sqlite.layout import LEDGER
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_runtime.storage.disk_queue import DiskQueue
from jobledger_runtime.storage.sqlite import Database
from jobledger_runtime.storage.state_files import StateFile
from tests.servers.machine import IS_ROOT, wait_for
from tests.support.captures import PROJECT
from tests.support.doctor import found
from tests.support.queue_logs import QueueLog

# Everything is imported first, since this Python may itself be out of the account's reach.
AS_ANOTHER = """
import os, sys, jobledger.main, jobledger.commands.run, jobledger.commands.show, jobledger_runtime.service.http_server
uid, gid, *groups = map(int, sys.argv.pop(1).split())
os.setgroups(groups); os.setgid(gid); os.setuid(uid)
jobledger.main.main()
"""


def modes_in(folder):
    return {path.name: stat.S_IMODE(path.lstat().st_mode) for path in folder.iterdir() if not path.is_symlink()}


@pytest.fixture
def no_umask():
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.mark.usefixtures("no_umask")
def test_new_files_are_private_whatever_the_umask(tmp_path):
    state = tmp_path / "state"
    StateFile(state / "schedd.checkpoint").save(b"{}")
    (state / "link.db").symlink_to("ledger.db")
    with (
        closing(Database(state / "link.db", LEDGER, writable=True)),
        closing(Outbox(state / "outbox.db", create=True)),
        closing(DiskQueue(state / "node.queue", 1000)),
    ):
        modes = modes_in(state)
    assert {"ledger.db", "ledger.db-wal", "ledger.db-shm", "outbox.db-wal", "node.queue"} <= modes.keys()
    with closing(Database(state / "ledger.db", LEDGER, writable=False)) as database, database.transaction() as writing:
        writing.execute("DELETE FROM identity")
        modes["journal"] = modes_in(state)["ledger.db-journal"]
    assert (set(modes.values()), modes_in(tmp_path)) == ({0o600}, {"state": 0o700})


def test_an_existing_database_keeps_its_mode_and_doctor_warns_if_all_can_read_it(tmp_path):
    db = tmp_path / "ledger.db"
    SqliteStore(db, writable=True).close()
    db.chmod(0o644)
    with closing(SqliteStore(db, writable=True)):
        assert set(modes_in(tmp_path).values()) == {0o644}
        subprocess.run(found(check_database, db, LEDGER).warning.split("run: ")[1], shell=True, check=True)
        assert set(modes_in(tmp_path).values()) == {0o600}
    db.chmod(0o640)
    assert found(check_database, db, LEDGER).is_content


@pytest.mark.skipif(not IS_ROOT, reason="it takes root to be another account")
def test_the_documented_recipe_shares_a_database_with_a_group():
    writer, reader, group = pwd.getpwnam("daemon"), pwd.getpwnam("nobody"), grp.getgrnam("users")
    # pytest's folders are private.
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o777)
        db, log = Path(name, "jobledger.db"), QueueLog(Path(name, "spool"))

        def start(account, groups, *arguments):
            ids = " ".join(map(str, (account.pw_uid, account.pw_gid, *groups)))
            command = [sys.executable, "-c", AS_ANOTHER, ids, *arguments, "--db", db, "--config", os.devnull]
            return subprocess.Popen(command, cwd=name, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

        def show(job, groups=(group.gr_gid,)):
            return start(reader, groups, "show", job).communicate()[0]

        def follow_until(job):
            log.run_through(job)
            run = start(writer, (), "run", log.path)
            try:
                assert "Following" in run.stdout.readline()
                wait_for(lambda: re.search(f"Job {job}.0 of|may not read", show(f"{job}.0")), "the job")
                return show(f"{job}.0")
            finally:
                run.terminate()
                run.communicate()

        assert f"nobody may not read the database {db}. Run jobledger as daemon" in follow_until(1)
        page = (PROJECT / "docs/guides/one-machine.md").read_text()
        recipe = re.search(r"(?s)## Sharing a database.*?```sh\n(.*?)```", page)[1]
        for theirs, ours in (("/srv/ledger", f"{name}/ledger"), ("condor", "daemon"), ("accounting", "users")):
            recipe = recipe.replace(theirs, ours)
        subprocess.run(["sh", "-ec", recipe], cwd=name, check=True)
        db = Path(name, "ledger/jobledger.db")

        assert "Job 2.0 of" in follow_until(2)
        assert "Job 2.0 of" in show("2.0")
        assert "Permission denied" in show("2.0", groups=())
        # A query of the owner's that outlasts the writer.
        store = SqliteStore(db, writable=True)
        with closing(SqliteStore(db, writable=False)):
            store.close()
        assert "Job 2.0 of" in show("2.0")
