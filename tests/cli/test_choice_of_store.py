"""Which store each command uses when the settings are a site's."""

import os
import pwd

import pytest

from tests.servers.machine import IS_ROOT, free_port, wait_for
from tests.support import captures
from tests.support.doctor import doctor
from tests.support.pipeline import configure_pipeline, messages_in

LOG = captures.DATA / "eventlogs/basic.log"
HISTORY = captures.CAPTURES / "crash/history"


@pytest.fixture
def away(jobledger):
    """Under settings whose servers are down."""
    address = f"127.0.0.1:{free_port()}"
    jobledger.configure(kafka={"bootstrap_servers": address}, elasticsearch={"url": f"http://{address}"})
    return jobledger


def test_a_users_log_stays_in_their_folder_and_a_schedds_history_goes_to_the_site(
    jobledger, prefix, kafka, elasticsearch8, log
):
    configure_pipeline(jobledger, prefix, kafka, elasticsearch8, log.path, retention={"samples_days": 1})
    own = f"{jobledger.folder}/jobledger.db, not the servers in the settings"
    indices, passed_over = f"the indices {prefix}-* at {elasticsearch8.url}", ", not the jobledger.db in this folder"
    assert jobledger("setup").used == [f"the topics {prefix}.* at {kafka.address} and {indices}"]

    assert jobledger("ingest", LOG).used == [own]
    assert messages_in(kafka, f"{prefix}.events") == []
    for command in (("show", "1.0"), ("wait", "1.0"), ("report",), ("export", "jobs"), ("setup", "database")):
        assert jobledger(*command).used == [own]

    assert jobledger("ingest", HISTORY).used == [f"the topic {prefix}.events at {kafka.address}{passed_over}"]
    consumer = jobledger.start("consume")
    assert f"into Elasticsearch at {elasticsearch8.url}" in consumer.log
    wait_for(lambda: len(elasticsearch8.documents(f"{prefix}-jobs-*", size=100)) == 12, "the site's jobs")
    for command in (("audit", HISTORY), ("reprocess",), ("prune",)):
        assert jobledger(*command).used == [indices + passed_over]
    assert "do not read the servers" in doctor(jobledger, "elasticsearch").warning
    assert len(jobledger.export("jobs")) == 31

    (jobledger.folder / "jobledger.db").rename(jobledger.folder / "mine.db")
    exported = jobledger("export", "jobs")
    assert (exported.used, len(exported.stdout.splitlines())) == ([indices], 12)
    assert jobledger("report", "--db", "mine.db").used == [f"{jobledger.folder}/mine.db"]
    assert messages_in(kafka, f"{prefix}.dead") == []
    consumer.stop()
    elasticsearch8.drop_indices(prefix)


def test_show_and_webhooks_read_what_run_wrote(away):
    away.config.write_text(away.config.read_text() + '[[webhooks]]\nname = "mine"\ncommand = ["true"]\n')
    service = away.start("run", LOG)
    assert "into jobledger.db" in service.log
    away("wait", "1.0", "--timeout", 60)
    assert "Job 1.0 of" in away("show", "1.0").stdout
    assert away("webhooks", "list").used[0].startswith(f"{away.folder}/jobledger.db.outbox")


def test_files_for_two_stores_are_refused_before_either_is_written(away):
    assert "Ingest each kind by itself" in away.error("ingest", LOG, HISTORY, status=2)
    assert not list(away.folder.glob("*.db"))


@pytest.mark.skipif(not IS_ROOT, reason="it takes root to make a file of another account")
def test_no_bill_comes_from_another_accounts_file_unless_it_is_named(away):
    away("ingest", LOG)
    os.chown(away.folder / "jobledger.db", pwd.getpwnam("nobody").pw_uid, -1)
    assert "a jobledger.db of the account nobody" in away.error("report", status=2)
    assert len(away.export("jobs", "--db", "jobledger.db")) == 31
