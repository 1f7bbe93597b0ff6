"""The file holds together, in the format that both products import."""

import json
import re
from itertools import combinations
from urllib.parse import unquote

from jobledger_consumers.kibana.deployment import Deployment
from jobledger_consumers.kibana.saved_objects import saved_objects
from scripts.generate import DASHBOARDS_FILE, default_dashboards
from tests.support.kibana import SavedObjects

SHIPPED = SavedObjects(DASHBOARDS_FILE.read_text())
_TITLED = "title description version kibanaSavedObjectMeta"
# An import refuses a later version, and an attribute that it does not know.
_FORMAT = {
    "index-pattern": ("7.6.0", "title timeFieldName fields fieldFormatMap fieldAttrs"),
    "search": ("7.9.3", f"{_TITLED} columns sort"),
    "visualization": ("7.10.0", f"{_TITLED} visState uiStateJSON"),
    "dashboard": ("7.9.3", f"{_TITLED} panelsJSON optionsJSON timeRestore timeFrom timeTo"),
}


def test_the_shipped_file_is_up_to_date():
    is_current = DASHBOARDS_FILE.read_text() == default_dashboards()
    assert is_current, "run `make generated`"


def test_each_object_is_in_the_shared_format_and_no_id_is_used_twice():
    for each in SHIPPED.all:
        version, attributes = _FORMAT[each["type"]]
        assert each["migrationVersion"] == {each["type"]: version}
        assert each["attributes"].keys() <= set(attributes.split())
    deployments = [
        Deployment("a", {}),
        Deployment("a-all", {}),
        Deployment("a_all", {}),
        Deployment("a", {}, space="physics"),
    ]
    ids = [each["id"] for deployment in deployments for each in saved_objects(deployment)]
    assert len(set(ids)) == len(ids)


def test_panels_fill_their_dashboard_without_overlapping():
    assert len(SHIPPED.of_type("dashboard")) == 6
    for dashboard in SHIPPED.of_type("dashboard"):
        panels = json.loads(dashboard["attributes"]["panelsJSON"])
        assert len({SHIPPED.referred(dashboard, panel["panelRefName"])["id"] for panel in panels}) == len(panels)
        cells = [
            {(x, y) for x in range(at["x"], at["x"] + at["w"]) for y in range(at["y"], at["y"] + at["h"])}
            for at in (panel["gridData"] for panel in panels)
        ]
        assert not any(one & other for one, other in combinations(cells, 2))
        assert sum(map(len, cells)) == 48 * (max(y for _, y in cells[-1]) + 1)


def test_links_lead_to_a_job_or_a_dag_of_any_age():
    dashboards = {each["id"]: each["attributes"] for each in SHIPPED.of_type("dashboard")}
    assert set(re.findall(r"#/view/([\w-]+)", DASHBOARDS_FILE.read_text())) == dashboards.keys()
    jobs = SHIPPED.panels()["All jobs"]
    formats = json.loads(jobs.view["fieldFormatMap"])
    for column, target, other_field in (("id", "one_job", "job"), ("top_dag", "dags", "dag.root")):
        assert dashboards[f"jobledger-{target}"]["timeFrom"] == "now-50y"
        assert column in jobs.attributes["columns"]
        assert unquote(formats[column]["params"]["urlTemplate"]).replace("{{value}}", "ID") == (
            f"dashboards#/view/jobledger-{target}?_g=(time:(from:now-50y,to:now))"
            f"""&_a=(query:(language:kuery,query:'id:"ID" OR {other_field}:"ID"'))"""
        )


def test_no_chart_relies_on_a_display_format_for_its_unit_of_time_and_no_ratio_is_averaged():
    for panel in SHIPPED.panels().values():
        for params in (agg["params"] for agg in panel.aggs if agg["schema"] == "metric"):
            field = params.get("field", "")
            assert not field.endswith(("_seconds", "_efficiency"))
            for unit in ("hours", "minutes"):
                assert (unit in params["customLabel"]) == field.endswith(unit)


def test_every_column_has_a_heading_of_its_own():
    for title, panel in SHIPPED.panels().items():
        labels, columns = json.loads(panel.view["fieldAttrs"]), panel.attributes.get("columns", ())
        headings = [labels[name]["customLabel"] for name in columns]
        headings += [agg["params"]["customLabel"] for agg in panel.aggs]
        assert len(set(headings)) == len(headings), title
