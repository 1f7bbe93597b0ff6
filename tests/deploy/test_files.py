"""What the tools of each format say of the deployment files, and the roles' checks of an inventory."""

import datetime
import json
import re
import runpy
import shutil
import subprocess
import tomllib

import pytest
import yaml

from tests.servers import deploy_tools, machine, prometheus
from tests.support.managed_host import ANSIBLE, PROJECT, run_ansible

pytestmark = pytest.mark.slow
UNITS = PROJECT / "deploy/systemd"


@pytest.fixture
def ansible(needed, tmp_path):
    needed(lambda: deploy_tools.ansible("ansible-playbook"))
    return lambda *arguments, **options: run_ansible(*arguments, folder=tmp_path, **options)


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_systemd_takes_the_units_and_finds_them_confined(needed, tmp_path):
    analyze = needed(lambda: machine.program("systemd-analyze", "systemd"))
    folder = shutil.copytree(UNITS, tmp_path / "units")
    for file in folder.glob("*.service"):
        file.write_text(file.read_text().replace("/opt/jobledger/current/bin/jobledger", "/bin/true"))
    units = [str(file).replace("@.", "@main.") for file in folder.iterdir() if file.is_file()]
    assert "jobledger" not in run(analyze, "verify", "--man=no", *units)
    for unit in (each for each in units if each.endswith(".service")):
        # Exposure goes from 0 to 100, and a unit with no confinement has over 90.
        run(analyze, "security", "--offline=true", "--threshold=25", unit)


def test_ansible_lint_finds_nothing(ansible):
    assert "Passed: 0 failure(s), 0 warning(s)" in ansible("ansible-lint", "--nocolor").output


def test_prometheus_takes_both_scrape_configurations(needed, ansible, tmp_path):
    promtool, written = needed(prometheus.promtool), tmp_path / "scrape.yml"
    # This playbook runs on localhost alone, and only reads the inventory.
    ansible("ansible-playbook", "-i", "example", "prometheus.yml", "-e", f"jobledger_scrape_file={written}")
    for file in (written, PROJECT / "deploy/prometheus/prometheus.yml"):
        run(promtool, "check", "config", file)
    targets = {
        job["job_name"].removeprefix("jobledger-"): [
            each for group in job["static_configs"] for each in group["targets"]
        ]
        for job in yaml.safe_load(written.read_text())["scrape_configs"]
    }
    schedds = [f"ap{number:02}.example.org:9711" for number in range(1, 30)]
    assert targets == {
        "schedd": [*schedds, "ap29.example.org:9721"],
        "node": [f"wn{number:03}.example.org:9714" for number in range(1, 101)],
        "openpbs": ["pbs.example.org:9716"],
        "consume": ["ledger.example.org:9712"],
        "notify": ["ledger.example.org:9715"],
        "serve": ["ledger.example.org:9717"],
        "collector": ["ledger.example.org:9718"],
    }


def test_an_inventory_that_would_do_harm_is_refused(ansible, tmp_path):
    def two(first, second):
        return {"jobledger_schedd_instances": {"one": {"port": 1} | first, "two": {"port": 2} | second}}

    elsewhere = {"settings": {"schedd": {"queue_log": "/other/job_queue.log"}}}
    schedds = {
        "one-log": two({}, {}),
        "one-port": two({"port": 2}, elsewhere),
        "one-name": two({}, elsewhere) | {"jobledger_settings": {"schedd": {"name": "ap"}}},
    }
    nodes = {"shared": {"jobledger_settings": {"kafka": {"properties": {"sasl.password": "hunter2"}}}}}
    nodes["registry"] = {"jobledger_settings": {"kafka": {"schema_registry_password": "hunter2"}}}
    inventory = {"jobledger_schedds": {"hosts": schedds}, "jobledger_nodes": {"hosts": nodes}}
    (tmp_path / "hosts.yml").write_text(json.dumps(inventory))
    # As if the program were installed. No host is contacted: ssh is /bin/false here.
    options = ("-i", tmp_path / "hosts.yml", "site.yml", "-e", "jobledger_release=1")
    output = ansible("ansible-playbook", *options, "--tags=schedd", status=2).output
    assert set(re.findall(r"fatal: \[(\S+)\]: FAILED.*needs a key of letters", output)) == set(schedds)
    output = ansible("ansible-playbook", *options, "--tags=node", status=2).output
    assert set(re.findall(r"fatal: \[(\S+)\]: FAILED.*which every worker node would get", output)) == set(nodes)
    assert "hunter2" not in output


def test_settings_reach_the_toml_file_as_they_are():
    to_toml = runpy.run_path(ANSIBLE / "roles/jobledger/filter_plugins/jobledger_toml.py")["to_toml"]
    settings = {
        "kafka": {"properties": {"sasl.username": 'a"b\\c\n\x7f é 😀', "linger.ms": 5}},
        "labels": ["PortalId"],
        "node": {},
        "webhooks": [{"name": "a", "top_level_only": True, "timeout_seconds": 0.5}],
    }
    assert tomllib.loads(to_toml(settings)) == settings
    prices = {"policy": {"prices": [{"since": datetime.date(2026, 1, 1), "gpu_hour": None}]}}
    assert tomllib.loads(to_toml(prices)) == {"policy": {"prices": [{"since": "2026-01-01"}]}}
