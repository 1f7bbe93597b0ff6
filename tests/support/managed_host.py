"""One host that has every role, with the example inventory's variables and the tests' servers in place of its own."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import uuid
from pathlib import Path
from typing import NamedTuple

import yaml
from confluent_kafka.admin import AdminClient, ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

from tests.servers import deploy_tools, machine
from tests.support.documented_rights import rights_by_account
from tests.support.receiver import SECRET

PROJECT = Path(__file__).parents[2]
ANSIBLE = PROJECT / "deploy/ansible"
SECOND_SPOOL = "/var/spool/condor.second"
# On top of the demo's. Even a query must authenticate, as at many sites.
_CONFIGURATION = f"""
COLLECTOR_HOST = 127.0.0.1:{{port}}
SEC_READ_AUTHENTICATION = REQUIRED
SEC_FS_ENFORCE_CHANNEL_BINDING = false
MAX_JOB_QUEUE_LOG_ROTATIONS = 1
SCHEDD_DEBUG = D_COMMAND
STARTER_UPDATE_INTERVAL = 3
SECOND = $(SCHEDD)
SECOND_ARGS = -f -local-name second
SECOND.SPOOL = {SECOND_SPOOL}
SECOND.SCHEDD_NAME = second@demo-pool
SECOND.SCHEDD_ADDRESS_FILE = {SECOND_SPOOL}/.schedd_address
SECOND.SCHEDD_LOG = $(LOG)/SecondLog
DAEMON_LIST = $(DAEMON_LIST) SECOND
DC_DAEMON_LIST = + SECOND
"""
# Ansible's own SSH connection, which is what could log a secret, runs this in place of ssh.
_SSH = """#!/bin/sh
for command; do :; done
exec {enter} sh -c "$command"
"""


class Run(NamedTuple):
    output: str
    changed: list[str]


def run_ansible(program, *arguments, folder, status=0, ssh="/bin/false", playbooks=ANSIBLE):
    inherited = {name: value for name, value in os.environ.items() if not re.match("ANSIBLE_|PYTHONDONT", name)}
    command = deploy_tools.ansible(program)
    environment = inherited | {
        "PATH": f"{command.parent}:{os.environ['PATH']}",
        "PYTHONPYCACHEPREFIX": str(command.parent.with_name("bytecode")),
        "ANSIBLE_HOME": str(folder / "ansible-home"),
        "ANSIBLE_SSH_EXECUTABLE": str(ssh),
        "ANSIBLE_SSH_TRANSFER_METHOD": "piped",
        "ANSIBLE_NOCOLOR": "1",
        "LC_ALL": "C.UTF-8",
    }
    done = subprocess.run(
        [command, *map(str, arguments)],
        cwd=playbooks,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=3600,
        check=False,
    )
    (folder / f"{program}-{len(list(folder.glob('*.log')))}.log").write_text(done.stdout)
    assert done.returncode == status, done.stdout[-5000:]
    tasks = re.split(r"(?m)^TASK \[", done.stdout)[1:]
    return Run(done.stdout, [task.partition("] *")[0] for task in tasks if re.search(r"(?m)^changed: ", task)])


def fill_vault(vault, folder, kafka, prefix):
    """Fills in and encrypts a copy of the example's vault, and makes its Kafka accounts. Returns the secrets."""
    # With what YAML, TOML, Jinja and a shell each make something of.
    secrets = {name: f"{uuid.uuid4().hex} \"'$x\\#" for name in yaml.safe_load(vault.read_text())}
    secrets["vault_portal"] = SECRET
    vault.write_text(json.dumps(secrets))
    (folder / "vault-password").write_text(uuid.uuid4().hex)
    unlocking = f"--vault-password-file={folder}/vault-password"
    run_ansible("ansible-vault", "encrypt", unlocking, vault, folder=folder)
    how = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
    users = [
        UserScramCredentialUpsertion(name.replace("vault_kafka_", "jobledger-"), how, password.encode())
        for name, password in secrets.items()
        if name.startswith("vault_kafka_")
    ]
    admin = AdminClient({"bootstrap.servers": kafka.address})
    for answer in admin.alter_user_scram_credentials(users).values():
        answer.result()
    # An admin who follows the docs gives the example's users these rights, and no others.
    for user in (name.replace("vault_kafka_", "jobledger-") for name in secrets if "_kafka_" in name):
        for operation, kind, name, prefixed in rights_by_account()[user]:
            kafka.grant(user, operation, kind, name.replace("jobledger", prefix), prefixed=prefixed)
    return secrets


class ManagedHost:
    def __init__(self, host, folder, kafka, search, kibana, receiver):
        self.host, self.folder, self.prefix = host, folder, f"jobledger-{uuid.uuid4().hex[:8]}"
        self.inventory, self.wheels = folder / "inventory", folder / "wheels"
        shutil.copytree(ANSIBLE / "example/group_vars", self.inventory / "group_vars")
        self.secrets = fill_vault(self.inventory / "group_vars/all/vault.yml", folder, kafka, self.prefix)
        self._unlocking = f"--vault-password-file={folder}/vault-password"
        self._ssh = folder / "ssh"
        self._ssh.write_text(_SSH.format(enter=shlex.join(host.command())))
        self._ssh.chmod(0o755)
        building = os.environ | {"WHEELS": str(self.wheels), "PYTHON": sys.executable}
        subprocess.run([PROJECT / "deploy/build-wheels", "3.13"], env=building, check=True, capture_output=True)
        self._install_stand_ins()
        self._start_htcondor()
        services = ("main", "second", "node", "openpbs", "consume", "notify", "serve", "collector")
        self.ports = {name: machine.free_port() for name in services}
        self.variables = self._variables(kafka, search, kibana, receiver)

    def _variables(self, kafka, search, kibana, receiver):
        def example(name):
            return yaml.safe_load((self.inventory / f"group_vars/{name}.yml").read_text())

        settings = example("all/settings")["jobledger_settings"]
        settings["kafka"] |= {"bootstrap_servers": kafka.password_address, "replication_factor": 1}
        settings["kafka"] |= {"prefix": self.prefix, "partitions": 2}
        settings["kafka"]["properties"]["security.protocol"] = "SASL_PLAINTEXT"
        settings |= {"elasticsearch": {"url": search.url, "prefix": self.prefix}, "kibana": {"url": kibana.url}}
        settings |= {"schedd": {"resync_seconds": 20}, "node": {"interval_seconds": 1}}
        (webhook,) = example("jobledger_central")["jobledger_central_webhooks"]
        second = {"port": self.ports["second"], "settings": {"schedd": {"queue_log": f"{SECOND_SPOOL}/job_queue.log"}}}
        return {
            "ansible_user": "root",
            "ansible_python_interpreter": "/usr/bin/python3",
            "jobledger_wheels": str(self.wheels),
            "jobledger_settings": settings,
            "jobledger_metrics_address": "127.0.0.1",
            "jobledger_schedd_instances": {"main": {"port": self.ports["main"]}, "second": second},
            "jobledger_node_port": self.ports["node"],
            "jobledger_openpbs_port": self.ports["openpbs"],
            "jobledger_central_consume_port": self.ports["consume"],
            "jobledger_central_notify_port": self.ports["notify"],
            "jobledger_central_serve_port": self.ports["serve"],
            "jobledger_central_collector_port": self.ports["collector"],
            "jobledger_central_collector": {
                "address": f"127.0.0.1:{self._collector_port}",
                "interval_seconds": 30,
                "warm_up_seconds": 0,
            },
            "jobledger_central_webhooks": [webhook | {"url": receiver.endpoint()["url"]}],
        }

    def _install_stand_ins(self):
        for name, place in (("systemctl", "/usr/bin"), ("qmgr", "/opt/pbs/bin")):
            self.host.write(f"{place}/{name}", (PROJECT / f"tests/deploy/{name}.py").read_text(), 0o755)
        listing = [machine.program("systemd-analyze", "systemd"), "syscall-filter"]
        groups = subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split("\n\n")
        calls = {group.split()[0]: re.findall(r"(?m)^ +([@\w-]+)$", group) for group in groups if group.startswith("@")}
        self.host.write("/run/systemctl/calls.json", json.dumps(calls))
        self.host.write("/run/actions", "")
        self.host.run("install", "-d", "/etc/systemd/system", "/var/spool/pbs/server_priv/accounting")
        self.host.run("chmod", "750", "/var/spool/pbs/server_priv")
        # Compiling every module of every package would take most of these tests' time.
        self.host.write("/etc/pip.conf", "[install]\ncompile = no\n")

    def _start_htcondor(self):
        # Without the demo's transform, which here is the role's to add and to take away.
        demo = re.sub(r"(?m)^JOB_TRANSFORM_.*", "", (PROJECT / "deploy/demo/condor.conf").read_text())
        self._collector_port = machine.free_port()
        pool = demo + _CONFIGURATION.format(port=self._collector_port)
        self.host.write("/etc/condor/config.d/50-pool.conf", pool)
        self.host.run("install", "-d", "-o", "condor", "-g", "condor", "/run/condor", "/run/lock/condor", SECOND_SPOOL)
        master = self.host.start("master", "condor_master", "-f")
        master.wait_until(lambda: self.host.run("condor_q", "-totals", check=False))

    def play(self, playbook, *options, status=0, **variables):
        groups = ("jobledger_central", "jobledger_schedds", "jobledger_pbs_servers", "jobledger_nodes")
        hosts = {group: {"hosts": {"managed": None}} for group in groups}
        hosts[groups[0]]["hosts"]["managed"] = self.variables | variables
        (self.inventory / "hosts.yml").write_text(json.dumps(hosts))
        self.host.write("/run/actions", "")
        arguments = ("-i", self.inventory, self._unlocking, playbook, "--diff", "-vvv", *options)
        run = run_ansible("ansible-playbook", *arguments, folder=self.folder, status=status, ssh=self._ssh)
        assert not [name for name, secret in self.secrets.items() if secret[:32] in run.output]
        return run

    @property
    def actions(self):
        """What the last play had systemd do."""
        return [line for line in self.host.path("/run/actions").read_text().splitlines() if "daemon-reload" not in line]

    def log(self, service):
        return self.host.path(f"/run/systemctl/jobledger-{service}.service.log").read_text()

    def submit(self, description, *options):
        needs = "request_memory = 32\nrequest_disk = 1024\nshould_transfer_files = YES\n"
        submit = ("condor_submit", "-terse", *options)
        return self.host.run(*submit, user="alice", stdin=f"{needs}{description}\nqueue\n").split()[0]
