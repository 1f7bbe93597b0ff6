"""This module builds the file to import, in Kibana 7.10's format: the last that OpenSearch Dashboards reads too."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jobledger_consumers.kibana.data_views import data_view
from jobledger_consumers.kibana.definitions import DASHBOARDS, STANDALONE_SEARCHES
from jobledger_consumers.kibana.deployment import Deployment
from jobledger_consumers.kibana.panels import Chart, ChartType, Dashboard, DataView, Query, SavedSearch
from jobledger_consumers.kibana.visualizations import chart_state, note_state

SavedObject = dict[str, Any]

# Without these, an import would apply every migration since the oldest format.
_VERSIONS = {"index-pattern": "7.6.0", "search": "7.9.3", "visualization": "7.10.0", "dashboard": "7.9.3"}
_VIEW_REFERENCE = "kibanaSavedObjectMeta.searchSourceJSON.index"
_GRID_WIDTH = 48
_NOTE_HEIGHT, _NUMBERS_HEIGHT, _HEIGHT = 6, 7, 15
_ANY_TIME = {"from": "now-50y", "to": "now+1d"}


def saved_objects(deployment: Deployment) -> list[SavedObject]:
    """Returns the data views, saved searches, visualizations and dashboards."""
    objects = [_saved("index-pattern", deployment.id_of(view), data_view(view, deployment)) for view in DataView]
    objects += (_search(search, deployment) for search in STANDALONE_SEARCHES)
    for dashboard in DASHBOARDS:
        objects += _dashboard_with_panels(dashboard, deployment)
    return objects


def as_ndjson(objects: Sequence[SavedObject]) -> str:
    return "".join(json.dumps(each) + "\n" for each in objects)


class _Panel(NamedTuple):
    """A visualization or a saved search, with its position and options on a dashboard."""

    saved: SavedObject
    position: dict[str, int]
    options: dict[str, Any]


def _dashboard_with_panels(dashboard: Dashboard, deployment: Deployment) -> list[SavedObject]:
    panels = [_note(dashboard, deployment), *_lay_out(dashboard, deployment)]
    layout = [
        {
            "version": _VERSIONS["visualization"],
            "panelIndex": str(number),
            "gridData": panel.position | {"i": str(number)},
            "embeddableConfig": panel.options,
            "panelRefName": f"panel_{number}",
        }
        for number, panel in enumerate(panels)
    ]
    attributes = {
        "panelsJSON": json.dumps(layout),
        "optionsJSON": json.dumps({"useMargins": True, "hidePanelTitles": False}),
        "timeRestore": True,
        "timeFrom": dashboard.since,
        "timeTo": "now",
        **_search_source({"query": dashboard.query, "language": "kuery"}),
    }
    members = [panel.saved for panel in panels]
    references = [
        {"name": f"panel_{number}", "type": member["type"], "id": member["id"]} for number, member in enumerate(members)
    ]
    return [*members, _titled("dashboard", dashboard.title, attributes, references, deployment)]


def _note(dashboard: Dashboard, deployment: Deployment) -> _Panel:
    menu = " | ".join(
        f"**{each.title}**" if each is dashboard else f"[{each.title}](#/view/{deployment.id_of(each.title)})"
        for each in DASHBOARDS
    )
    saved = _visualization(f"About {dashboard.title}", note_state(f"{menu}\n\n{dashboard.note}"), None, deployment)
    return _Panel(saved, {"x": 0, "y": 0, "w": _GRID_WIDTH, "h": _NOTE_HEIGHT}, {"hidePanelTitles": True})


def _lay_out(dashboard: Dashboard, deployment: Deployment) -> Iterator[_Panel]:
    top = _NOTE_HEIGHT
    for row in dashboard.rows:
        only_numbers = all(isinstance(panel, Chart) and panel.type is ChartType.NUMBERS for panel in row)
        width = _GRID_WIDTH // len(row)
        height = _NUMBERS_HEIGHT if only_numbers else _HEIGHT
        for column, panel in enumerate(row):
            if isinstance(panel, Chart):
                saved = _visualization(panel.title, chart_state(panel), panel.query, deployment)
            else:
                saved = _search(panel, deployment)
            options = {"title": panel.title} | ({"timeRange": _ANY_TIME} if panel.query.ignores_time_range else {})
            yield _Panel(saved, {"x": column * width, "y": top, "w": width, "h": height}, options)
        top += height


def _visualization(title: str, state: dict[str, Any], query: Query | None, deployment: Deployment) -> SavedObject:
    attributes = {"visState": json.dumps({"title": deployment.title_of(title)} | state), "uiStateJSON": "{}"}
    if query is None:
        source = _search_source({"query": "", "language": "kuery"})
        return _titled("visualization", title, attributes | source, [], deployment)
    return _with_query("visualization", title, attributes, query, deployment)


def _search(search: SavedSearch, deployment: Deployment) -> SavedObject:
    attributes = {"columns": search.columns.split(), "sort": [list(search.sort)]}
    return _with_query("search", search.title, attributes, search.query, deployment)


def _with_query(kind: str, title: str, attributes: dict[str, Any], query: Query, deployment: Deployment) -> SavedObject:
    source = _search_source({"query": query.text, "language": "lucene"}, indexRefName=_VIEW_REFERENCE)
    view = {"name": _VIEW_REFERENCE, "type": "index-pattern", "id": deployment.id_of(query.view)}
    return _titled(kind, title, attributes | source, [view], deployment)


def _search_source(query: dict[str, str], **more: str) -> dict[str, Any]:
    return {"kibanaSavedObjectMeta": {"searchSourceJSON": json.dumps({"query": query, "filter": [], **more})}}


def _titled(
    kind: str, title: str, attributes: dict[str, Any], references: Sequence[dict[str, str]], deployment: Deployment
) -> SavedObject:
    common = {"title": deployment.title_of(title), "description": "", "version": 1}
    return _saved(kind, deployment.id_of(title), common | attributes, references)


def _saved(kind: str, name: str, attributes: dict[str, Any], references: Sequence[dict[str, str]] = ()) -> SavedObject:
    return {
        "type": kind,
        "id": name,
        "attributes": attributes,
        "references": list(references),
        "migrationVersion": {kind: _VERSIONS[kind]},
    }
