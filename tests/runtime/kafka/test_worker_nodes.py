"""What a worker node's credentials can and cannot do."""

import json

import pytest
from confluent_kafka import KafkaError
from msgspec.structs import replace

from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.topics import read_whole_topic
from jobledger_schemas import encode
from jobledger_schemas.events import Aliased, Gap, Heartbeat, SeriesTotals
from tests.support.folding import events_of
from tests.support.pipeline import messages_in
from tests.support.queue_logs import SCHEDD, T0, QueueLog, job_id
from tests.support.readings import reading
from tests.support.samples import watch


def test_a_node_writes_samples_and_nothing_else(site):
    assert site.send("produce node", "samples", [b"x"]) == [None]
    for topic in ("events", "dead"):
        (error,) = site.send("produce node", topic, [b"x"])
        assert error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
    for topic in ("events", "samples"):
        with pytest.raises(UnavailableError, match="authorization failed"):
            list(read_whole_topic(site.kafka_settings("produce node"), f"{site.prefix}.{topic}"))


def false_events(folder):
    """A longer run for job 1, an end for job 2, a job that never was, and the notes of a producer."""
    log = QueueLog(folder)
    for cluster in (1, 2, 3):
        job = log.submit(cluster, RequestCpus=64)
        log.start(job, 5)
        log.evict(job, 4000)
        log.start(job, 5000)
        log.complete(job, 9000)
    *_, last = events = events_of(log.path)
    alias = Aliased(last.job, last.status, last.position, observed=True, read_time=last.read_time, alias=job_id("1.0"))
    heartbeat = Heartbeat("htcondor", SCHEDD, T0 + 9000, last.position)
    return [*events, alias, heartbeat, Gap("gap", "log_rotated", T0 + 9000, T0, SCHEDD), reading(T0, 50)]


def false_samples():
    samples = [
        *watch("1.0", 10, [1e15, 1e15], every=5000, stalled=True),
        *watch("1.0", 10, [1, 1], owner="mallory"),
        *watch("1.0", 7000, [1, 1], host="elsewhere"),
        *watch("2.0", 10, [1, 1]),
        *watch("404.0", 10, [1, 1]),
    ]
    usage = dict.fromkeys(
        ("cpu_seconds", "memory_bytes", "wall_seconds", "gpu_seconds"), SeriesTotals(2, 9e9, 9e9, 9e9)
    )
    return [replace(each, summary=each.summary and replace(each.summary, series=usage)) for each in samples]


@pytest.fixture
def search(site, elasticsearch8):
    site.settings["elasticsearch"] = {"url": elasticsearch8.url, "prefix": site.prefix}
    yield elasticsearch8
    site.jobledger.close()
    elasticsearch8.drop_indices(site.prefix)


def test_nothing_in_the_samples_topic_changes_a_charge(site, search, log, tmp_path):
    site.settings["policy"] = {"prices": [{"core_hour": 36}]}
    log.run_through(1)
    log.submit(2)
    site.run("ingest", log.path)
    consumer = site.start("consume")
    true_events = len(messages_in(site.kafka, f"{site.prefix}.events"))

    def charges(samples):
        consumer.wait_for_metric("jobledger_store_events_total", lambda count: count >= true_events)
        consumer.wait_for_metric("jobledger_store_samples_total", lambda count: count >= samples)
        search.ask("POST", f"/{site.prefix}-*/_refresh")
        report = site.jobledger("report", "--by", "owner,host", "--to", "2026-04", "--format", "json").stdout
        records = {kind: site.jobledger.export(kind) for kind in ("jobs", "runs", "gaps", "schedulers", "readings")}
        sampled = [record.pop("metrics") for record in records["jobs"] + records["runs"]]
        for record in records["jobs"] + records["runs"]:
            record["flags"] = [flag for flag in record["flags"] if flag != "stalled"]
        return json.loads(report) | {"created_time": None}, records, any(sampled)

    report, records, is_sampled = charges(0)
    assert ([(row["core_seconds"], row["cost"]) for row in report["rows"]], is_sampled) == ([(100, 1)], False)

    events, samples = false_events(tmp_path / "false"), false_samples()
    # The header is that by which a dead letter says where it came from.
    headers = {"from": f"{site.prefix}.events/0/0"}
    assert not any(site.send("produce node", "samples", map(encode, events + samples), headers))
    consumer.wait_until(lambda: len(messages_in(site.kafka, f"{site.prefix}.dead")) == len(events), "the dead letters")
    replayed = site.run("dead-letters replay", status=1).stdout
    assert replayed == f"Sent again: 0. Still not decodable: {len(events)}.\n"
    assert len(messages_in(site.kafka, f"{site.prefix}.events")) == true_events
    assert charges(len(samples)) == (report, records, True)

    # A consumer's own settings bring no new price to a job.
    consumer.stop()
    site.settings["policy"] = {"prices": [{"core_hour": 72}]}
    consumer, true_events = site.start("consume"), 0
    late = [*watch("1.0", 10, [1], host="late"), *watch("1.0", 10, [1], owner="eve")]
    assert not any(site.send("produce node", "samples", map(encode, late)))
    consumer.wait_until(
        lambda: len(search.documents(f"{site.prefix}-samples-*")) == len(samples) + 2, "the late samples"
    )
    later_report, *later = charges(2)
    assert "differs from the store's" in later_report["warnings"].pop(0)
    assert (later_report, *later) == (report, records, True)
