"""This module builds the file to import, in Kibana 7.10's format: the last that OpenSearch Dashboards reads too."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from jobledger_consumers.kibana.data_views import data_view
from jobledger_consumers.kibana.definitions import DASHBOARDS, STANDALONE_SEARCHES
from jobledger_consumers.kibana.deployment import Deployment
from jobledger_consumers.kibana.panels import Chart, Dashboard, DataView, SavedSearch
from jobledger_consumers.kibana.visualizations import ChartType, chart_state

SavedObject = dict[str, Any]
_Json = dict[str, Any]

# Without these, an import would apply every migration since the oldest format.
_VERSIONS = {"index-pattern": "7.6.0", "search": "7.9.3", "visualization": "7.10.0", "dashboard": "7.9.3"}
_PANEL_VERSION = _VERSIONS["visualization"]
_VIEW_REFERENCE = "kibanaSavedObjectMeta.searchSourceJSON.index"
_GRID_WIDTH = 48
_NOTE_HEIGHT, _NUMBERS_HEIGHT, _HEIGHT = 6, 7, 15
_ANY_TIME = {"from": "now-50y", "to": "now+1d"}


def saved_objects(deployment: Deployment) -> list[SavedObject]:
    """Returns the data views, saved searches, visualizations and dashboards."""
    objects = [_saved("index-pattern", deployment.id_of(view), data_view(view, deployment), []) for view in DataView]
    objects += (_panel(search, deployment) for search in STANDALONE_SEARCHES)
    for dashboard in DASHBOARDS:
        objects += _dashboard_with_panels(dashboard, deployment)
    return objects


def as_ndjson(objects: Sequence[SavedObject]) -> str:
    return "".join(json.dumps(each) + "\n" for each in objects)


def _dashboard_with_panels(dashboard: Dashboard, deployment: Deployment) -> list[SavedObject]:
    members = [_note(dashboard, deployment), *(_panel(panel, deployment) for panel in dashboard.panels)]
    layout, references = [], []
    for number, (position, options) in enumerate(_lay_out(dashboard)):
        name = f"panel_{number}"
        references.append({"name": name, "type": members[number]["type"], "id": members[number]["id"]})
        place = {"panelIndex": str(number), "gridData": position | {"i": str(number)}}
        layout.append({"version": _PANEL_VERSION, **place, "embeddableConfig": options, "panelRefName": name})
    attributes = {
        "panelsJSON": json.dumps(layout),
        "optionsJSON": json.dumps({"useMargins": True, "hidePanelTitles": False}),
        "timeRestore": True,
        "timeFrom": dashboard.since,
        "timeTo": "now",
        **_search_source(dashboard.query, "lucene" if dashboard.query else "kuery"),
    }
    return [*members, _titled("dashboard", dashboard.title, attributes, references, deployment)]


def _lay_out(dashboard: Dashboard) -> Iterator[tuple[_Json, _Json]]:
    """Yields the position and the options of the note, and then of each panel."""
    yield {"x": 0, "y": 0, "w": _GRID_WIDTH, "h": _NOTE_HEIGHT}, {"hidePanelTitles": True}
    left, top = 0, _NOTE_HEIGHT
    for panel in dashboard.panels:
        width = _GRID_WIDTH // 2 if isinstance(panel, Chart) and not panel.is_wide else _GRID_WIDTH
        height = _NUMBERS_HEIGHT if isinstance(panel, Chart) and panel.type is ChartType.NUMBERS else _HEIGHT
        options = {"title": panel.title} | ({"timeRange": _ANY_TIME} if panel.query.ignores_time_range else {})
        yield {"x": left, "y": top, "w": width, "h": height}, options
        left += width
        if left >= _GRID_WIDTH:
            left, top = 0, top + height


def _note(dashboard: Dashboard, deployment: Deployment) -> SavedObject:
    title = f"About {dashboard.title}"
    menu = " | ".join(
        f"**{each.title}**" if each is dashboard else f"[{each.title}](#/view/{deployment.id_of(each.title)})"
        for each in DASHBOARDS
    )
    params = {"markdown": f"{menu}\n\n{dashboard.note}", "fontSize": 11, "openLinksInNewTab": False}
    attributes = _visualization(deployment.title_of(title), {"type": "markdown", "params": params, "aggs": []})
    return _titled("visualization", title, attributes | _search_source("", "kuery"), [], deployment)


def _panel(panel: Chart | SavedSearch, deployment: Deployment) -> SavedObject:
    if isinstance(panel, Chart):
        state = chart_state(panel.type, panel.measures, panel.splits)
        kind, attributes = "visualization", _visualization(deployment.title_of(panel.title), state)
    else:
        kind, attributes = "search", {"columns": panel.columns.split(), "sort": [list(panel.sort)]}
    source = _search_source(panel.query.text, "lucene", indexRefName=_VIEW_REFERENCE)
    view = {"name": _VIEW_REFERENCE, "type": "index-pattern", "id": deployment.id_of(panel.query.view)}
    return _titled(kind, panel.title, attributes | source, [view], deployment)


def _visualization(title: str, state: _Json) -> _Json:
    return {"visState": json.dumps({"title": title} | state), "uiStateJSON": "{}"}


def _search_source(text: str, language: str, **more: str) -> _Json:
    source = {"query": {"query": text, "language": language}, "filter": [], **more}
    return {"kibanaSavedObjectMeta": {"searchSourceJSON": json.dumps(source)}}


def _titled(kind: str, title: str, attributes: _Json, references: list[_Json], deployment: Deployment) -> SavedObject:
    common = {"title": deployment.title_of(title), "description": "", "version": 1}
    return _saved(kind, deployment.id_of(title), common | attributes, references)


def _saved(kind: str, saved_id: str, attributes: _Json, references: list[_Json]) -> SavedObject:
    saved = {"type": kind, "id": saved_id, "attributes": attributes, "references": references}
    return saved | {"migrationVersion": {kind: _VERSIONS[kind]}}
