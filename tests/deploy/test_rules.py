"""The alert rules and the dashboard, as files."""

import re
import subprocess
from itertools import product

import pytest
import yaml

from tests.support.monitoring import ALERTS, DASHBOARD, DEPLOY, RULES_FILE

CASES_FILE = RULES_FILE.with_name("alerts_test.yml")


@pytest.mark.slow
def test_the_rules_pass_their_unit_tests(promtool):
    for arguments in (("check", "rules", "--lint-fatal", RULES_FILE), ("test", "rules", CASES_FILE)):
        done = subprocess.run([promtool, *arguments], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_is_tested_firing_and_not_firing():
    checks = [check for case in yaml.safe_load(CASES_FILE.read_text())["tests"] for check in case["alert_rule_test"]]
    assert {(check["alertname"], bool(check["exp_alerts"])) for check in checks} == set(product(ALERTS, (True, False)))


def test_each_alert_has_its_runbook_entry():
    page = (DEPLOY.parent / "docs/operations/runbook.md").read_text()
    entries = dict(re.findall(r"^### (Jobledger\w+)\n(.*?)(?=^#|\Z)", page, re.MULTILINE | re.DOTALL))
    assert entries.keys() == ALERTS.keys()
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/operations/runbook.md#{name.lower()}"
        assert entries[name].lstrip().lower().startswith(rule["labels"]["severity"]), name
        assert re.findall(r"^- \*\*(\w+):", entries[name], re.MULTILINE) == ["Lost", "Do"], name


def test_the_panels_use_the_chosen_data_source_and_do_not_overlap():
    variables = {each["name"]: each["type"] for each in DASHBOARD["templating"]["list"]}
    assert variables["datasource"] == "datasource"
    panels, cells = DASHBOARD["panels"], []
    assert len({panel["id"] for panel in panels}) == len(panels)
    for panel in panels:
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        cells += product(range(x, x + width), range(y, y + height))
        for target in () if panel["type"] == "row" else panel["targets"]:
            assert target["datasource"]["uid"] == panel["datasource"]["uid"] == "${datasource}"
    assert len(set(cells)) == len(cells)
    assert max(cells)[0] < 24
