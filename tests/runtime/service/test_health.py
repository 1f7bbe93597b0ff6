"""`/healthz`, `/readyz` and systemd's socket, with no server to be had."""

import os
import socket
import sqlite3
import sys
import time
import uuid
from contextlib import closing

import pytest

from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_producers.htcondor.node.source import NodeSource
from jobledger_producers.pipeline import follow
from jobledger_producers.pipeline.ack_timer import AckTimer
from jobledger_runtime.kafka.reader import ReaderProgress
from jobledger_runtime.service.health import Health
from tests.servers.machine import free_port, wait_for
from tests.support.probes import probe, wait_for_fault, wait_until_ready
from tests.support.receiver import now

SERVICES = ["produce schedd", "produce eventlog", "produce node", "produce openpbs", "consume", "notify"]


@pytest.fixture
def systemd(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(tmp_path / "notify"))
        listener.settimeout(60)
        yield listener


@pytest.mark.parametrize("command", SERVICES)
def test_without_its_servers_a_service_starts_and_is_alive_but_not_ready(
    command, jobledger, log, receiver, systemd, tmp_path
):
    (tmp_path / "accounting").mkdir()
    (tmp_path / "events.log").touch()
    jobledger.configure(
        webhooks=[receiver.endpoint()],
        kafka={"bootstrap_servers": f"127.0.0.1:{free_port()}"},
        elasticsearch={"url": f"http://127.0.0.1:{free_port()}"},
        schedd={"queue_log": log.path},
        eventlog={"paths": ["events.log"]},
        openpbs={"accounting": "accounting"},
        node={"socket": "node.sock", "startd_address_file": "none"},
    )
    service = jobledger.start(*command.split(), NOTIFY_SOCKET=systemd.getsockname())
    assert systemd.recv(100) == b"READY=1"
    wait_for_fault(service, "/readyz", "Cannot use Kafka at 127.0.0.1")
    if command == "consume":
        wait_for_fault(service, "/readyz", "asking the store: Cannot reach Elasticsearch")
        assert service.metric("jobledger_store_up") == 0
    assert probe(service, "/healthz") == (200, "ok\n")
    assert probe(service, "/readyz", "HEAD") == (503, "")
    assert (service.metric("jobledger_service_healthy"), service.metric("jobledger_service_ready")) == (1, 0)
    service.stop()
    assert systemd.recv(100) == b"STOPPING=1"


def test_a_producer_whose_disk_hangs_is_not_healthy_until_it_answers(jobledger, log, tmp_path):
    jobledger.configure(
        state_dir="state",
        kafka={"bootstrap_servers": f"127.0.0.1:{free_port()}"},
        schedd={"queue_log": log.path},
        metrics={"stuck_seconds": 1},
    )
    # Opening a pipe that nobody reads blocks, as opening a file on a dead mount does.
    (tmp_path / "state").mkdir()
    os.mkfifo(draft := tmp_path / "state/schedd.new")
    producer = jobledger.start("produce", "schedd")
    wait_for_fault(producer, "/healthz", "sending: it has stood still for")
    assert producer.metric("jobledger_service_healthy") == 0
    with draft.open("rb") as pipe:
        draft.unlink()
        pipe.read()
    producer.wait_until(lambda: probe(producer, "/healthz") == (200, "ok\n"), "recovery")
    wait_for_fault(producer, "/readyz", "Cannot use Kafka")


def test_run_is_ready_except_while_its_store_is_locked(jobledger, log, tmp_path):
    service = jobledger.start("run", log.path, NOTIFY_SOCKET=str(tmp_path / "nobody-listens"))
    wait_until_ready(service)
    assert "Cannot send READY=1 to systemd" in service.log
    with closing(sqlite3.connect(tmp_path / "jobledger.db", timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        log.run_through(1)
        wait_for_fault(service, "/readyz", "sending: ")
        assert probe(service, "/healthz") == (200, "ok\n")
    wait_until_ready(service)


def test_children_do_not_inherit_the_socket_which_may_be_abstract(jobledger, log, tmp_path):
    script = "import os; open('draft', 'w').write(' '.join(os.environ)); os.rename('draft', 'seen')"
    jobledger.configure(webhooks=[{"name": "local", "command": [sys.executable, "-c", script]}])
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{(name := uuid.uuid4().hex)}")
        systemd.settimeout(60)
        service = jobledger.start("run", log.path, NOTIFY_SOCKET=f"@{name}")
        assert systemd.recv(100) == b"READY=1"
    job = log.submit(1, at=now())
    log.start(job, now())
    log.complete(job, now())
    service.wait_until((tmp_path / "seen").exists, "the command")
    assert {"WEBHOOK_ID", "NOTIFY_SOCKET"} & set((tmp_path / "seen").read_text().split()) == {"WEBHOOK_ID"}


def test_the_node_agents_own_thread_is_watched(tmp_path):
    health = Health()
    with closing(NodeSource(NodeSettings(socket=tmp_path / "node.sock"), list)) as source:
        health.watch("sampling jobs", source.metrics.loop_health)
        wait_for(lambda: not health.not_ready_reasons(300), "its first turn")
        with source._agent.lock:
            assert wait_for(lambda: health.stuck(1.5), "a verdict")[0].startswith("sampling jobs: it has stood still")
        wait_for(lambda: not health.stuck(1.5), "its next turn")


def test_a_service_is_not_ready_while_it_starts_or_stops():
    health = Health()
    assert (health.not_ready_reasons(300), health.stuck(300)) == (["the service is starting"], [])
    loop_health = health.watch("sending")
    assert health.not_ready_reasons(300) == ["sending: it is starting"]
    loop_health.beat()
    assert health.not_ready_reasons(300) == []
    loop_health.time -= 60
    assert (health.not_ready_reasons(300), health.stuck(300)) == (["sending: it has stood still for 60 s"], [])
    health.is_stopping = True
    assert health.not_ready_reasons(300) == ["the service is stopping"]


def test_a_sink_that_hangs_without_an_error_makes_the_service_unready(monkeypatch):
    class Sink:
        sent = acknowledged = 0

    ack_timer, began = AckTimer(sink := Sink()), time.monotonic()

    def is_overdue(second, sent, acknowledged):
        monkeypatch.setattr(time, "monotonic", lambda: began + second)
        sink.sent, sink.acknowledged = sent, acknowledged
        return follow._describe_hang(sink, ack_timer.seconds()) is not None

    steps = [(0, 0, 0), (1, 1, 0), (2, 1, 1), (900, 1, 1), (901, 5, 1), (940, 5, 1), (941, 9, 2)]
    assert [is_overdue(*step) for step in steps] == [False, True, False, False, False, True, False]


def test_lag_in_time_is_that_of_the_oldest_message_in_any_partition():
    progress = ReaderProgress()
    progress.note_lag({}, 1)
    assert progress.caught_up_to == 0
    progress.note_lag({0: 0, 1: 0}, 2)
    progress.note_lag({0: 3, 1: 1}, 4)
    progress.note_handled([0] * 50)
    progress.note_lag({0: 3, 1: 1}, 6)
    assert (progress.caught_up_to, progress.behind_since) == (2, 4)
    # Under a steady load the lag is never 0, and yet the reader keeps up.
    progress.note_handled([0, 0, 0, 1])
    progress.note_lag({0: 7, 1: 2}, 8)
    assert (progress.caught_up_to, progress.behind_since) == (6, 8)
    # The partition that it is behind in goes to another reader.
    progress.note_handled([0] * 7)
    progress.note_lag({0: 0}, 10)
    assert (progress.caught_up_to, progress.behind_since) == (10, None)


def test_a_day_of_lag_takes_little_memory():
    progress = ReaderProgress()
    for second in range(2, 86_400, 2):
        progress.note_lag({0: second}, second)
    assert progress.behind_since == 2
    assert len(progress._backlogs) < 1000
