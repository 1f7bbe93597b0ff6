"""The attributes of each data view: its indices, its fields and how their values are shown."""

import json
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from jobledger_consumers.kibana.definitions import ALL_DAGS, ONE_JOB, about_dag, about_job
from jobledger_consumers.kibana.parts import Dashboard, View
from jobledger_consumers.kibana.site import Site
from jobledger_consumers.stores.fields import Kind, fields_of
from jobledger_consumers.stores.protocols import KINDS
from jobledger_schemas.records import SeriesSummary
from jobledger_schemas.terms import Series

_INDEXED_AS = {
    Kind.TEXT: "keyword",
    Kind.TEXT_LIST: "keyword",
    Kind.INTEGER: "long",
    Kind.REAL: "double",
    Kind.BOOLEAN: "boolean",
    Kind.TIME: "date",
}
_KIBANA_TYPES = {"keyword": "string", "long": "number", "double": "number", "boolean": "boolean", "date": "date"}
# Without a time field the time range does not apply: a long silent scheduler stays in sight, and a job's samples fill
# their chart.
_TIMELESS = (View.SCHEDULERS, View.SAMPLES)
# Discover's column until the user picks others.
_WHOLE_RECORD = {"name": "_source", "type": "_source", "scripted": False, "searchable": False, "aggregatable": False}
_WAITS = ("queue_wait_seconds", "held_seconds")
_NUMBERS_THAT_NAME = ("exit_code", "hold_code", "dag.cluster_id")


def data_view(view: View, site: Site) -> dict[str, Any]:
    # A sound pool has no index of gaps, and Kibana takes a view that matches no index for an error.
    kinds = (view, View.SCHEDULERS) if view is View.GAPS else (view,)
    types = dict(_indexed_fields(view, site))
    formats = {name: shown for name in types if (shown := _format(name))} | _links(view, site)
    return {
        "title": ",".join(f"{site.prefix}-{kind}-*" for kind in kinds),
        **({} if view in _TIMELESS else {"timeFieldName": "@timestamp"}),
        # Kibana asks the indices for their fields. OpenSearch Dashboards knows only those that are listed here.
        "fields": json.dumps([_WHOLE_RECORD, *(_listed(name, indexed_as) for name, indexed_as in types.items())]),
        "fieldFormatMap": json.dumps(formats),
        "sourceFilters": json.dumps([{"value": "fold"}, {"value": "fold.*"}] if view is View.JOBS else []),
    }


def _indexed_fields(view: View, site: Site) -> Iterator[tuple[str, str]]:
    def summaries(names: Iterable[str]) -> list[str]:
        return [f"{name}.{figure}" for name in names for figure in SeriesSummary.__struct_fields__]

    members = {
        "labels": dict.fromkeys(site.labels, "keyword"),
        "metrics.series": dict.fromkeys(summaries(Series), "double"),
        "metrics.scripts": dict.fromkeys(summaries(site.script_series), "double"),
        "script_values": dict.fromkeys(site.script_series, "double"),
    }
    (record_class,) = (each for each, kind in KINDS.items() if kind == view)
    for field in fields_of(record_class):
        if field.kind in _INDEXED_AS:
            yield field.name, _INDEXED_AS[field.kind]
        yield from ((f"{field.name}.{name}", kind) for name, kind in members.get(field.name, {}).items())
    if view is View.JOBS:
        yield "ad_terms", "keyword"
        yield from ((f"ad_typed.{name}", kind) for name, kind in site.attribute_types.items())


def _listed(name: str, indexed_as: str) -> dict[str, Any]:
    abilities = dict.fromkeys(("searchable", "aggregatable", "readFromDocValues"), True)
    return {"name": name, "type": _KIBANA_TYPES[indexed_as], "esTypes": [indexed_as], "scripted": False} | abilities


def _format(name: str) -> dict[str, Any] | None:
    if name.startswith(("rates.", "labels.", "ad_typed.", "script_values.")):
        return None
    if name.endswith("_seconds"):
        unit = {"outputFormat": "asMinutes" if name in _WAITS else "asHours", "outputPrecision": 2}
        return {
            "id": "duration",
            "params": {"inputFormat": "seconds", "showSuffix": True, "useShortSuffix": True} | unit,
        }
    if name.endswith("_bytes"):
        return {"id": "bytes", "params": {"pattern": "0,0.[0]b"}}
    if name.endswith(("_efficiency", "_fraction", "_pressure")):
        return {"id": "percent", "params": {"pattern": "0,0.[0]%"}}
    if name == "cost":
        return {"id": "number", "params": {"pattern": "0,0.00"}}
    return {"id": "number", "params": {"pattern": "0"}} if name in _NUMBERS_THAT_NAME else None


def _links(view: View, site: Site) -> dict[str, Any]:
    def link(dashboard: Dashboard, query: str) -> dict[str, Any]:
        state = f"(query:(language:kuery,query:'{quote(query, safe=':{}')}'))"
        # With no slash in front, the address is taken from .../app/, in whichever space or base path that is.
        address = f"dashboards#/view/{site.id_of(dashboard.title)}?_a={state}"
        return {"id": "url", "params": {"urlTemplate": address, "labelTemplate": "{{value}}"}}

    job, dag = link(ONE_JOB, about_job("{{value}}")), link(ALL_DAGS, about_dag("{{value}}"))
    links = {
        View.JOBS: {"id": job, "dag.root": dag},
        View.RUNS: {"job": job, "dag.root": dag},
        View.SAMPLES: {"job": job},
    }
    return links.get(view, {})
