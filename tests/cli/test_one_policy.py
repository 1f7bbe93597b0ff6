"""Changing a price, as an admin does it while services run."""

import json

import pytest

from tests.support.doctor import doctor
from tests.support.receiver import now


def prices(core_hour):
    return {"currency": "EUR", "prices": [{"core_hour": core_hour}]}


def hour_long_job(log, cluster):
    log.start(log.submit(cluster, now() - 3700), start := now() - 3610)
    log.complete(f"{cluster}.0", start + 3600)


def test_run_takes_up_a_new_price_in_records_and_webhooks_without_a_restart(jobledger, log, receiver):
    jobledger.configure(policy=prices(3), webhooks=[receiver.endpoint()])
    hour_long_job(log, 1)
    service = jobledger.start("run", log.path)
    service.wait_until(lambda: receiver.taken, "the first job")

    jobledger.configure(policy=prices(5))
    dry_run = jobledger("reprocess", "--dry-run").stdout
    assert "cost (EUR)" in dry_run
    assert "It would install version 2 of the policy, for all runs." in dry_run
    assert [job["cost"] for job in jobledger.export("jobs")] == [3]
    assert "Installed version 2" in jobledger("reprocess").stderr
    assert "It would install no new policy." in jobledger("reprocess", "--dry-run").stdout

    hour_long_job(log, 2)
    service.wait_until(lambda: len(receiver.taken) == 2, "the second job")
    service.stop()
    assert [each.data["cost"] for each in receiver.taken] == [3, 5]
    assert [job["cost"] for job in jobledger.export("jobs")] == [5, 5]
    assert service.log.count("differs from the store's") == 1


def test_doctor_and_show_go_by_the_stores_policy(jobledger, log):
    hour_long_job(log, 1)
    jobledger.configure(policy=prices(3))
    jobledger("ingest", log.path)
    assert "version 1 of its policy, which is the one in the settings" in doctor(jobledger, "run").ok
    jobledger.configure(policy=prices(5))
    assert "differs from the store's" in doctor(jobledger, "run").warning
    assert json.loads(jobledger("show", "1.0", "--json").stdout)["job"]["cost"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("store", ["elasticsearch", "file", "none"])
def test_notify_has_the_stores_price_or_none(jobledger, log, receiver, kafka, elasticsearch8, prefix, store):
    servers = {"elasticsearch": {"url": elasticsearch8.url, "prefix": prefix}} if store == "elasticsearch" else {}
    db = ("--db", "site.db") if store == "file" else ()
    hour_long_job(log, 1)
    jobledger.configure(policy=prices(3), **servers)
    jobledger("ingest", log.history, *db)
    jobledger.configure(
        state_dir=jobledger.folder / "state",
        webhooks=[receiver.endpoint()],
        kafka={"bootstrap_servers": kafka.address, "prefix": prefix, "partitions": 1},
        schedd={"queue_log": log.path, "resync_seconds": 0},
        policy=prices(5),
        **servers,
    )
    jobledger("setup", "topics")
    said = "null for cost and HS23" if store == "none" else "differs from the store's"
    assert said in doctor(jobledger, "notify", *db).warning
    notifier = jobledger.start("notify", *db)
    jobledger.start("produce", "schedd")
    notifier.wait_until(lambda: receiver.taken, "the job")
    notifier.stop()
    assert receiver.taken[0].data["cost"] == (None if store == "none" else 3)
    assert notifier.log.count(said) == 1
    elasticsearch8.drop_indices(prefix)
