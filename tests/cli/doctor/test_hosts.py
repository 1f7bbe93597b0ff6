"""Which parts are checked on which host, metrics addresses, and servers that hang."""

import re
import socket

import pytest

from jobledger.commands.doctor import ROLES, RoleChecks, roles_of_host
from jobledger.settings.sections import load_settings
from jobledger_producers.htcondor import bindings
from jobledger_producers.htcondor.checks import check_configuration
from jobledger_runtime.checks.metrics_address import check_address
from tests.servers.machine import free_port
from tests.support.captures import PROJECT
from tests.support.doctor import doctor, found

SHARED = """
state_dir = "state"
schedd.queue_log = "spool/job_queue.log"
eventlog.paths = ["EventLog"]
node.socket = "node.sock"
openpbs.accounting = "accounting"
kafka.bootstrap_servers = "kafka.invalid:9092"
elasticsearch.url = "http://search.invalid"
kibana.url = "http://kibana.invalid"
webhooks = [{ name = "local", command = ["true"] }]
"""
ALONE = 'schedd.queue_log = "misspelt"\n'


@pytest.mark.parametrize(
    ("text", "daemons", "files", "named", "expected"),
    [
        (SHARED, "", [], "", "consume kibana notify"),
        (SHARED, "MASTER, COLLECTOR", [], "", "consume kibana notify"),
        (SHARED, "MASTER, SCHEDD", [], "", "schedd"),
        (SHARED, "", ["spool/job_queue.log"], "", "schedd"),
        (SHARED, "master startd", [], "", "node"),
        (SHARED, "", ["node.sock"], "", "node"),
        (SHARED, "", ["accounting/20260101"], "", "openpbs"),
        (SHARED, "", ["EventLog"], "", "eventlog"),
        (SHARED, "SCHEDD", ["state/notify.lock"], "", "notify schedd"),
        (SHARED, "SCHEDD", [], "consume", "consume"),
        ('eventlog.paths = ["EventLog"]', "SCHEDD", [], "", "eventlog run"),
        (ALONE, "", [], "", "run schedd"),
        (ALONE, "", [], "run", "run schedd"),
        (ALONE + 'kafka.bootstrap_servers = "kafka.invalid:9092"', "", [], "", "schedd"),
    ],
    ids=lambda value: "shared" if value == SHARED else None,
)
def test_a_host_is_checked_for_its_own_parts(monkeypatch, tmp_path, text, daemons, files, named, expected):
    monkeypatch.setattr(bindings, "_configuration", lambda: {"DAEMON_LIST": daemons})
    for name in ("settings.toml", *files):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    parts = roles_of_host(load_settings(tmp_path / "settings.toml"), None, named.split())
    assert sorted(parts) == expected.split()


def test_a_named_part_that_the_settings_lack(jobledger):
    report = doctor(jobledger, *set(ROLES) - {"node", "run"}, status=1)
    for words in ("No queue log", "No event log", "no OpenPBS", "needs Kafka", "no [elasticsearch]", "[kibana]"):
        assert words in report.problem
    assert "'schedd', 'eventlog'" in jobledger.error("doctor", "shedd", status=2)


def test_the_configuration_of_another_schedd_is_not_judged(monkeypatch, log):
    monkeypatch.setattr(bindings, "_configuration", lambda: {"JOB_QUEUE_LOG": "/first/job_queue.log"})
    report = found(check_configuration, log.path)
    assert "the one here is of /first/job_queue.log" in report.skipped
    assert report.ok + report.warning == ""


@pytest.mark.parametrize(("delay", "is_short"), [(0, True), (1, True), (2, False), ("soon", False)])
def test_the_flush_delay_that_is_in_force_for_the_schedd(monkeypatch, log, delay, is_short):
    name = "SCHEDD_JOB_QUEUE_LOG_FLUSH_DELAY"
    configuration = {"JOB_QUEUE_LOG": log.path, name: 5 if is_short else 1, f"SCHEDD.{name}": delay}
    monkeypatch.setattr(bindings, "_configuration", lambda: configuration)
    report = found(check_configuration, log.path)
    assert "a job's end" in (report.ok if is_short else report.warning)


def test_who_holds_a_metrics_address(jobledger, log, receiver):
    listen = f"127.0.0.1:{free_port()}"
    assert "is free" in found(check_address, listen, "produce schedd").ok
    jobledger.configure(schedd={"queue_log": log.path}, kafka={"bootstrap_servers": f"127.0.0.1:{free_port()}"})
    service = jobledger.start("produce", "schedd", JOBLEDGER_METRICS_LISTEN=listen)
    service.wait_until(lambda: "serves its metrics" in found(check_address, listen, "produce schedd").ok, "metrics")
    assert "is held by `jobledger produce`" in found(check_address, listen, "consume").problem
    website = receiver.endpoint()["url"].split("/")[2]
    assert "held by another program" in doctor(jobledger, "run", status=1, JOBLEDGER_METRICS_LISTEN=website).problem


def test_two_services_cannot_share_one_address(tmp_path):
    (tmp_path / "settings.toml").write_text(f'{SHARED}metrics.listen = "127.0.0.1:{free_port()}"')

    def warnings(*parts):
        checks = RoleChecks(load_settings(tmp_path / "settings.toml"), None, set(parts)).of("consume")
        return "".join(found(check).warning for subject, check in checks if subject == "the settings")

    assert "to notify as well" in warnings("consume", "notify")
    assert warnings("consume", "kibana") == ""


def test_the_usual_ports_are_the_documented_ones():
    page = (PROJECT / "docs/reference/settings.md").read_text()
    ports = {name: role.metrics_port for name, role in ROLES.items() if role.metrics_port}
    documented = {name: int(port) for port, name in re.findall(r"(97\d\d) for `(\w+)`", page)}
    commands = (PROJECT / "docs/reference/commands.md").read_text()
    of_producers = re.findall(r"(?s)Usage: jobledger produce (\w+) .*?metrics are at 127.0.0.1:(\d+)", commands)
    assert documented | {name: int(port) for name, port in of_producers} == ports


def test_servers_that_hang_cost_only_their_own_checks(jobledger):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        web = {"url": f"http://{address}"}
        jobledger.configure(kafka={"bootstrap_servers": address}, elasticsearch=web, kibana=web)
        report = doctor(jobledger, "--timeout", 2, status=1)
    for server in ("Kafka", "Elasticsearch", "Kibana"):
        assert re.search(f"No answer from {server} at .* in 2 s", report.problem)
