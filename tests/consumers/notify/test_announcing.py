"""What is announced, and what a notice says: `jobledger run` on made-up queue logs, and a real website."""

import pytest

from tests.support.folding import fields
from tests.support.queue_logs import T0, iso, job_id, text
from tests.support.receiver import now

EVERY_TYPE = ["job.submitted", "job.held", "run.ended", "job.finished", "dag.started", "dag.finished"]
DAGMAN = {"JobUniverse": 7, "Cmd": text("/usr/bin/condor_dagman")}
HOUR, DAY = 3600, 86_400


def finish(log, cluster, at, code=0, *, leave=True, **attributes):
    job = log.submit(cluster, at - 20, **attributes)
    log.start(job, at - 10)
    log.complete(job, at, code, leave=leave)
    return job


@pytest.fixture
def settled(log, receiver):
    """Returns what an endpoint was told, once all that the log has so far is delivered."""
    markers = iter(range(900, 999))

    def told(service, name="portal"):
        marker = finish(log, next(markers), now())
        service.wait_until(lambda: ("job.finished", marker) in receiver.told(), "the marker")
        service.wait_until(
            lambda: (
                service.metric("jobledger_notify_queued_total") <= service.metric("jobledger_notify_delivered_total")
            ),
            "the rest",
        )
        return [each for each in receiver.told(name) if float(each[1]) < 900]

    return told


def test_the_body_is_the_finished_record(jobledger, log, receiver, settled):
    jobledger.configure(labels=["PortalId"], webhooks=[receiver.endpoint(headers={"X-Site": "north"})])
    service, at = jobledger.start("run", log.path), now()
    job = log.submit(1, at - 30, PortalId=42, Environment=text("TOKEN=hush"))
    log.start(job, at - 20)
    log.use_cpu(job, 7)
    log.set(job, ExitBySignal="false", ExitCode=0, NumJobCompletions=1)
    log.status(job, 4, at)
    assert settled(service) == [], "its wall time is not written yet"
    log.end_shadow(job, at)
    assert settled(service) == [("job.finished", "1.0")]
    (notice,) = (each for each in receiver.taken if each.data["job_id"] == "1.0")
    record = jobledger.export("jobs")[0]
    del record["ad"], record["metrics"]
    assert notice.body == {"type": "job.finished", "timestamp": iso(at), "data": record}
    assert fields(record, "wall_seconds", "cpu_seconds", "labels") == (20, 7, {"PortalId": "42"})
    assert fields(notice.headers, "x-site", "content-type") == ("north", "application/json")


def test_every_type_of_notice(jobledger, log, receiver, settled):
    jobledger.configure(webhooks=[receiver.endpoint(events=EVERY_TYPE, attributes=["detector", "NumJobComp*"])])
    service, at = jobledger.start("run", log.path), now() - 100
    dag = log.submit(1, at, **DAGMAN)
    log.start(dag, at)
    job = log.submit(2, at, Detector=text("north"), DAGManJobId=1, DAGNodeName=text("A"))
    log.start(job, at + 10)
    log.use_cpu(job, 3)
    log.evict(job, at + 15)
    log.status(job, 5, at + 16, HoldReason=text("by request"), HoldReasonCode=1)
    log.status(job, 1, at + 17)
    log.start(job, at + 20)
    log.use_cpu(job, 9)
    log.complete(job, at + 30, code=3)
    log.set(dag, DAG_NodesTotal=1, DAG_NodesFailed=1, DAG_Status=2)
    log.complete(dag, at + 40, code=1)
    assert settled(service) == [
        *(("dag.finished", "1.0"), ("dag.started", "1.0")),
        *(("job.finished", "2.0"), ("job.held", "2.0"), ("job.submitted", "2.0")),
        *(("run.ended", "1.0"), ("run.ended", "2.0"), ("run.ended", "2.0")),
    ]
    assert len({each.id for each in receiver.taken}) == len(receiver.taken)
    of_job = sorted(
        (each for each in receiver.taken if each.data["job_id"] == job), key=lambda each: each.body["timestamp"]
    )
    assert all(each.data["ad"]["Detector"] == "north" and "Cmd" not in each.data["ad"] for each in of_job)
    assert [
        (*fields(each.data["run"], "number", "ended", "wall_seconds", "cpu_seconds"), each.data["requeued"])
        for each in of_job
        if each.type == "run.ended"
    ] == [(1, "evicted", 5, 3, True), (2, "exited", 10, 9, False)]
    by_type = {each.type: each.data for each in receiver.taken if each.data["job_id"] in (job, dag)}
    assert fields(by_type["job.held"], "state", "hold_reason", "wall_seconds") == ("held", "by request", None)
    assert by_type["job.finished"]["ad"]["NumJobCompletions"] == 1
    assert fields(by_type["dag.finished"]["dag"], "result", "nodes_failed") == ("failed", 1)


def test_each_filter(jobledger, log, receiver, settled):
    filters = {
        "owner": ({"owners": ["b*", "carol"]}, ["2.0"]),
        "group": ({"groups": ["physics"]}, ["1.0"]),
        "scheduler": ({"schedulers": ["other.example.org"]}, []),
        "outcome": ({"outcomes": ["failed"]}, ["2.0", "3.0"]),
        "label": ({"labels": {"portalid": "*"}}, ["1.0", "2.0"]),
        "both": ({"labels": {"PortalId": "a[1]"}, "schedulers": ["ap.*"]}, ["1.0"]),
        "top": ({"events": ["dag.finished"], "top_level_only": True}, ["3.0"]),
    }
    endpoints = [receiver.endpoint(name, **settings) for name, (settings, _) in filters.items()]
    jobledger.configure(labels=["PortalId"], webhooks=[receiver.endpoint(), *endpoints])
    service, at = jobledger.start("run", log.path), now()
    finish(log, 1, at, AcctGroup=text("physics"), PortalId=text("a[1]"))
    finish(log, 2, at, code=1, owner="bob", PortalId=7)
    aborted = log.submit(3, at - 30, **DAGMAN)
    log.start(aborted, at - 30)
    finish(log, 4, at, DAGManJobId=3, DAGNodeName=text("inner"), **DAGMAN)
    log.set(aborted, DAG_Status=3)
    log.complete(aborted, at, code=0)
    assert len(settled(service)) == 4
    assert {name: sorted(job for _, job in settled(service, name)) for name in filters} == {
        name: jobs for name, (_, jobs) in filters.items()
    }


def test_a_first_start_or_a_replay_says_nothing_of_long_ago(jobledger, log, receiver, settled):
    jobledger.configure(webhooks=[receiver.endpoint(events=EVERY_TYPE)])
    finish(log, 1, now() - HOUR, leave=False)
    running = log.submit(2, now() - DAY)
    log.start(running, now() - DAY)
    log.compact(keep=False)
    finish(log, 3, now() - HOUR)
    log.complete(running, now() - 60)
    for _ in range(2):
        service = jobledger.start("run", log.path)
        assert settled(service) == [("job.finished", "2.0"), ("run.ended", "2.0")]
        service.stop()
        (jobledger.folder / "jobledger.db").unlink()


def test_a_job_that_lingers_is_announced_once_and_one_that_runs_again_twice(jobledger, log, receiver, settled):
    jobledger.configure(webhooks=[receiver.endpoint()])
    service, at = jobledger.start("run", log.path), now() - 100
    lingering, reopened = finish(log, 1, at, leave=False), finish(log, 2, at, leave=False)
    assert len(settled(service)) == 2
    service.stop()
    log.compact()
    log.status(lingering, 3, at + 50)
    log.destroy(lingering)
    log.status(reopened, 1, at + 10, CompletionDate=0)
    log.start(reopened, at + 20)
    log.complete(reopened, at + 30)
    assert [job for _, job in settled(jobledger.start("run", log.path))] == ["1.0", "2.0", "2.0"]
    assert len({each.id for each in receiver.taken}) == len(receiver.taken)


def test_over_an_outage_history_tells_of_each_end_once(jobledger, log, receiver, settled):
    jobledger.configure(webhooks=[receiver.endpoint()])
    at = now() - 100
    finish(log, 1, at - HOUR)
    known, vanishing, edited = (log.submit(cluster, at - DAY) for cluster in (2, 3, 4))
    log.set(edited, GlobalJobId=text(job_id(edited, at - 50)))
    for job in (known, edited):
        log.start(job, at - 50)
    log.complete(edited, at)
    service = jobledger.start("run", log.path)
    assert settled(service) == [("job.finished", "4.0")]
    service.stop()

    log.complete(known, at + 10)
    log.compact(keep=False)
    finish(log, 5, at + 20)
    kept = log.history.read_bytes()
    log.destroy(vanishing)
    log.history.write_bytes(kept)
    log.compact(keep=False)
    assert [job for _, job in settled(jobledger.start("run", log.path))] == ["2.0", "3.0", "4.0", "5.0"]
    outcomes = {each.data["job_id"]: each.data["outcome"] for each in receiver.taken}
    assert fields(outcomes, "2.0", "3.0") == ("succeeded", "unknown")
    assert f"#{T0 + at - 50}" not in str(receiver.taken)
