"""Elasticsearch as it comes: behind TLS and passwords."""

import http.server
import json
import re
import ssl
import threading
import time
from contextlib import closing
from functools import partial

import pytest
from click.testing import CliRunner
from confluent_kafka import Producer

from jobledger.commands.erase import erase
from jobledger.commands.prune import prune_store
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.stores.elasticsearch import markers
from jobledger_consumers.stores.elasticsearch.erasing import ElasticsearchEraser
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore
from jobledger_consumers.stores.policies import log_policy_warning, stored_policy
from jobledger_producers.htcondor.classads.names import indexed_types
from jobledger_runtime.errors import JobledgerError, UnavailableError
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.kafka.topics import Topics
from jobledger_schemas import encode
from jobledger_schemas.events import Gap, Heartbeat, Position
from tests.servers.machine import wait_for
from tests.servers.search import PRIVILEGES_PAGE, documented_roles
from tests.support.folding import events_of
from tests.support.probes import probe
from tests.support.queue_logs import T0, job_id
from tests.support.releases import NEXT_FORMAT, next_release, set_up_templates
from tests.support.samples import watch
from tests.support.visitor import Visitor

# The page's first table: each role, its commands and its privileges.
TABLE = [
    (role, re.findall("`(.*?)`", commands), re.findall("`(.*?)`", privileges))
    for role, commands, privileges in re.findall(
        r"^\| `(\w+)` \|(.*)\|(.*)\|$", PRIVILEGES_PAGE.read_text().partition("\n## ")[0], re.MULTILINE
    )
]
ROLE_OF = {command: role for role, commands, _ in TABLE for command in commands}


@pytest.fixture
def settings(secure_elasticsearch, prefix, tmp_path):
    (tmp_path / "password").write_bytes(b"tenant-secret\r\n")
    server = {"url": secure_elasticsearch.url, "prefix": prefix, "ca_file": secure_elasticsearch.ca_file}
    return server | {"username": "tenant", "password_file": "password"}


@pytest.fixture
def site(jobledger, settings, secure_elasticsearch, prefix, log):
    """Runs a command as the role that the page gives it. The log has a job that is old, and one that is open."""
    long_ago = int(time.time()) - T0 - 800 * 86_400
    log.start(log.submit(1, long_ago, x509UserProxyVOName='"cms"'), long_ago)
    log.complete("1.0", long_ago + 100)
    log.submit(2, long_ago + 90 * 86_400)
    jobledger.configure(elasticsearch=settings, retention={"jobs_days": 365, "runs_days": 365})

    def run(command, *arguments, user=None, status=0):
        done = jobledger(*command.split(), *arguments, status=status, **logged_in(user or ROLE_OF[command]))
        secure_elasticsearch.ask("POST", f"/{prefix}-*/_refresh")
        return done

    yield run
    jobledger.close()
    secure_elasticsearch.drop_indices(prefix)


def logged_in(user):
    return {"JOBLEDGER_ELASTICSEARCH_USERNAME": user, "JOBLEDGER_ELASTICSEARCH_PASSWORD": f"{user}-secret"}


def store_of(user, settings, **types):
    server = ElasticsearchSettings(
        settings["url"], settings["prefix"], user, f"{user}-secret", ca_file=settings["ca_file"]
    )
    return closing(ElasticsearchStore(server, indexed_types(types)))


def test_the_pages_table_agrees_with_its_roles():
    roles = documented_roles()
    assert {role: privileges for role, _, privileges in TABLE} == {
        role: rights["indices"][0]["privileges"] for role, rights in roles.items() if "indices" in rights
    }


def test_each_command_works_with_just_its_role(site, log, jobledger):
    ran = set()

    def says(command, *arguments):
        ran.add(command)
        done = site(command, *arguments)
        assert done.stderr == ""
        return done.stdout

    assert "(repaired)" in says("audit --repair", log.history)
    says("ingest", log.path)
    assert "Wrote 2 jobs" in says("reprocess")
    assert "no new policy" in says("reprocess --dry-run")
    assert len(says("export", "jobs").splitlines()) == 2
    assert [row["core_seconds"] for row in json.loads(says("report", "--format", "json"))["rows"]] == [100]
    assert "succeeded" in says("show", "1.0")
    ran.add("export apel --out")
    month = ("--site", "EXAMPLE", "--month", jobledger.export("runs")[0]["end_time"][:7])
    assert "1 job in 1 summary" in site("export apel --out", "outgoing", *month).stderr
    assert "NumberOfJobs: 1" in site("export", "apel", *month).stdout
    says("wait", "1.0")
    assert "Jobs checked: 1. Missing or different: 0." in says("audit", log.history)
    server = jobledger.start("serve", "--listen", "127.0.0.1:0", **logged_in(ROLE_OF["serve"]))
    address, token = server.wait_for_log(r"Open (\S+)/\?token=(\S+)").groups()
    for page in ("/", "/jobs", "/jobs/1.0", "/usage", "/statements/last"):
        assert Visitor(address, Authorization=f"Bearer {token}").get(page).status == 200
    server.wait_for_metric("jobledger_service_ready", bool)
    server.stop()

    jobledger.config.write_text(jobledger.config.read_text() + '[attributes]\ntypes = { Energy = "long" }\n')
    assert says("setup templates --dry-run").count("would be updated with 1 new field (ad_typed.Energy)") == 2
    said = says("setup templates")
    assert said.count(": updated with 1 new field") == 2
    assert "6 left out, because this user may not" in said
    assert said.count(": added, empty") == 6
    assert "9 up to date" in site("setup", user="jobledger_reader").stdout

    assert says("prune --dry-run").count("would be deleted") == 2
    assert says("prune").count(": deleted") == 2
    assert [job["job_id"] for job in jobledger.export("jobs")] == ["2.0"]
    assert ran | {"consume", "notify", "close", "statement", "serve", "erase", "erase --dry-run"} == ROLE_OF.keys()


def test_erasing_works_with_just_its_roles(site, log, jobledger, monkeypatch):
    site("ingest", log.path)
    assert "Would erase of alice: 2 jobs" in site("erase --dry-run", "--owner", "alice").stdout
    # In this process, so as not to wait half a minute for the server to move its leases on.
    monkeypatch.setattr(ElasticsearchEraser, "_await_leases", lambda *_: None)
    arguments = ["--owner", "alice", "--yes", "--config", str(jobledger.config)]
    done = CliRunner().invoke(erase, arguments, env=logged_in(ROLE_OF["erase"]))
    assert done.exit_code == 0, done.exception
    assert "alice" not in site("export", "all").stdout


def test_billing_works_with_just_its_roles(site, log, jobledger, settings, prefix):
    jobledger.configure(elasticsearch=settings, policy={"prices": [{"core_hour": 36}]})
    site("ingest", log.path)
    (run,) = jobledger.export("runs")
    month = run["end_time"][:7]
    site("close", month, "--force")
    assert json.loads(site("statement", month, "--format", "json").stdout)["closed_time"]
    assert '"closing/1"' in site("export", "all").stdout
    with store_of(ROLE_OF["notify"], settings) as store:
        assert stored_policy(store).has_prices
        log_policy_warning(store)
        with pytest.raises(UnavailableError, match="403"):
            store.fetch([run["job"]])

    for command in (("ingest", log.path), ("export", "all")):
        said = site(*command, user="without_billing", status=1).stderr
        assert f"{prefix}-billing-all" in said
        assert "search-privileges.md" in said
    said = site("doctor elasticsearch", user="without_billing", status=1).stdout
    assert f"lacks read on the indices {prefix}-billing-*" in said


def test_a_wrong_prefix_is_an_error_and_an_empty_period_is_none(site, jobledger, log, prefix):
    site("ingest", log.path)
    reader = logged_in("jobledger_reader")
    # The second is also outside this user's rights.
    for wrong, commands in (
        (f"{prefix}x", [["report"], ["export", "all"], ["show", "1.0"], ["audit", log.history], ["prune"]]),
        ("other", [["report", "--from", "2026"], ["reprocess"]]),
    ):
        for command in commands:
            line = jobledger.error(*command, status=1, **reader, JOBLEDGER_ELASTICSEARCH_PREFIX=wrong)
            assert f"no index with the prefix {wrong} " in line
            assert "Set [elasticsearch] prefix" in line
    waited = jobledger("wait", "1.0", "--timeout", 0.3, status=4, **reader, JOBLEDGER_ELASTICSEARCH_PREFIX=f"{prefix}x")
    assert "no index with the prefix" in waited.stderr
    assert json.loads(site("report", "--from", "2001", "--to", "2002", "--format", "json").stdout)["rows"] == []


def test_consume_works_with_just_its_role(site, jobledger, settings, secure_elasticsearch, kafka, prefix, log):
    broker = {"bootstrap_servers": kafka.address, "prefix": prefix, "partitions": 1}
    jobledger.configure(elasticsearch=settings, kafka=broker)
    Topics(topics := KafkaSettings(**broker)).create_missing()
    heard = Heartbeat("htcondor", "ap", T0, Position("queue_log")), Gap("gap", "log_rotated", T0)
    producer = Producer({"bootstrap.servers": kafka.address})
    for topic, events in (
        (topics.events_topic, [*events_of(log.path), *heard]),
        (topics.samples_topic, watch("3.0", 0, [1])),
    ):
        for event in events:
            producer.produce(topic, encode(event))
    assert producer.flush(60) == 0
    consumer = jobledger.start("consume", **logged_in(ROLE_OF["consume"]))
    for kind in ("jobs", "runs", "samples", "gaps", "schedulers", "checkpoints"):
        consumer.wait_until(partial(secure_elasticsearch.documents, f"{prefix}-{kind}-*"), kind)
    consumer.wait_until(lambda: 'scheduler="ap"' in probe(consumer, "/metrics")[1], "the heartbeat, read back")
    consumer.stop()
    assert "answered 403" not in consumer.log


@pytest.mark.parametrize(("role", "lacking"), [(role, each) for role, _, privileges in TABLE for each in privileges])
def test_no_role_can_spare_a_privilege(site, settings, log, capsys, role, lacking):
    if role != "jobledger_writer":
        with store_of("jobledger_writer", settings) as store:
            index_events(store, events_of(log.path))
        with store_of("admin", settings) as store:
            store.refresh()

    def prune(store):
        prune_store(store, {"jobs": (cutoff := int(time.time())), "runs": cutoff}, dry_run=False)

    work = {
        "jobledger_reader": lambda store: store.fetch([job_id("1.0")]),
        "jobledger_writer": lambda store: index_events(store, events_of(log.path)),
        "jobledger_notifier": stored_policy,
        "jobledger_setup": set_up_templates,
        "jobledger_pruner": prune,
    }[role]
    with store_of(f"{role}-{lacking}", settings, Energy="long") as store:
        with pytest.raises(UnavailableError, match="403"):
            work(store)
        if (role, lacking) == ("jobledger_pruner", "manage"):
            with store_of("jobledger_writer", settings) as writer:
                prune(writer)
                assert "Dropped 1 job" in capsys.readouterr().out
                wait_for(lambda: prune(writer) or "this user may not delete it" in capsys.readouterr().out, "a refresh")


def test_a_writer_removes_a_killed_prune_s_marker(site, settings, secure_elasticsearch, prefix, log, monkeypatch):
    site("ingest", log.path)
    index = min(secure_elasticsearch.ask("GET", f"/{prefix}-jobs-*/_settings"))
    marker = f"/{index}/_doc/{markers.MARKER_ID}"
    secure_elasticsearch.ask("PUT", marker, {"prune": "killed"})
    monkeypatch.setattr(markers, "EXPIRY_SECONDS", 0)
    with store_of("jobledger_writer", settings) as store:
        index_events(store, events_of(log.path))
    assert secure_elasticsearch.ask("PUT", marker, {"prune": "again"})["result"] == "created"


def test_an_upgrade_needs_no_templates_and_keeps_an_older_writer_out(site, settings, secure_elasticsearch, prefix, log):
    with store_of("jobledger_writer", settings) as store:
        index_events(store, events_of(log.path))
    with next_release(), store_of("jobledger_setup", settings) as store:
        assert set_up_templates(store) == []
    upgraded = secure_elasticsearch.ask("GET", f"/{prefix}-jobs-*/_mapping")
    assert ["energy_joules" in each["mappings"]["properties"] for each in upgraded.values()] == [True, True]
    assert f"has format {NEXT_FORMAT}, and this release" in site("ingest", log.path, status=1).stderr
    with store_of("jobledger_setup", settings) as store, pytest.raises(JobledgerError, match="Upgrade jobledger"):
        set_up_templates(store)
    assert secure_elasticsearch.ask("GET", f"/{prefix}-jobs-*/_mapping") == upgraded
    with next_release(), store_of("jobledger_templates", settings) as store:
        assert len(set_up_templates(store)) == 6


def test_a_wrong_password_and_an_unknown_authority_are_named(jobledger, settings):
    jobledger.configure(elasticsearch=settings)
    line = jobledger.error("export", "jobs", status=1, JOBLEDGER_ELASTICSEARCH_PASSWORD="guess-17")
    assert "401" in line
    assert "username and password" in line
    assert "guess-17" not in line
    del settings["ca_file"]
    jobledger.configure(elasticsearch=settings)
    line = jobledger.error("export", "jobs", status=1)
    assert "certificate" in line
    assert "ca_file" in line


def test_an_api_key_is_sent(jobledger, secure_elasticsearch):
    """To a stand-in: the test server's build cannot issue keys."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["authorization"])
            self.send_error(401)

    tls, config = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), secure_elasticsearch.home / "config"
    tls.load_cert_chain(config / "node.crt", config / "node.key")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}"
        jobledger.configure(elasticsearch={"url": url, "api_key": "abc=", "ca_file": secure_elasticsearch.ca_file})
        assert "401" in jobledger.error("export", "jobs", status=1)
    assert seen == ["ApiKey abc="]
