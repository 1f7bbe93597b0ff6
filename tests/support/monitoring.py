"""The alert rules and the dashboard that are shipped."""

import json
import re
from pathlib import Path

import yaml

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES_FILE = DEPLOY / "prometheus/alerts.yml"
RULES = [rule for group in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}
DASHBOARD = json.loads((DEPLOY / "grafana/jobledger.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]


def metrics_in(expression):
    return set(re.findall(r"\b(?:jobledger[_:]|process_)[\w:]+", expression))


def hurried_rules(seconds_a_minute):
    """With every duration shortened alike, and nothing else changed."""
    text = re.sub(r"\b(\d+) \* 60\b", rf"\1 * {seconds_a_minute}", RULES_FILE.read_text())
    minutes = {"m": 1, "h": 60, "d": 1440}
    return re.sub(r"\b(\d+)([mhd])\b", lambda span: f"{int(span[1]) * minutes[span[2]] * seconds_a_minute}s", text)
