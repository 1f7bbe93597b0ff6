"""Each of jobledger's services, with the command, account, mounts and environment that the Compose files give it."""

import json
import re
from contextlib import closing
from itertools import chain

import pytest

from tests.servers import deploy_tools, machine
from tests.servers.machine import wait_for
from tests.support.containers import PROJECT, Engine, compose_services
from tests.support.kibana import ImportServer, SavedObjects
from tests.support.visitor import Visitor

pytestmark = pytest.mark.slow
PREFIX = "jobledger-compose"
# Nothing is lost in the demo.
# The demo's jobs have no cgroup, and nothing measures its made-up GPU.
EMPTY_PANELS = {"Gaps in the record", "Input and output of the run so far", "GPU"}


@pytest.fixture(scope="module")
def services(needed):
    needed(deploy_tools.docker_compose)
    return compose_services("docker-compose.yml")


class Site:
    def __init__(self, host, kafka, search, kibana):
        self.host, self.search, self.kibana, self.engine = host, search, kibana, Engine(host)
        self._addresses = {
            "kafka:19092": kafka.address,
            "http://elasticsearch:9200": search.url,
            "http://kibana:5601": kibana.url,
        }
        # Debian's own port for the collector may be taken on this machine.
        host.write("/etc/condor/config.d/60-port.conf", f"COLLECTOR_HOST = 127.0.0.1:{machine.free_port()}\n")

    def up(self, name, service, prefix=PREFIX):
        """Only addresses differ from the file's, and the prefix, as other tests share the servers."""
        environment = {key: self._addresses.get(text, text) for key, text in service.get("environment", {}).items()}
        for key in environment.keys() & {"JOBLEDGER_METRICS_LISTEN", "JOBLEDGER_WEB_LISTEN"}:
            environment[key] = f"127.0.0.1:{machine.free_port()}"
        for section in ("KAFKA", "ELASTICSEARCH"):
            if any(key.startswith(f"JOBLEDGER_{section}") for key in environment):
                environment[f"JOBLEDGER_{section}_PREFIX"] = prefix
        process = self.engine.start(name, service, environment)
        if "healthcheck" in service:
            process.wait_until(lambda: re.search(b"Following|Folding|Open |Total for", process.log.read_bytes()))
            process.wait_until(lambda: self.engine.is_healthy(service, environment))
        else:
            wait_for(process.is_gone, f"the end of {name}", 300)
        return process

    def jobs(self, query):
        return self.search.documents(f"{PREFIX}-jobs-*", query={"query_string": {"query": query}})


@pytest.fixture(scope="module")
def site(services, host, kafka, elasticsearch8):
    with closing(ImportServer()) as kibana:
        site = Site(host, kafka, elasticsearch8, kibana)
        setup = site.up("setup", services["setup"])
        assert kibana.imports, setup.log.read_text()
        for name in ("consume", "notify", "demo-pool", "demo-producer", "demo-collector", "demo-agent"):
            site.up(name, services[name])
        yield site
    elasticsearch8.drop_indices(PREFIX)


def test_images_are_pinned_and_ports_stay_on_loopback(services):
    for name, service in services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert ("healthcheck" in service) == (name != "setup")
    assert services["kibana"]["image"].partition(":")[2] == services["elasticsearch"]["image"].partition(":")[2]
    always = {name for name, service in services.items() if "profiles" not in service}
    assert always == {"kafka", "elasticsearch", "kibana", "prometheus", "setup", "consume", "notify", "serve"}


def test_the_demo_fills_the_dashboards(site):
    saved = SavedObjects((PROJECT / "deploy/kibana/jobledger.ndjson").read_text().replace("jobledger-", f"{PREFIX}-"))
    empty = {title: panel for title, panel in saved.panels().items() if title not in EMPTY_PANELS}
    wait_for(lambda: site.jobs("dag.result:succeeded"), "the first DAG's end", 400)

    def all_are_filled():
        for title, panel in list(empty.items()):
            shown = panel.shown(site.search, {"from": "now-1h", "to": "now+1m"}, "", runs_scripts=False)
            cells = chain(*shown.values()) if isinstance(shown, dict) else shown
            if any(cell is not None for cell in cells):
                del empty[title]
        return not empty

    wait_for(all_are_filled, lambda: f"the panels {list(empty)}")
    (train, *_) = wait_for(lambda: site.jobs("name:train AND outcome:succeeded"), "the job with a GPU")
    assert all(train[figure] > 0 for figure in ("gpu_seconds", "hs23_seconds", "cost"))
    assert (train["group"], train["project"]) == ("physics", "muons")
    notice = site.host.path("/volumes/outbox/latest-notice.json")
    assert json.loads(wait_for(lambda: notice.exists() and notice.read_text(), "a notice"))["type"].endswith("finished")


def test_the_site_shows_the_demos_jobs_to_whoever_has_the_token_and_logs_none(site, services):
    log = site.up("serve", services["serve"]).log
    token = site.host.path("/volumes/site/token").read_text().strip()
    address = re.search(r"Open (\S+)/\?token=TOKEN", log.read_text())[1]
    (job, *_) = wait_for(lambda: site.jobs("owner:alice"), "a job")
    assert job["id"] in Visitor(address, Authorization=f"Bearer {token}").get("/api/jobs?owner=alice&limit=1000").text
    assert Visitor(address).get("/api/jobs").status == 401
    assert token not in log.read_text()


def test_a_lone_producer_follows_the_log_through_a_rotation(site, kafka):
    host = site.host
    with pytest.raises(ValueError, match="set it to what"):
        compose_services("deploy/docker-compose.schedd.yml")
    account = {"CONDOR_UID": host.run("id", "-u", "condor"), "CONDOR_GID": host.run("id", "-g", "condor")}
    (service,) = compose_services(
        "deploy/docker-compose.schedd.yml", CONDOR_SPOOL="/volumes/demo-spool", **account
    ).values()
    host.run("install", "-d", "-o", "condor", "-g", "condor", "/var/lib/jobledger/schedd-main")
    host.run("chmod", "755", "/var/lib/jobledger")
    settings = f'[schedd]\nname = "lone"\n[kafka]\nbootstrap_servers = "{kafka.address}"\nprefix = "{PREFIX}"\n'
    host.write("/etc/jobledger/jobledger.toml", settings)
    site.up("producer", service)
    wait_for(lambda: site.jobs("scheduler:lone"), "its first job")

    log = host.path("/volumes/demo-spool/job_queue.log")
    first_line = log.read_text().partition("\n")[0]
    host.run("condor_restart", "-fast", "-schedd")
    wait_for(lambda: log.read_text().partition("\n")[0] != first_line, "a new log")
    job = "executable = /bin/true\nhold = true\nbatch_name = rotated\nqueue\n"
    wait_for(lambda: host.run("condor_submit", user="alice", stdin=job, check=False), "the new schedd")
    wait_for(lambda: site.jobs("scheduler:lone AND name:rotated"), "the job in the new log")
