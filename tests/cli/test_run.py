"""`jobledger run`: one machine, no servers."""

import os
import socket
from pathlib import Path

from tests.support.folding import fields
from tests.support.queue_logs import QueueLog


def wait_for_states(service, jobledger, *states):
    service.wait_until(lambda: [job["state"] for job in jobledger.export("jobs")] == list(states), states)


def test_it_follows_through_compactions_a_stop_and_a_kill(jobledger, log):
    service = jobledger.start("run", log.path)
    first = log.submit(1)
    wait_for_states(service, jobledger, "idle")
    log.start(first, 10)
    log.compact(keep=False)
    second = log.submit(2)
    wait_for_states(service, jobledger, "running", "idle")
    service.stop()

    log.complete(first, 110)
    log.compact()
    log.start(second, 200)
    service = jobledger.start("run", log.path, JOBLEDGER_HEARTBEAT_SECONDS="0")
    wait_for_states(service, jobledger, "finished", "running")
    assert service.metric("jobledger_store_events_total") == 3
    assert service.metric("jobledger_producer_gaps_total") == 0
    service.kill()

    log.complete(second, 250)
    service = jobledger.start("run", log.path)
    wait_for_states(service, jobledger, "finished", "finished")
    service.wait_for_metric("jobledger_producer_lag_bytes", lambda lag: lag == 0)
    assert [fields(job, "wall_seconds", "flags") for job in jobledger.export("jobs")] == [(100, []), (50, [])]


def test_a_new_database_gets_the_whole_log_again(jobledger, log):
    log.run_through(1)
    for _ in range(2):
        service = jobledger.start("run", log.path)
        wait_for_states(service, jobledger, "finished")
        service.stop()
        (jobledger.folder / "jobledger.db").unlink()


def test_it_follows_several_schedds(jobledger, log, tmp_path):
    other = QueueLog(tmp_path / "other", birth=5)
    service = jobledger.start("run", log.path, other.path.parent)
    log.submit(1)
    other.run_through(2)
    wait_for_states(service, jobledger, "idle", "finished")
    assert "could merge" in jobledger.error("run", log.path, other.path, status=2, JOBLEDGER_SCHEDD_NAME="one")


def test_with_no_path_it_asks_htcondors_configuration(jobledger, log, tmp_path):
    assert "[schedd] queue_log" in jobledger.error("run", status=2, CONDOR_CONFIG=str(tmp_path / "condor_config"))
    (tmp_path / "condor_config").write_text(f"SPOOL = {log.path.parent}\n")
    log.submit(1)
    wait_for_states(jobledger.start("run", CONDOR_CONFIG=str(tmp_path / "condor_config")), jobledger, "idle")


def test_it_opens_no_port_unless_asked(jobledger, log):
    def sockets(service):
        wait_for_states(service, jobledger, "idle")
        return [each for each in Path(f"/proc/{service.process.pid}/fd").iterdir() if each.is_socket()]

    log.submit(1)
    assert not sockets(jobledger.start("run", log.path, JOBLEDGER_METRICS_LISTEN=""))
    assert sockets(jobledger.start("run", log.path))


def test_a_port_in_use_and_a_missing_log_get_one_line(jobledger, log):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        assert "[metrics] listen" in jobledger.error("run", log.path, status=1, JOBLEDGER_METRICS_LISTEN=listen)
    assert "does not exist" in jobledger.error("run", "nowhere/job_queue.log", status=1)


def test_after_two_compactions_unseen_it_catches_up_through_history(jobledger, log):
    first = log.submit(1)
    log.start(first, 0)
    service = jobledger.start("run", log.path)
    wait_for_states(service, jobledger, "running")
    service.stop()
    log.complete(first, 70)
    log.compact(keep=False)
    log.run_through(2)
    log.compact(keep=False)
    service = jobledger.start("run", log.path)
    wait_for_states(service, jobledger, "finished", "finished")
    assert [fields(job, "outcome", "wall_seconds") for job in jobledger.export("jobs")] == [
        ("succeeded", 70),
        ("succeeded", 100),
    ]
    assert service.metric("jobledger_producer_gaps_total") == 0
    assert jobledger.export("gaps") == []


def test_a_path_need_not_be_utf8(jobledger, tmp_path):
    log = QueueLog(tmp_path / os.fsdecode(b"caf\xe9"))
    log.submit(1)
    service = jobledger.start("run", log.path)
    wait_for_states(service, jobledger, "idle")
    service.wait_for_metric("jobledger_producer_lag_bytes", lambda lag: lag == 0)
    service.stop()
