"""Everything as one file to import, in Kibana 7.10's format: the last that OpenSearch Dashboards reads too."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from jobledger_consumers.kibana.data_views import data_view
from jobledger_consumers.kibana.definitions import DASHBOARDS, FURTHER_LISTINGS
from jobledger_consumers.kibana.parts import Chart, Dashboard, Listing, Records, Shape, View
from jobledger_consumers.kibana.site import Site
from jobledger_consumers.kibana.visualizations import chart_state, note_state

SavedObject = dict[str, Any]

# Without these, an import would apply every migration since the oldest format.
_VERSIONS = {"index-pattern": "7.6.0", "search": "7.9.3", "visualization": "7.10.0", "dashboard": "7.9.3"}
_VIEW_REFERENCE = "kibanaSavedObjectMeta.searchSourceJSON.index"
_GRID_WIDTH = 48
_NOTE_HEIGHT, _NUMBERS_HEIGHT, _HEIGHT = 6, 7, 15
_ANY_TIME = {"from": "now-50y", "to": "now+1d"}


def saved_objects(site: Site) -> list[SavedObject]:
    objects = [_saved("index-pattern", site.id_of(view), data_view(view, site)) for view in View]
    objects += (_search(listing, site) for listing in FURTHER_LISTINGS)
    for dashboard in DASHBOARDS:
        objects += _dashboard_with_panels(dashboard, site)
    return objects


def as_ndjson(objects: Sequence[SavedObject]) -> str:
    return "".join(json.dumps(each) + "\n" for each in objects)


def _dashboard_with_panels(dashboard: Dashboard, site: Site) -> list[SavedObject]:
    menu = " | ".join(
        f"**{each.title}**" if each is dashboard else f"[{each.title}](#/view/{site.id_of(each.title)})"
        for each in DASHBOARDS
    )
    note = _visualization(f"About {dashboard.title}", note_state(f"{menu}\n\n{dashboard.note}"), None, site)
    placed = [(note, _place(0, 0, _GRID_WIDTH, _NOTE_HEIGHT), {"hidePanelTitles": True}), *_laid_out(dashboard, site)]
    panels = [
        {
            "version": _VERSIONS["visualization"],
            "panelIndex": str(number),
            "gridData": place | {"i": str(number)},
            "embeddableConfig": config,
            "panelRefName": f"panel_{number}",
        }
        for number, (_, place, config) in enumerate(placed)
    ]
    attributes = {
        "panelsJSON": json.dumps(panels),
        "optionsJSON": json.dumps({"useMargins": True, "hidePanelTitles": False}),
        "timeRestore": True,
        "timeFrom": dashboard.since,
        "timeTo": "now",
        **_source({"query": dashboard.query, "language": "kuery"}),
    }
    members = [member for member, _, _ in placed]
    references = [
        {"name": f"panel_{number}", "type": member["type"], "id": member["id"]} for number, member in enumerate(members)
    ]
    return [*members, _titled("dashboard", dashboard.title, attributes, references, site)]


def _laid_out(dashboard: Dashboard, site: Site) -> Iterator[tuple[SavedObject, dict[str, int], dict[str, Any]]]:
    top = _NOTE_HEIGHT
    for row in dashboard.rows:
        only_numbers = all(isinstance(panel, Chart) and panel.shape is Shape.NUMBERS for panel in row)
        width, height = _GRID_WIDTH // len(row), _NUMBERS_HEIGHT if only_numbers else _HEIGHT
        for column, panel in enumerate(row):
            if isinstance(panel, Chart):
                member = _visualization(panel.title, chart_state(panel), panel.records, site)
            else:
                member = _search(panel, site)
            config = {"title": panel.title} | ({"timeRange": _ANY_TIME} if panel.records.of_any_time else {})
            yield member, _place(column * width, top, width, height), config
        top += height


def _place(left: int, top: int, width: int, height: int) -> dict[str, int]:
    return {"x": left, "y": top, "w": width, "h": height}


def _visualization(title: str, state: dict[str, Any], records: Records | None, site: Site) -> SavedObject:
    attributes = {"visState": json.dumps({"title": site.title_of(title)} | state), "uiStateJSON": "{}"}
    if records is None:
        return _titled("visualization", title, attributes | _source({"query": "", "language": "kuery"}), [], site)
    return _reading("visualization", title, attributes, records, site)


def _search(listing: Listing, site: Site) -> SavedObject:
    attributes = {"columns": listing.columns.split(), "sort": [list(listing.sort)]}
    return _reading("search", listing.title, attributes, listing.records, site)


def _reading(kind: str, title: str, attributes: dict[str, Any], records: Records, site: Site) -> SavedObject:
    source = _source({"query": records.query, "language": "lucene"}, indexRefName=_VIEW_REFERENCE)
    view = {"name": _VIEW_REFERENCE, "type": "index-pattern", "id": site.id_of(records.view)}
    return _titled(kind, title, attributes | source, [view], site)


def _source(query: dict[str, str], **more: str) -> dict[str, Any]:
    return {"kibanaSavedObjectMeta": {"searchSourceJSON": json.dumps({"query": query, "filter": [], **more})}}


def _titled(
    kind: str, title: str, attributes: dict[str, Any], references: Sequence[dict[str, str]], site: Site
) -> SavedObject:
    common = {"title": site.title_of(title), "description": "", "version": 1}
    return _saved(kind, site.id_of(title), common | attributes, references)


def _saved(kind: str, name: str, attributes: dict[str, Any], references: Sequence[dict[str, str]] = ()) -> SavedObject:
    return {
        "type": kind,
        "id": name,
        "attributes": attributes,
        "references": list(references),
        "migrationVersion": {kind: _VERSIONS[kind]},
    }
