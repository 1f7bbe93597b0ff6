"""Getting notices to endpoints that fail, hang, or are commands."""

import json
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from tests.servers.machine import free_port, wait_for
from tests.support.certificates import self_signed
from tests.support.folding import fields
from tests.support.queue_logs import QueueLog, text
from tests.support.receiver import SECRET, Receiver, now


def finish(log, *clusters, **attributes):
    for cluster in clusters:
        job = log.submit(cluster, now() - 20, **attributes)
        log.start(job, now() - 10)
        log.complete(job, now())


def listed(jobledger, *arguments):
    return [json.loads(line) for line in jobledger("webhooks", "list", *arguments).stdout.splitlines()]


def test_notices_outlast_a_dead_website_and_a_kill_and_keep_their_ids(jobledger, log, receiver):
    jobledger.configure(webhooks=[receiver.endpoint()])
    receiver.close()
    service = jobledger.start("run", log.path)
    finish(log, *range(1, 101))
    service.wait_for_log("portal did not take job.finished .*: Connection refused")
    service.wait_for_metric("jobledger_notify_waiting_notices", lambda count: count == 100)
    ids = {each["id"] for each in listed(jobledger, "--all")}
    service.kill()
    receiver.start()
    service = jobledger.start("run", log.path)
    service.wait_for_metric("jobledger_notify_delivered_total", lambda count: count == 100)
    service.stop()
    assert sorted(each.id for each in receiver.taken) == sorted(ids)
    assert listed(jobledger, "--all") == []
    assert (jobledger.folder / "jobledger.db.outbox").stat().st_mode & 0o077 == 0


def test_a_request_that_hangs_or_is_refused_and_a_dead_endpoint_hold_up_no_other(jobledger, log, receiver):
    released = threading.Event()

    def answer(request):
        number = float(request.data["job_id"])
        if request.path == "/slow" or number == 1:
            released.wait()
        return (503, {"Retry-After": "3600"}) if number == 2 else 500 if number < 70 else 200

    receiver.answer = answer
    dead = {"name": "dead", "url": f"http://127.0.0.1:{free_port()}/", "secret": SECRET}
    endpoints = [dead, receiver.endpoint("slow", timeout_seconds=3600), receiver.endpoint(timeout_seconds=3600)]
    jobledger.configure(webhooks=endpoints)
    service = jobledger.start("run", log.path)
    try:
        finish(log, *range(1, 70))
        service.wait_for_metric("jobledger_notify_failed_attempts_total", lambda count: count >= 68, endpoint="portal")
        finish(log, *range(70, 120))
        service.wait_until(lambda: len(receiver.told()) == 50, "the others")
        service.stop()
    finally:
        released.set()


def test_retry_after_is_honoured_and_a_redirect_is_not_followed(jobledger, log, receiver):
    answers = iter([(429, {"Retry-After": "3"}), (307, {"Location": "/elsewhere"}), 204])
    receiver.answer = lambda _request: next(answers)
    jobledger.configure(webhooks=[receiver.endpoint()])
    service = jobledger.start("run", log.path)
    finish(log, 1)
    service.wait_until(receiver.told, "the third attempt")
    first, second, _ = receiver.tried
    assert second.time - first.time >= 3
    assert {(each.id, each.path) for each in receiver.tried} == {(first.id, "/portal")}
    assert second.headers["webhook-timestamp"] > first.headers["webhook-timestamp"]


def test_what_is_given_up_is_listed_and_can_be_sent_again_or_discarded(jobledger, log, receiver):
    receiver.answer = lambda request: 410 if request.path == "/gone" else 500
    jobledger.configure(webhooks=[receiver.endpoint(retry_days=0), receiver.endpoint("gone")])
    assert "There is no outbox" in jobledger.error("webhooks", "list", status=1)
    service = jobledger.start("run", log.path)
    finish(log, 1, 2)
    service.wait_for_metric("jobledger_notify_given_up_notices", lambda count: count == 4)
    first, second = listed(jobledger, "portal")
    assert fields(first, "attempts", "problem", "next_attempt") == (1, "it answered 500", None)
    assert "the names are" in jobledger.error("webhooks", "resend", "prtal", status=2)
    receiver.answer = lambda _request: 200
    assert jobledger("webhooks", "resend", "portal", "--id", second["id"]).stdout == "Queued again: 1.\n"
    (taken,) = service.wait_until(lambda: receiver.taken, "the notice")
    assert (taken.id, taken.body) == fields(second, "id", "body")
    assert jobledger("webhooks", "discard", "gone").stdout == "Discarded: 2.\n"
    assert listed(jobledger) == [first]


def test_two_runs_on_one_database_send_each_notice_once_and_take_over(jobledger, log, receiver, tmp_path):
    jobledger.configure(webhooks=[receiver.endpoint()])
    other = QueueLog(tmp_path / "other", birth=5)
    first = jobledger.start("run", log.path)
    finish(log, 1)
    first.wait_until(receiver.told, "a notice")
    second = jobledger.start("run", other.path)
    finish(other, *range(2, 30))
    first.wait_for_metric("jobledger_notify_delivered_total", lambda count: count == 29)
    first.stop()
    finish(other, 30)
    second.wait_for_metric("jobledger_notify_delivered_total", lambda count: count == 1)
    assert len(receiver.taken) == 30


def test_a_command_gets_the_body_and_no_shell_and_is_killed_with_its_children(jobledger, log, tmp_path):
    script = tmp_path / "after job"
    script.write_text(
        "#!/bin/sh\n[ -e child ] || { sleep 600 & echo $! > child; wait; }\n"
        'echo "$1 $WEBHOOK_TYPE$JOBLEDGER_METRICS_LISTEN" > words\ncat > body\n'
    )
    script.chmod(0o755)
    jobledger.configure(webhooks=[{"name": "script", "command": ["./after job", "$(id);"], "timeout_seconds": 2}])
    service = jobledger.start("run", log.path)
    finish(log, 1, JobBatchName=text("`touch ran`"))
    service.wait_for_log("it was killed after 2 s")
    service.wait_for_metric("jobledger_notify_delivered_total", lambda count: count == 1)
    assert (tmp_path / "words").read_text() == "$(id); job.finished\n"
    assert json.loads((tmp_path / "body").read_text())["data"]["name"] == "`touch ran`"
    status = Path("/proc", (tmp_path / "child").read_text().strip(), "stat")
    wait_for(lambda: not status.exists() or " Z " in status.read_text(), "the end of the script's child")


def test_the_test_message_says_what_is_wrong_with_each_endpoint(jobledger, receiver, tmp_path):
    certificate, key = self_signed(tmp_path)
    (tmp_path / "secrets").write_text(f"whsec_b2xkIGtleQ==\r\n{SECRET}\r\n")
    (tmp_path / "token").write_text("Bearer hush\n")
    receiver.answer = lambda request: threading.Event().wait(3 if request.path == "/slow" else 0) or 200
    with closing(Receiver((certificate, key))) as secure:
        from_files = {"url": secure.endpoint()["url"], "secret_file": "secrets", "ca_file": certificate.name}
        jobledger.configure(
            webhooks=[
                {"name": "good", "headers": {"Authorization_file": "token"}, "metrics": True} | from_files,
                secure.endpoint("untrusted"),
                receiver.endpoint("other-key", secret="whsec_b2xkIGtleQ=="),
                receiver.endpoint("slow", timeout_seconds=0.2),
                {"name": "script", "command": [sys.executable, "-c", "exit('no \\x1b[2Jtable')"]},
            ]
        )
        lines = jobledger("webhooks", "test", status=1).stdout.splitlines()
        assert jobledger("webhooks", "test", "good").stdout == "good: delivered\n"
    assert lines[1].startswith("untrusted: failed: its certificate is not trusted")
    assert lines[2:] == [
        "other-key: failed: it answered 401",
        "slow: failed: no answer in 0.2 s",
        r"script: failed: it exited with 1: no \x1b[2Jtable",
    ]
    assert [(each.type, each.headers["authorization"]) for each in secure.taken] == [("test", "Bearer hush")] * 2


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"secret": "hunter2!"}, "openssl rand"),
        ({"headers": {"X-Key": "hunter2\r\nX-Other: 1"}}, "not one line"),
        ({"labels": {"PortalId": "*"}}, "Add it to labels"),
        ({"environment": ["RUN_ID"]}, "Add it to [attributes] environment"),
        ({"url": "https://127.0.0.1:1/", "ca_file": "nowhere.pem"}, "Cannot load ca_file"),
        ({"url": None, "secret": None, "command": ["/bin/echo hunter"]}, "each argument as a word"),
    ],
)
def test_what_could_never_be_delivered_stops_it_at_the_start(jobledger, log, receiver, settings, words):
    jobledger.configure(webhooks=[{key: value for key, value in receiver.endpoint(**settings).items() if value}])
    line = jobledger.error("run", log.path, status=2)
    assert words in line
    assert "hunter2" not in line
