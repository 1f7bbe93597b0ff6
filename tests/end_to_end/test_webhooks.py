"""Jobs and DAGs on a real pool, announced through real Kafka."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import Producer

from jobledger_schemas import encode
from tests.servers import machine
from tests.support.expiry import age
from tests.support.folding import fields
from tests.support.pipeline import messages_in
from tests.support.receiver import SECRET, now
from tests.support.samples import watch

EXAMPLE = Path(__file__).parents[2] / "examples/portal_receiver.py"
PLAIN = "should_transfer_files = NO\ntransfer_executable = false\nrequest_memory = 32\n"


@pytest.fixture
def configure(jobledger, kafka, prefix):
    def write(queue_log, *endpoints, **more):
        jobledger.configure(
            state_dir=jobledger.folder / "state",
            labels=["PortalId"],
            webhooks=list(endpoints),
            kafka={"bootstrap_servers": kafka.address, "prefix": prefix, "partitions": 4},
            schedd={"queue_log": queue_log, "resync_seconds": 0},
            **more,
        )
        jobledger("setup")

    return write


@pytest.fixture
def portal(tmp_path):
    """The example receiver, with a row for each task."""
    port, database = machine.free_port(), tmp_path / "portal.db"
    process = machine.ServerProcess(
        [sys.executable, EXAMPLE, database, str(port)], tmp_path / "portal.log", env={"WEBHOOK_SECRET": SECRET}
    )
    process.wait_until(lambda: "Listening" in process.log.read_text())
    with closing(sqlite3.connect(database, isolation_level=None, timeout=60)) as rows:
        rows.execute("INSERT INTO tasks (id) VALUES ('w-1'), ('w-2'), ('w-3'), ('w-dag')")
        yield {"name": "example", "url": f"http://127.0.0.1:{port}/", "secret": SECRET, "top_level_only": True}, rows
    process.stop()


def test_each_job_and_dag_is_announced_though_the_website_is_down_and_the_notifier_killed(
    pool, jobledger, configure, receiver, portal
):
    def submit(name, program):
        description = f'{PLAIN}executable = {program}\n+PortalId = "{name}"\nenvironment = "TASK=7 KEY=CANARYTOKEN"'
        return pool.submit("alice", name, f"{description}\nqueue")

    def ours():
        return {each.data["job_id"]: each for each in receiver.taken}

    example, rows = portal
    endpoint = receiver.endpoint(labels={"PortalId": "w-*"}, environment=["TASK", "KEY"])
    configure(pool.queue_log, endpoint, example, attributes={"environment": ["TASK"]})
    jobledger.start("produce", "schedd")
    notifier = jobledger.start("notify")
    pool.write("w-node.sub", f'{PLAIN}executable = $(program)\n+PortalId = "w-dag"\nqueue\n')
    pool.write("w.dag", 'JOB A w-node.sub\nVARS A program="/bin/true"\nJOB B w-node.sub\nVARS B program="/bin/false"\n')
    first = submit("w-1", "/bin/sleep\narguments = 2")
    notifier.wait_until(lambda: first in ours(), "the first job")

    receiver.close()
    said = pool.run("alice", "condor_submit_dag", "-append", '+PortalId = "w-dag"', "w.dag")
    dag, second = said.split("cluster ")[1].split(".")[0] + ".0", submit("w-2", "/bin/false")
    notifier.wait_for_log("portal did not take")
    notifier.kill()
    third = submit("w-3", "/bin/true")
    for job in (dag, second, third):
        pool.history(job, "JobStatus")
    notifier = jobledger.start("notify")
    receiver.start()
    notifier.wait_until(lambda: len(ours()) == 6, "all jobs and the DAG")

    assert len({each.id for each in receiver.taken}) == 6
    assert [ours()[job].data["outcome"] for job in (first, second, third)] == ["succeeded", "failed", "succeeded"]
    assert ours()[first].data["wall_seconds"] == float(pool.history(first, "RemoteWallClockTime")[0]) >= 2
    assert ours()[first].data["environment"] == {"TASK": "7"}
    told = ours()[dag]
    assert (told.type, *fields(told.data["dag"], "cluster_id", "result", "nodes_done", "nodes_failed")) == (
        *("dag.finished", int(float(dag))),
        *("failed", 1, 1),
    )
    assert told.data["dag"]["file"].endswith(f"/{pool.work.name}/w.dag")
    nodes = [each.data for each in ours().values() if each.data["dag"] and each.data["dag"]["node"]]
    assert sorted((node["dag"]["node"], node["dag"]["parent"], node["outcome"]) for node in nodes) == [
        ("A", told.data["id"], "succeeded"),
        ("B", told.data["id"], "failed"),
    ]
    assert "CANARY" not in str(receiver.taken)
    query = "SELECT id, status, failed_nodes FROM tasks WHERE status != 'submitted' ORDER BY id"
    notifier.wait_until(lambda: len(rows.execute(query).fetchall()) == 4, "the example's rows")
    assert rows.execute(query).fetchall() == [
        *(("w-1", "succeeded", None), ("w-2", "failed", None), ("w-3", "succeeded", None)),
        ("w-dag", "failed", 1),
    ]
    notifier.stop()


def test_a_backfill_and_a_replayed_topic_announce_nothing_more(jobledger, configure, receiver, log, kafka, prefix):
    def end_a_job(cluster, at):
        log.start(job := log.submit(cluster, at - 20), at - 10)
        log.complete(job, at)
        jobledger("ingest", log.path, log.history)

    configure(log.path, receiver.endpoint())
    notifier = jobledger.start("notify")
    assert "Another notifier is using" in jobledger.error("notify", status=1)
    end_a_job(1, now() - 7200)
    end_a_job(2, now())
    notifier.wait_until(receiver.told, "the recent job")
    replayer = Producer({"bootstrap.servers": kafka.address, "log_level": 0})
    for message in (*messages_in(kafka, f"{prefix}.events"), None):
        replayer.produce(f"{prefix}.events", message.value() if message else b"rubbish", partition=0)
    assert replayer.flush(60) == 0
    notifier.wait_for_metric("jobledger_consumer_dead_letters_total", lambda count: count == 1)
    end_a_job(3, now())
    notifier.wait_until(lambda: ("job.finished", "3.0") in receiver.told(), "the last job")
    assert [job for _, job in receiver.told()] == ["2.0", "3.0"]
    assert jobledger("webhooks", "list", "--all").stdout == ""


def test_the_notifier_reports_only_the_expired_events_that_it_missed(
    jobledger, configure, receiver, log, kafka, prefix
):
    def end_a_job(cluster):
        log.start(job := log.submit(cluster, now() - 20), now() - 10)
        log.complete(job, now())
        jobledger("ingest", log.path)
        return len(messages_in(kafka, f"{prefix}.events"))

    configure(log.path, receiver.endpoint())
    end_a_job(1)
    # A first start on an old topic, and then one after an absence in which nothing happened.
    for cluster in (2, 3):
        age(kafka, prefix)
        read = end_a_job(cluster)
        notifier = jobledger.start("notify")
        notifier.wait_for_metric("jobledger_consumer_caught_up_timestamp_seconds", lambda moment: moment > 0)
        assert notifier.metric("jobledger_consumer_expired_messages_total") == 0
        notifier.stop()
    unread = end_a_job(4) - read
    age(kafka, prefix)
    notifier = jobledger.start("notify")
    notifier.wait_for_metric("jobledger_consumer_expired_messages_total", lambda count: count == unread)
    notifier.wait_for_log("their notifications are lost")
    assert [job for _, job in receiver.told()] == ["1.0", "2.0", "3.0"]


def test_an_endpoint_that_asks_for_metrics_gets_those_of_the_record(jobledger, configure, receiver, log, kafka, prefix):
    patient = receiver.endpoint(metrics=True, metrics_wait_seconds=3600, events=["job.finished", "run.ended"])
    configure(log.path, patient, receiver.endpoint("hasty", metrics=True, metrics_wait_seconds=0.5))
    at = now() - 60
    log.start(job := log.submit(1, at), at)
    log.complete(job, at + 40)
    notifier = jobledger.start("notify")
    jobledger.start("consume", "--db", "ledger.db")
    jobledger("ingest", log.path)
    (hasty,) = notifier.wait_until(lambda: receiver.taken, "the notice that does not wait")
    assert (hasty.path, hasty.data["metrics"]) == ("/hasty", None)
    node = Producer({"bootstrap.servers": kafka.address, "log_level": 0})
    for sample in watch(job, at, [1.0, 5.0, 3.0], at=at, stalled=True):
        node.produce(f"{prefix}.samples", encode(sample), sample.id)
    assert node.flush(60) == 0
    notifier.wait_until(lambda: len(receiver.told()) == 2, "those that wait")
    jobledger("wait", job, "--db", "ledger.db")
    notifier.wait_until(
        lambda: (jobledger.export("jobs", "--db", "ledger.db")[0]["metrics"] or {}).get("samples") == 3, "the record"
    )
    (record,), (run,) = (jobledger.export(kind, "--db", "ledger.db") for kind in ("jobs", "runs"))
    del record["ad"]
    told = {each.type: each.data for each in receiver.taken if each.path == "/portal"}
    assert (told["job.finished"], told["run.ended"]["run"]) == (record, run)
    assert record["metrics"]["series"]["memory_bytes"]["peak"] == 5


def test_every_type_of_notice_has_the_attributes_that_the_endpoint_lists(jobledger, configure, receiver, log):
    types = ["job.finished", "job.held", "job.submitted", "run.ended"]
    configure(log.path, receiver.endpoint(events=types, attributes=["Detector"]))
    at = now() - 60
    job = log.submit(1, at, Detector=7)
    log.status(job, 5, at + 1, HoldReasonCode=1)
    log.status(job, 1, at + 2)
    log.start(job, at + 3)
    log.complete(job, at + 9)
    notifier = jobledger.start("notify")
    jobledger("ingest", log.path)
    notifier.wait_until(lambda: len(receiver.told()) == len(types), "the notices")
    assert {each.type: each.data["ad"] for each in receiver.taken} == {name: {"Detector": 7} for name in types}
