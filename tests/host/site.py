"""One guest that has our roles, the servers outside it, and what its admin does.

`python -m tests.host.site` keeps them running, so that steps can be run against them one at a time.
"""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import yaml
from confluent_kafka.admin import AdminClient

from tests.servers import machine, search
from tests.servers.guest import OUTSIDE, PATIENCE, Guest
from tests.servers.host import Host
from tests.servers.kafka import Kafka
from tests.support.managed_host import ANSIBLE, PROJECT, fill_vault, run_ansible
from tests.support.receiver import Receiver

PREFIX = "jobledger"
_PORT_VARIABLES = ("node", "central_consume", "central_notify", "central_serve")
# Security, shared port and cgroups are as Debian's package has them.
_POOL = """
use ROLE : CentralManager, Submit, Execute
use FEATURE : PartitionableSlot
CONDOR_HOST = 127.0.0.1
NETWORK_INTERFACE = 127.0.0.1
NETWORK_HOSTNAME = guest.example.org
UID_DOMAIN = example.org
TRUST_UID_DOMAIN = true
NUM_CPUS = 8
MEMORY = 2048
CGROUP_MEMORY_LIMIT_POLICY = hard
RUNBENCHMARKS = false
MAIL = /bin/true
NEGOTIATOR_INTERVAL = 10
NEGOTIATOR_CYCLE_DELAY = 2
"""


@contextmanager
def servers():
    """Gives the folder from which a `Site` learns of them. The guest is not booted yet."""
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="site-", dir=machine.folder("nodes"))))
        kafka = stack.enter_context(closing(Kafka(password_host=OUTSIDE)))
        store = stack.enter_context(closing(search.elasticsearch("8.19.20")))
        receiver = stack.enter_context(closing(Receiver()))
        notices = stack.enter_context((home / "notices").open("w", buffering=1))
        receiver.answer = lambda notice: notices.write(json.dumps([notice.id, notice.type, notice.data]) + "\n") and 200
        fill_vault(Path(shutil.copy(ANSIBLE / "example/group_vars/all/vault.yml", home)), home, kafka, PREFIX)
        open_to_guest = {
            "kafka": f"//{kafka.password_address}",
            "search": store.url,
            "hook": receiver.endpoint()["url"],
        }
        ports = {name: machine.free_port() for name in ("schedd", *_PORT_VARIABLES)}
        known = {"urls": open_to_guest, "kafka_admin": kafka.address, "ports": ports}
        (home / "servers.json").write_text(json.dumps(known))
        guest = Guest(home)
        guest.wire(ports.values(), [urlsplit(url).port for url in open_to_guest.values()])
        stack.callback(guest.kill)
        yield home


class Release:
    """A checkout's playbooks, with wheels built from it."""

    def __init__(self, checkout, wheels):
        self.playbooks, self.wheels = checkout / "deploy/ansible", wheels
        building = os.environ | {"WHEELS": str(wheels), "PYTHON": sys.executable}
        subprocess.run([checkout / "deploy/build-wheels", "3.13"], env=building, check=True, capture_output=True)

    @classmethod
    def of_commit(cls, commit, folder):
        subprocess.run(["sh", "-ec", f'git archive {commit} | tar -x -C "$0"', folder], cwd=PROJECT, check=True)
        return cls(folder, folder / "wheels")

    def build_outside(self, archive):
        """Packs the environment that the role would build, under the role's name for it. That saves minutes."""
        (own,) = self.wheels.glob("jobledger-*.whl")
        files = sorted(path.name for path in self.wheels.iterdir())
        parts = " ".join([hashlib.sha1(own.read_bytes()).hexdigest(), "/usr/bin/python3", "13", *files])
        folder = f"/opt/jobledger/releases/{own.name.split('-')[1]}-{hashlib.sha256(parts.encode()).hexdigest()[:12]}"
        with closing(Host()) as host:
            shutil.copytree(self.wheels, host.path("/wheels"))
            host.run("python3", "-m", "venv", folder)
            host.run(f"{folder}/bin/pip", "install", "--no-index", "--find-links=/wheels", f"/wheels/{own.name}")
            host.write(f"{folder}/.complete", "")
            with archive.open("wb") as file:
                subprocess.run(host.command("tar", "-C", "/", "-c", "opt/jobledger"), stdout=file, check=True)
        return archive


class Site:
    def __init__(self, home):
        self.home, self.guest, self._inventory = home, Guest(home), home / "inventory"
        self._known = json.loads((home / "servers.json").read_text())
        self._store = search.SearchClient(self._known["urls"]["search"])

    def start_anew(self, release, groups=("central", "schedds", "nodes")):
        """With empty servers, a guest that has only a pool, and an inventory from that release's example."""
        self.guest.boot_new()
        self._store.drop_indices(PREFIX)
        for template in self._store.ask("GET", "/_index_template")["index_templates"]:
            if template["name"].startswith(PREFIX):
                self._store.ask("DELETE", f"/_index_template/{template['name']}")
        admin = AdminClient({"bootstrap.servers": self._known["kafka_admin"]})
        if topics := [name for name in admin.list_topics(timeout=60).topics if name.startswith(PREFIX)]:
            for deletion in admin.delete_topics(topics).values():
                deletion.result()
        self.guest.write("/etc/condor/config.d/50-pool.conf", _POOL)
        self.guest.write("/usr/local/bin/work", Path(__file__).with_name("work.py").read_text(), "755")
        self.guest.run("install -d -m 1777 /srv/work; systemctl enable --now condor")
        self.wait_for(lambda: self.guest.run("condor_status -schedd -af Name", check=False), "the pool")
        self._write_inventory(release, groups)

    def _write_inventory(self, release, groups):
        shutil.rmtree(self._inventory, ignore_errors=True)
        shutil.copytree(release.playbooks / "example/group_vars", self._inventory / "group_vars")
        shutil.copy(self.home / "vault.yml", self._inventory / "group_vars/all")
        example = {}
        for name in ("all/settings", "jobledger_central", "jobledger_schedds"):
            example |= yaml.safe_load((self._inventory / f"group_vars/{name}.yml").read_text())
        urls = {name: url.replace("127.0.0.1", OUTSIDE) for name, url in self._known["urls"].items()}
        settings, ports = example["jobledger_settings"], self._known["ports"]
        settings["kafka"] |= {"bootstrap_servers": urls["kafka"].lstrip("/"), "replication_factor": 1, "partitions": 2}
        settings["kafka"]["properties"]["security.protocol"] = "SASL_PLAINTEXT"
        settings |= {"elasticsearch": {"url": urls["search"]}, "node": {"interval_seconds": 10, "stall_seconds": 90}}
        del settings["kibana"]
        variables = {f"jobledger_{name}_port": ports[name] for name in _PORT_VARIABLES} | {
            "ansible_ssh_common_args": f"-F {self.guest.ssh_config}",
            "ansible_timeout": 120,
            "jobledger_settings": settings,
            "jobledger_scrape_host": "127.0.0.1",
            "jobledger_schedd_instances": {"main": {"port": ports["schedd"]}},
            # As doctor asks of HTCondor 23.
            "jobledger_schedd_htcondor": example["jobledger_schedd_htcondor"]
            | {"SEC_FS_ENFORCE_CHANNEL_BINDING": False},
            "jobledger_node_stalls": "hold",
            "jobledger_central_collector": {},
            "jobledger_central_webhooks": [example["jobledger_central_webhooks"][0] | {"url": urls["hook"]}],
        }
        hosts = {f"jobledger_{group}": {"hosts": {"guest": None}} for group in groups}
        (self._inventory / "hosts.yml").write_text(json.dumps(hosts))
        (self._inventory / "host_vars").mkdir()
        (self._inventory / "host_vars/guest.yml").write_text(json.dumps(variables))

    def amend_inventory(self, settings, **variables):
        file = self._inventory / "host_vars/guest.yml"
        amended = json.loads(file.read_text()) | variables
        amended["jobledger_settings"] |= settings
        file.write_text(json.dumps(amended))

    def play(self, release, playbook, *options):
        return self._play(release.playbooks, playbook, "-e", f"jobledger_wheels={release.wheels}", *options)

    def scrape_configuration(self):
        self._play(ANSIBLE, "prometheus.yml", "-e", f"jobledger_scrape_file={self.home}/scrape.yml")
        return yaml.safe_load((self.home / "scrape.yml").read_text())

    def _play(self, playbooks, *arguments):
        options = ("-i", self._inventory, f"--vault-password-file={self.home}/vault-password", "--diff")
        return run_ansible("ansible-playbook", *options, *arguments, folder=self.home, ssh="ssh", playbooks=playbooks)

    def submit(self, name, arguments, more="", count=1):
        """Has alice run work.py. Returns the cluster."""
        description = f"""
            executable = /usr/local/bin/work
            arguments = {arguments}
            batch_name = {name}
            environment = NAME={name}
            transfer_executable = false
            request_memory = 128
            request_disk = 1024
            {more}
            queue {count}
        """
        return self.guest.run("condor_submit -terse", "alice", description).partition(".")[0]

    def tell(self, name):
        """Lets the jobs of that name go on from where they wait."""
        self.guest.run(f"touch /srv/work/{name}.go; sync /srv/work")

    def find(self, kind, query="*"):
        return self._store.documents(f"{PREFIX}-{kind}-*", query={"query_string": {"query": query}})

    def job(self, name, query):
        """The one job of that name, once it matches."""
        (job,) = self.wait_for(lambda: self.find("jobs", f'name:"{name}" AND {query}'), f"{name} with {query}")
        return job

    def samples(self, job):
        return sorted(self.find("samples", f'job:"{job["id"]}"'), key=lambda sample: sample["id"])

    def notices(self):
        """The id, type and data of each that the webhook has taken."""
        return [json.loads(line) for line in (self.home / "notices").read_text().splitlines()]

    def wait_for(self, condition, what):
        def with_logs():
            return f"{what}\n" + self.guest.run("condor_q -all; journalctl -n 40 -u 'jobledger-*'", check=False)

        return machine.wait_for(condition, with_logs, PATIENCE)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), servers() as folder:
        print(f"Run a step:  TEST_HOST={folder} .venv/bin/pytest tests/host -k test_1")
        print(f"Log in:      ssh -F {folder}/ssh_config guest", flush=True)
        signal.pause()
