"""The file holds together, in the format that both products import."""

import json
import re
from itertools import combinations
from urllib.parse import unquote

from jobledger_consumers.kibana.deployment import Deployment
from jobledger_consumers.kibana.saved_objects import saved_objects
from scripts.generate import DASHBOARDS_FILE, default_dashboards
from tests.support.kibana import SavedObjects, source_of

SHIPPED = SavedObjects(DASHBOARDS_FILE.read_text())
_TITLED = "title description version kibanaSavedObjectMeta"
# An import refuses a later version, and an attribute that it does not know.
_FORMAT = {
    "index-pattern": ("7.6.0", "title timeFieldName fields fieldFormatMap sourceFilters"),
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


def test_links_lead_to_dashboards_with_the_search_that_the_dashboard_expects():
    dashboards = {each["id"]: each for each in SHIPPED.of_type("dashboard")}
    assert set(re.findall(r"#/view/([\w-]+)", DASHBOARDS_FILE.read_text())) == dashboards.keys()
    link = json.loads(SHIPPED.panels()["All runs"].view["fieldFormatMap"])["job"]["params"]["urlTemplate"]
    target, query = re.fullmatch(r"dashboards#/view/(.+)\?_a=\(query:\(language:kuery,query:'(.+)'\)\)", link).groups()
    assert unquote(query).replace("{{value}}", "the job's id") == source_of(dashboards[target])["query"]["query"]


def test_what_is_labelled_hours_is_shown_in_hours_and_no_ratio_is_averaged():
    measures = [(panel, agg) for panel in SHIPPED.panels().values() for agg in panel.aggs if agg["schema"] == "metric"]
    in_hours = [(panel, agg["params"]["field"]) for panel, agg in measures if "hours" in agg["params"]["customLabel"]]
    formats = [json.loads(panel.view["fieldFormatMap"])[field]["params"] for panel, field in in_hours]
    assert {(each["inputFormat"], each["outputFormat"]) for each in formats} == {("seconds", "asHours")}
    assert not [agg for _, agg in measures if "efficiency" in agg["params"].get("field", "")]
